//! The stock command line, with this package's plugins.

// The linker drops a crate that nothing names, and its plugins with it.
use leftoff_example_plugin as _;

fn main() -> std::process::ExitCode {
    leftoff::main()
}
