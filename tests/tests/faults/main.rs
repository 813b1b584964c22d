//! The binary against real servers, with faults in the network, the server and the disk.

mod clusters;
mod damage;
mod directory;
mod encrypted;
mod failover;
mod first_start;
mod giant;
mod history;
mod identity;
mod ledger;
mod link;
mod logins;
mod proxy;
mod remote;
mod restarts;
mod retention;
mod soak;
mod space;
mod support;
mod tls;
