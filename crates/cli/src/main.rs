//! The `leftoff` program.

fn main() -> std::process::ExitCode {
    leftoff::main()
}
