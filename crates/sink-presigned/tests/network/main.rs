//! The presigned sinks, against a scripted server and against MinIO.

#[path = "../../examples/issuer.rs"]
#[allow(dead_code, unreachable_pub, reason = "the example has a main of its own")]
mod example;
mod limits;
mod oz;
mod peers;
mod server;
