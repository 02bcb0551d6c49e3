//! End-to-end tests, with real git as the judge. They are one program, since linking is slow.

mod branches;
mod conflicts;
mod declarations;
mod gathering;
mod history;
mod library;
mod random;
mod roundtrip;
mod untrusted;
mod world;
