//! Tests of the check itself, on small crates.

use std::collections::BTreeMap;
use std::path::Path;

use crate::circles;

/// The circles of a crate that is written with one line for each file: its name, then its text.
fn circles_in(fixture: &str) -> Vec<String> {
    let lines = fixture.trim().lines().map(|line| line.trim().split_once(": ").unwrap());
    let files: BTreeMap<_, _> = lines.map(|(name, text)| (Path::new(name), text)).collect();
    let read = |file: &Path| files.get(file).map(ToString::to_string);
    circles::in_crate(Path::new("lib.rs"), &read)
}

/// The circles of a crate where `a.rs` imports `b.rs`, and `b.rs` also has this text.
fn circles_when_b_has(text: &str) -> Vec<String> {
    circles_in(&format!(
        "lib.rs: mod a; mod b; mod c; pub use a::A as Renamed; pub use c::*; pub use std::fmt;
         a.rs: pub struct A(crate::b::B); ids!(Id); #[macro_export] macro_rules! shout {{ () => {{}} }}
         b.rs: pub struct B; {text}
         c.rs: pub use crate::a::A as Twice; pub use crate::*;"
    ))
}

#[test]
fn a_circle_is_printed_once_with_the_path_of_each_import() {
    let circles = circles_in(
        "lib.rs: mod a; mod b; mod c; fn main() { a::f() }
         a.rs: pub fn f() { crate::b::g() }
         b/mod.rs: use super::c::h; pub fn g() {}
         c.rs: use crate::a; pub fn h() { a::f() }",
    );
    let expected = [
        "  a.rs imports b/mod.rs (crate::b::g)\n",
        "  b/mod.rs imports c.rs (super::c::h)\n",
        "  c.rs imports a.rs (a::f)\n",
    ];
    assert_eq!(circles, [expected.concat()]);
}

#[test]
fn every_way_to_name_an_item_is_an_import() {
    for text in [
        "use crate::a::A;",
        "use super::{c, a::{self, A as _}};",
        "use crate::a::*;",
        "use crate::a::{self as other}; fn f(_: Vec<other::A>) {}",
        "use crate::Renamed;",
        "use crate::Twice;",
        "use crate::*; fn f(_: Renamed) {}",
        "use crate::a::Id;",
        "use crate::shout;",
        "fn f() { use crate::a::A; }",
        "fn f() { crate::a::A::new(); }",
        "fn f() { assert!(matches!(x, Some(crate::a::A(_)))); }",
        "impl crate::a::A {}",
        "mod inline { fn f(_: super::super::a::A) {} }",
    ] {
        assert_eq!(circles_when_b_has(text).len(), 1, "{text}");
    }
}

#[test]
fn tests_comments_and_other_crates_are_not_imports() {
    for text in [
        "#[cfg(test)] mod tests { use crate::a::A; fn f() {} }",
        "#[cfg(test)] mod in_a_file_of_its_own;",
        "#[cfg(test)] use crate::a::A;",
        "impl B { #[cfg(test)] fn f(_: crate::a::A) {} }",
        "/** See [`crate::a::A`]. */ const TEXT: &str = \"crate::a::A\";",
        "use other::a::A; use crate::fmt;",
        "use crate::*; fn f(a: u8) -> u8 { a }",
    ] {
        assert_eq!(circles_when_b_has(text), [""; 0], "{text}");
    }
}

#[test]
fn a_parent_and_its_child_may_not_import_each_other() {
    for (parent, circles) in [
        ("pub struct Parent;", 0),
        ("pub struct Parent(child::Child);", 1),
        ("pub struct Parent; pub use self::child::Child;", 1),
    ] {
        let fixture = format!(
            "lib.rs: mod parent;
             parent.rs: mod child; {parent}
             parent/child.rs: pub struct Child(super::Parent);"
        );
        assert_eq!(circles_in(&fixture).len(), circles, "{parent}");
    }
}

#[test]
fn a_file_that_only_declares_and_re_exports_imports_nothing() {
    let circles = circles_in(
        "lib.rs: mod a; mod b; pub use a::A; pub use b::B;
         a.rs: use super::*; pub struct A(B);
         b.rs: pub struct B;",
    );
    assert_eq!(circles, [""; 0]);
}
