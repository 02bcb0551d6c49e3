//! The stock command line, for the end-to-end tests to run.

fn main() -> std::process::ExitCode {
    leftoff::main()
}
