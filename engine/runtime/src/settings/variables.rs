//! `BINSPOOL_*` variables.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use clap::Command;

use super::setting::{Layer, Setting, is_repeatable, nearest_key, normal_key, option};

const PREFIX: &str = "BINSPOOL_";

/// An empty variable counts as unset. An unknown one is only a warning, since other programs share the environment.
pub fn read(
    run: &Command,
    variables: impl Iterator<Item = (OsString, OsString)>,
    warnings: &mut Vec<String>,
) -> Vec<Setting> {
    let mut settings = Vec::new();
    for (name, value) in variables {
        let name = name.to_string_lossy();
        // An environment file may have been saved with a BOM and CRLF.
        let name = name.trim_start_matches('\u{feff}');
        let value = OsString::from_vec(value.as_encoded_bytes().trim_ascii().to_vec());
        let Some(key) = name.strip_prefix(PREFIX).map(normal_key) else {
            continue;
        };
        if value.is_empty()
            || ["password", "apply-password"].contains(&&*key)
            || is_service_link(&key)
        {
            continue;
        }
        let Some(option) = option(run, &key) else {
            let nearest = nearest_key(run, &key).to_uppercase().replace('-', "_");
            warnings.push(format!(
                "the variable {name} is unknown, and ignored; the nearest known one is {PREFIX}{nearest}"
            ));
            continue;
        };
        let values = match value.to_str() {
            Some(list) if is_repeatable(option) => split(&key, list),
            _ => vec![value],
        };
        settings.push(Setting {
            key,
            values,
            layer: Layer::Variable,
            origin: format!("the variable {name}"),
        });
    }
    settings
}

/// Kubernetes sets these for each service whose name starts with `binspool`.
fn is_service_link(key: &str) -> bool {
    key.split('-')
        .any(|word| word == "port" || word == "service")
}

/// Splits at commas and line ends, but not at a comma inside a sink's URL.
fn split(key: &str, list: &str) -> Vec<OsString> {
    let mut values: Vec<String> = Vec::new();
    for line in list.lines() {
        for (index, piece) in line.split(',').enumerate() {
            match values.last_mut() {
                Some(url) if key == "sink" && index > 0 && !starts_sink(piece) => {
                    url.extend([",", piece]);
                }
                _ => values.push(piece.to_owned()),
            }
        }
    }
    let values = values.iter().map(|value| value.trim());
    values
        .filter(|value| !value.is_empty())
        .map(OsString::from)
        .collect()
}

fn starts_sink(piece: &str) -> bool {
    let piece = piece.trim().to_ascii_lowercase();
    let target = piece.split('?').next().unwrap_or_default();
    let is_directory = target.starts_with("file:") || target.starts_with("iceberg:");
    target.is_empty() || target == "stdout" || is_directory || target.contains("://")
}
