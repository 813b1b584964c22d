//! The `binspool` binary against real servers. One test binary, so that tests share servers.

mod consumers;
mod crashes;
mod decode;
mod definitions;
mod differential;
mod errors;
mod filters;
mod history;
mod inputs;
mod layout;
mod library;
mod patterns;
mod points;
mod reading;
mod scale;
mod statements;
mod support;
mod testbed;
mod transactions;
mod xa;
