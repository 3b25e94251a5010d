//! Links `rota` at a fixed address.
//!
//! A position-independent program of this size has some 90,000 pointers set at each start, which
//! takes a third of a short command's time. Its libraries, stack and heap still get random addresses.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|libc| libc == "gnu") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
