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
mod listing;
mod patterns;
mod points;
mod reading;
mod revert;
mod scale;
mod statements;
mod support;
mod testbed;
mod transactions;
mod xa;
