//! End-to-end tests, with real git as the judge. They are one program, since linking is slow.

mod branches;
mod bundles;
mod conflicts;
mod declarations;
mod docs;
mod faults;
mod fixtures;
mod gathering;
mod history;
mod hooks;
mod input;
mod large;
mod library;
mod network;
mod parsers;
mod random;
mod records;
mod report;
mod roundtrip;
mod run;
mod secrets;
mod stores;
mod strain;
mod untrusted;
mod world;
