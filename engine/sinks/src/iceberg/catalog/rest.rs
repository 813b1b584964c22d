//! Iceberg's REST catalog.

use std::collections::BTreeSet;
use std::rc::Rc;

use binspool_types::error::{Error, Severity};
use binspool_types::row::TableName;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::interface::{Catalog, Loaded, NewTable, escaped};
use crate::iceberg::format::metadata::{Draft, MAIN, Metadata, Update};
use crate::iceberg::transport::{IcebergTransport, Method, Properties, Response};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;
const LONGEST_MESSAGE: usize = 400;

#[derive(Clone, Default)]
pub struct RestOptions {
    pub warehouse: Option<String>,
    /// For a catalog that does not tell its own.
    pub prefix: Option<String>,
}

pub struct RestCatalog {
    transport: Rc<dyn IcebergTransport>,
    /// The path of the namespaces.
    base: String,
    config: CatalogConfig,
}

#[derive(Default, Deserialize)]
struct CatalogConfig {
    defaults: Option<Properties>,
    overrides: Option<Properties>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct TableAnswer {
    metadata: Metadata,
    config: Option<Properties>,
    storage_credentials: Option<Vec<StorageCredential>>,
}

#[derive(Deserialize)]
struct StorageCredential {
    prefix: String,
    config: Properties,
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

impl RestCatalog {
    pub fn connect(
        transport: Rc<dyn IcebergTransport>,
        options: &RestOptions,
    ) -> Result<Self, Error> {
        let mut catalog = Self {
            transport,
            base: String::new(),
            config: CatalogConfig::default(),
        };
        let query = options
            .warehouse
            .as_ref()
            .map_or(String::new(), |it| format!("?warehouse={}", encoded(it)));
        let Some(config) =
            catalog.call(Method::GET, &format!("/config{query}"), None, NOT_FOUND)?
        else {
            return Err(Error::usage(
                "no catalog answers at its path, or for its warehouse",
                "Give the URL up to, but without, /v1, and check warehouse=",
            ));
        };
        catalog.config = parse(&config)?;
        let CatalogConfig {
            defaults,
            overrides,
        } = &catalog.config;
        let own = |properties: &Option<Properties>| properties.as_ref()?.get("prefix").cloned();
        let prefix = own(overrides)
            .or(options.prefix.as_deref().map(encoded))
            .or(own(defaults))
            .filter(|it| !it.is_empty());
        catalog.base = prefix.map_or("/namespaces".to_owned(), |it| format!("/{it}/namespaces"));
        Ok(catalog)
    }

    fn tables_path(&self, db: &str) -> String {
        format!("{}/{}/tables", self.base, encoded(&escaped(db)))
    }

    fn path(&self, name: &TableName) -> String {
        format!(
            "{}/{}",
            self.tables_path(&name.db),
            encoded(&escaped(&name.table))
        )
    }

    /// `None` for the status `expected`.
    fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
        expected: u16,
    ) -> Result<Option<Response>, Error> {
        let response = self.transport.request(
            method.clone(),
            path,
            body.map_or(String::new(), |it| it.to_string()),
        )?;
        let cause = || {
            let answer: Value = serde_json::from_slice(&response.body).unwrap_or_default();
            let message = answer["error"]["message"]
                .as_str()
                .or(answer["message"].as_str())
                .unwrap_or("no message");
            let message = String::from_iter(
                message
                    .chars()
                    .filter(|it| !it.is_control())
                    .take(LONGEST_MESSAGE),
            );
            format!(
                "the catalog answers {method} {path} with status {}: {message}",
                response.status
            )
        };
        Err(match response.status {
            200..300 => return Ok(Some(response)),
            status if status == expected => return Ok(None),
            401 | 403 | 419 => Error::usage(
                cause(),
                "Check the sink's login, and that it may create, change and drop tables",
            ),
            NOT_FOUND | 408 | CONFLICT | 429 | 500.. => {
                Error::transient(cause(), "Check the catalog's log")
            }
            _ => Error::usage(
                cause(),
                "Check the sink's URL, and that the catalog takes such a table",
            ),
        })
    }
}

fn parse<T: DeserializeOwned>(response: &Response) -> Result<T, Error> {
    // The message of the parser could quote a credential.
    serde_json::from_slice(&response.body).map_err(|why| {
        Error::usage(
            format!(
                "the catalog's answer is not as Iceberg's REST protocol has it, at column {}",
                why.column()
            ),
            "Check the sink's URL, and that the table has format version 2 or 3",
        )
    })
}

/// Whether the table lacks the snapshot in `updates`, and another has taken its sequence number.
fn is_sequence_taken(table: &Metadata, updates: &[Update]) -> bool {
    updates.iter().any(|update| match update {
        Update::AddSnapshot { snapshot } => {
            snapshot.sequence_number <= table.last_sequence_number
                && table
                    .snapshots
                    .iter()
                    .all(|it| it.snapshot_id != snapshot.snapshot_id)
        }
        _ => false,
    })
}

impl Catalog for RestCatalog {
    fn load(&self, name: &TableName) -> Result<Option<Loaded>, Error> {
        let Some(response) = self.call(Method::GET, &self.path(name), None, NOT_FOUND)? else {
            return Ok(None);
        };
        let TableAnswer {
            metadata,
            config,
            storage_credentials,
        } = parse(&response)?;
        let folder = metadata.folder("");
        let credentials = storage_credentials
            .into_iter()
            .flatten()
            .filter(|it| folder.starts_with(&it.prefix))
            .max_by_key(|it| it.prefix.len());
        let layers = [
            self.config.defaults.clone(),
            self.config.overrides.clone(),
            config,
            credentials.map(|it| it.config),
        ];
        self.transport
            .grant(&folder, layers.into_iter().flatten().flatten().collect());
        Ok(Some(Loaded {
            name: name.clone(),
            metadata,
            version: 0,
        }))
    }

