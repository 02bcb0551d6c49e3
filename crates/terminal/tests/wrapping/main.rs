//! Runs the `wrap` example on real pipes and ptys, under a real shell.

mod pipes;
mod signals;
mod support;
mod terminal;
