//! The cells of a row that a target keeps as JSON.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::pairs::{ABSENT, digest};

/// Bounds the memory for documents that keep bringing new fields. Further fields share the last cell.
const MOST_FIELDS: usize = 8192;

/// Gives each field's name a place among the cells.
#[derive(Default)]
pub struct FieldDigests {
    pub names: Vec<String>,
    places: BTreeMap<String, usize>,
}

impl FieldDigests {
    /// These fields get the first places, in this order.
    pub fn new<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let mut fields = Self::default();
        names.for_each(|name| {
            fields.place(name);
        });
        fields
    }

    fn place(&mut self, name: &str) -> usize {
        if let Some(&place) = self.places.get(name) {
            return place;
        }
        if self.names.len() < MOST_FIELDS {
            self.places.insert(name.to_owned(), self.names.len());
            self.names.push(name.to_owned());
        }
        self.names.len() - 1
    }

    /// Text that is no JSON object has no cells.
    pub fn of_object(&mut self, json: &[u8]) -> Vec<u64> {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(json).unwrap_or_default();
        self.of_fields(fields.iter().map(|(name, value)| (&**name, *value)))
    }

    pub fn of_fields<'a>(
        &mut self,
        fields: impl Iterator<Item = (&'a str, &'a RawValue)>,
    ) -> Vec<u64> {
        let mut cells = vec![ABSENT; self.names.len()];
        for (name, value) in fields {
            let (place, json) = (self.place(name), value.get());
            cells.resize(self.names.len(), ABSENT);
            // Another writer may escape the same text in another way.
            cells[place] = match json
                .contains('\\')
                .then(|| serde_json::from_str::<String>(json))
            {
                Some(Ok(text)) => digest(Some(format!("\"{text}\"").as_bytes())),
                _ => digest((json != "null").then_some(json.as_bytes())),
            };
        }
        cells
    }
}