    fn create(&self, name: &TableName, mut table: NewTable) -> Result<(), Error> {
        let db = escaped(&name.db);
        if self
            .call(
                Method::GET,
                &format!("{}/{}", self.base, encoded(&db)),
                None,
                NOT_FOUND,
            )?
            .is_none()
        {
            self.call(
                Method::POST,
                &self.base,
                Some(json!({"namespace": [db], "properties": {}})),
                CONFLICT,
            )?;
        }
        table.properties.extend(
            [
                ("format-version", &*table.format_version.to_string()),
                ("write.metadata.delete-after-commit.enabled", "true"),
                ("write.metadata.previous-versions-max", "10"),
            ]
            .map(|(key, value)| (key.to_owned(), value.to_owned())),
        );
        let body = json!({"name": escaped(&name.table), "schema": table.schema, "stage-create": false, "properties": table.properties});
        self.call(
            Method::POST,
            &self.tables_path(&name.db),
            Some(body),
            CONFLICT,
        )
        .map(drop)
    }

    fn commit(&self, base: &Loaded, Draft { updates, .. }: Draft) -> Result<Option<Loaded>, Error> {
        let old = &base.metadata;
        let mut requirements = vec![
            json!({"type": "assert-table-uuid", "uuid": old.table_uuid}),
            json!({"type": "assert-ref-snapshot-id", "ref": MAIN, "snapshot-id": old.snapshot().map(|it| it.snapshot_id)}),
        ];
        if updates.iter().any(|it| {
            matches!(
                it,
                Update::AddSchema { .. }
                    | Update::SetCurrentSchema { .. }
                    | Update::AddSpec { .. }
                    | Update::SetDefaultSpec { .. }
            )
        }) {
            let assert =
                |key: &str, value: i32| json!({"type": format!("assert-{key}"), key: value});
            requirements.extend([
                assert("current-schema-id", old.current_schema_id),
                assert("last-assigned-field-id", old.last_column_id),
                assert("default-spec-id", old.default_spec_id),
                assert("last-assigned-partition-id", old.last_partition_id),
            ]);
        }
        let identifier =
            json!({"namespace": [escaped(&base.name.db)], "name": escaped(&base.name.table)});
        let body =
            json!({"identifier": identifier, "requirements": requirements, "updates": updates});
        let answer = match self.call(Method::POST, &self.path(&base.name), Some(body), CONFLICT) {
            // No requirement covers a commit to another branch, so the catalog answers 400 for that conflict.
            Err(error) if error.severity == Severity::Usage => match self.load(&base.name) {
                Ok(Some(now)) if is_sequence_taken(&now.metadata, &updates) => None,
                _ => return Err(error),
            },
            answer => answer?,
        };
        answer
            .map(|it| {
                parse(&it).map(|it: TableAnswer| Loaded {
                    name: base.name.clone(),
                    metadata: it.metadata,
                    version: 0,
                })
            })
            .transpose()
    }

    fn drop_table(&self, name: &TableName) -> Result<(), Error> {
        self.call(
            Method::DELETE,
            &format!("{}?purgeRequested=true", self.path(name)),
            None,
            NOT_FOUND,
        )
        .map(drop)
    }

    fn missing<'a>(
        &self,
        db: &str,
        mut tables: Vec<&'a TableName>,
    ) -> Result<Vec<&'a TableName>, Error> {
        let (mut query, mut tokens) = (String::new(), BTreeSet::new());
        while let Some(response) = self.call(
            Method::GET,
            &(self.tables_path(db) + &query),
            None,
            NOT_FOUND,
        )? {
            let page: Value = parse(&response)?;
            let names = BTreeSet::from_iter(
                page["identifiers"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|it| it["name"].as_str()),
            );
            tables.retain(|it| !names.contains(&*escaped(&it.table)));
            match page["next-page-token"]
                .as_str()
                .filter(|it| !it.is_empty() && tokens.insert(crc32fast::hash(it.as_bytes())))
            {
                Some(token) => query = format!("?pageToken={}", encoded(token)),
                None => break,
            }
        }
        // A case-insensitive catalog may list a name in another case, so each miss is confirmed.
        let mut missing = Vec::new();
        for table in tables {
            missing.extend(self.load(table)?.is_none().then_some(table));
        }
        Ok(missing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::iceberg::format::metadata::{Schema, Snapshot};

    #[test]
    fn only_another_snapshot_takes_a_sequence_number() {
        let schema = Schema::new(0, Vec::new());
        let base = Metadata::new(2, String::new(), String::new(), schema, Properties::new());
        let [own, other] = [7, 8].map(|snapshot_id| {
            let mut draft = Draft::new(&base);
            let snapshot = Snapshot {
                snapshot_id,
                sequence_number: 1,
                ..Snapshot::default()
            };
            draft.push(Update::AddSnapshot { snapshot });
            draft
        });
        assert!(is_sequence_taken(&other.metadata, &own.updates));
        assert!(!is_sequence_taken(&base, &own.updates));
        assert!(!is_sequence_taken(&own.metadata, &own.updates));
    }
}
