//! Agents' conversations: how they are kept, carried in a snapshot, and given to a client again.
//!
//! A [`Client`] is a plugin that knows one agent's transcripts. A workspace's [`Shelf`] has a copy
//! of each of its sessions, with only the lines and fields that the client's [`Shape`] allows, and
//! with secrets masked. Only that copy travels or is shown. It grows by whole segments, so a turn
//! costs what it added. The cost is that a resumed session lacks whatever its shape does not name.

mod client;
mod lines;
mod neutral;
mod reading;
mod shape;
mod shelf;
mod source;
mod strand;

pub use client::{
    Client, ClientPlugin, Database, Message, Site, Target, all_text, client, clients, files_in,
    first_lines, items, put_line, random_uuid, text, time,
};
pub use neutral::{Conversation, Entry, Kind, Reading, Undo};
pub use reading::{Span, of_run};
pub use shape::{Mask, Shape};
pub use shelf::{
    Arrival, Carried, Cut, Error, Fork, Heard, Origin, Parcel, Placed, Secrets, Shelf, Version,
};
pub use source::{KIND, blob_names};
