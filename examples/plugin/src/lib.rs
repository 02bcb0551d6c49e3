//! One plugin of each kind. Of leftoff's crates, they need only `leftoff-core`.

mod hook;
mod sink;
mod source;

pub use sink::PlainSink;
pub use source::TailSource;
