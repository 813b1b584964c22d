//! Configuring, checking and watching binspool, as the person on call does.

mod check;
mod configuration;
mod manual;
mod monitoring;
mod prometheus;
mod reload;
mod support;
