use clap::Parser;

/// A cluster scheduler in one binary.
#[derive(Parser)]
#[command(name = "rota", version, arg_required_else_help = true)]
struct Cli {}

fn main() {
    Cli::parse();
}
