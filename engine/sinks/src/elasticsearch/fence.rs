//! Keeps a replaced writer from doing harm, in a cluster that has no locks.
//!
//! A writer sends documents only to aliases of its own. Their names have a capital, so no request can make an
//! index of that name. It changes aliases and deletes indexes only in requests that also name an empty index of
//! its own. Its successor deletes that index and those aliases.

use std::collections::BTreeMap;

use binspool_types::error::Error;
use binspool_types::row::TableName;
use serde_json::{Value, json};

use super::http::{Http, escaped};
use super::mapping::index_name;
use super::transport::Method;

pub const CHECKPOINTS: &str = "binspool-checkpoints";
const ALIAS_MARK: &str = ".W";

pub struct Fence {
    /// What the names of this source's indexes start with.
    pub prefix: String,
    /// A hash of `--name`.
    tag: String,
    /// Higher for each takeover.
    token: String,
}

/// As much of an index's name as its writer's alias has.
pub fn index_of_alias(alias: &str) -> &str {
    alias.split(ALIAS_MARK).next().unwrap_or(alias)
}

impl Fence {
    pub fn new(source_name: &str, token: u64) -> Self {
        Self {
            prefix: index_name(source_name, &TableName::default())
                .trim_end_matches('.')
                .to_owned(),
            tag: format!("{:08x}", crc32fast::hash(source_name.as_bytes())),
            token: format!("{token:016x}"),
        }
    }

    fn own_index(&self) -> String {
        format!("{CHECKPOINTS}.{}.{}", self.tag, self.token)
    }

    /// Creates this writer's own index. That precedes the claim, so that any successor finds the index and deletes it.
    pub fn raise(&self, http: &mut Http) -> Result<(), Error> {
        match http.create_index(
            &self.own_index(),
            json!({}),
            &json!({"number_of_shards": 1, "number_of_replicas": 0}),
        ) {
            Err(error) if error.cause.contains("resource_already_exists") => Ok(()),
            result => result,
        }
    }

    /// Deletes the own indexes and the aliases of earlier writers. To be called after the claim.
    pub fn shut_out_earlier(&self, http: &mut Http) -> Result<(), Error> {
        let own = self.own_index();
        let fences: Option<BTreeMap<String, Value>> = http.json(
            Method::GET,
            &format!("/{CHECKPOINTS}.{}.*/_mapping", self.tag),
            &Value::Null,
        )?;
        let earlier = fences.into_iter().flatten().filter(|(name, _)| *name < own);
        self.change(
            http,
            earlier
                .map(|(name, _)| json!({"remove_index": {"index": name}}))
                .collect(),
        )?;
        self.remove_aliases(http)
    }

    /// Leaves the cluster without a trace of this writer.
    pub fn lower(&self, http: &mut Http) -> Result<(), Error> {
        self.remove_aliases(http)?;
        http.json::<Value>(
            Method::DELETE,
            &format!("/{}", self.own_index()),
            &Value::Null,
        )
        .map(drop)
    }

    /// Removes the aliases of this writer and of earlier ones.
    fn remove_aliases(&self, http: &mut Http) -> Result<(), Error> {
        let (marked, path) = (
            format!("{ALIAS_MARK}{}-", self.tag),
            format!("/{}*/_alias", escaped(&self.prefix)),
        );
        let indexes: Option<BTreeMap<String, Value>> =
            http.json(Method::GET, &path, &Value::Null)?;
        let mut actions = Vec::new();
        for (index, found) in indexes.iter().flatten() {
            let aliases = found["aliases"]
                .as_object()
                .into_iter()
                .flat_map(|it| it.keys());
            let is_due = |alias: &&String| {
                alias
                    .split_once(&marked)
                    .and_then(|(_, rest)| rest.get(..self.token.len()))
                    .is_some_and(|it| *it <= *self.token)
            };
            actions.extend(
                aliases
                    .filter(is_due)
                    .map(|alias| json!({"remove": {"index": index, "alias": alias}})),
            );
        }
        self.change(http, actions)
    }

    /// Gives the index this writer's alias, and returns that.
    pub fn attach(&self, http: &mut Http, index: &str) -> Result<String, Error> {
        let start = &index[..index.floor_char_boundary(200)];
        let alias = format!(
            "{start}{ALIAS_MARK}{}-{}-{:08x}",
            self.tag,
            self.token,
            crc32fast::hash(index.as_bytes())
        );
        self.change(http, vec![json!({"add": {"index": index, "alias": alias}})])
            .map(|()| alias)
    }

    pub fn is_writers(alias: &str) -> bool {
        alias.contains(ALIAS_MARK)
            && alias
                .rsplit('-')
                .nth(1)
                .is_some_and(|token| token.len() == 16)
    }

    /// Takes all the actions, or none if this writer has been replaced.
    pub fn change(&self, http: &mut Http, mut actions: Vec<Value>) -> Result<(), Error> {
        if actions.is_empty() {
            return Ok(());
        }
        let own = self.own_index();
        actions.insert(
            0,
            json!({"add": {"index": own, "alias": format!("{own}{ALIAS_MARK}")}}),
        );
        let changed =
            http.json::<Value>(Method::POST, "/_aliases", &json!({"actions": actions}))?;
        changed.map(drop).ok_or_else(|| {
            Error::transient("an index is gone, or another writer has taken over", "Wait")
        })
    }
}
