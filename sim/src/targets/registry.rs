//! A schema registry that takes every schema.

use binspool_sinks::kafka::transport::{RegistryAnswer, RegistryTransport};
use binspool_types::error::Error;

use super::Routed;

/// The body of each request that has registered a schema. Its index is the schema's id.
#[derive(Default)]
pub struct Registry(pub Vec<String>);

impl Registry {
    fn apply(&mut self, (path, body): (&str, String)) -> RegistryAnswer {
        if path.ends_with("/versions") && !self.0.contains(&body) {
            self.0.push(body.clone());
        }
        let id = self.0.iter().position(|it| *it == body);
        RegistryAnswer {
            status: id.map_or(404, |_| 200),
            body: id.map_or(Vec::new(), |id| format!("{{\"id\":{id}}}").into()),
        }
    }
}

impl RegistryTransport for Routed<Registry> {
    fn exchange(&self, path: &str, body: Option<String>) -> Result<RegistryAnswer, Error> {
        self.request((path, body.unwrap_or_default()), Registry::apply, |_, _| {})
    }
}
