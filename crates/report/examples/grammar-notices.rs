//! Prints the licence notices of the grammars that the report is built with, for a release.

use std::io::{self, Write};

fn main() -> io::Result<()> {
    io::stdout().write_all(two_face::acknowledgement::listing().to_md().as_bytes())
}
