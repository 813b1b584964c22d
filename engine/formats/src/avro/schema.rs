//! A Connect schema as Avro's. The properties have the order of Confluent's converter, so that a registry
//! gives a schema the id that it had under Debezium.

use std::collections::BTreeSet;
use std::fmt::Write;

use binspool_types::error::Error;
use binspool_types::print::Output;

use crate::connect::{Constant, DECIMAL, Schema, Type};

pub struct AvroSchema {
    /// The record's name, with its namespace.
    pub full_name: String,
    pub text: String,
}

impl AvroSchema {
    pub fn new(schema: &Schema) -> Result<Self, Error> {
        let mut writer = SchemaWriter {
            out: Output::growing(),
            defined: BTreeSet::new(),
        };
        writer.required(schema, "")?;
        Ok(Self {
            full_name: full_name(schema),
            text: String::from_utf8_lossy(writer.out.buffered()).into_owned(),
        })
    }
}

/// Avro's names have only ASCII letters, digits and `_`, and start with no digit.
pub fn avro_field_name(name: &str) -> String {
    let mut valid = String::new();
    if name.is_empty() || name.starts_with(|it: char| it.is_ascii_digit()) {
        valid.push('_');
    }
    for unit in name.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii_alphanumeric() => valid.push(byte.into()),
            Ok(..0x80) => valid.push('_'),
            _ => write!(valid, "_u{unit:04x}").expect("a string takes any text"),
        }
    }
    valid
}

fn full_name(record: &Schema) -> String {
    let parts = record.name.iter().flat_map(|it| it.split('.'));
    parts.map(avro_field_name).collect::<Vec<_>>().join(".")
}

struct SchemaWriter {
    out: Output<'static>,
    /// A record is spelled out once, and then goes by its name.
    defined: BTreeSet<String>,
}

impl SchemaWriter {
    /// A union's default must be of its first type.
    fn any(&mut self, schema: &Schema, namespace: &str) -> Result<(), Error> {
        let [opening, closing]: [&[u8]; 2] = match (schema.is_optional, &schema.default) {
            (false, _) => [b"", b""],
            (true, None) => [b"[\"null\",", b"]"],
            (true, Some(_)) => [b"[", b",\"null\"]"],
        };
        self.out.bytes(opening);
        self.required(schema, namespace)?;
        self.out.bytes(closing);
        Ok(())
    }

    fn required(&mut self, schema: &Schema, namespace: &str) -> Result<(), Error> {
        let kind = match &schema.kind {
            Type::Struct(fields) => return self.record(schema, fields, namespace),
            Type::Array(_) => "array",
            Type::Boolean => "boolean",
            Type::Int16 | Type::Int32 => "int",
            Type::Int64 => "long",
            Type::Float => "float",
            Type::Double => "double",
            Type::String => "string",
            Type::Bytes => "bytes",
        };
        let is_bare = !matches!(schema.kind, Type::Array(_) | Type::Int16);
        if is_bare && schema.name.is_none() && schema.default.is_none() {
            self.out.text(kind);
            return Ok(());
        }
        self.out.fixed(b"{\"type\":");
        self.out.text(kind);
        if let Type::Array(items) = &schema.kind {
            self.out.fixed(b",\"items\":");
            self.any(items, namespace)?;
        }
        self.close(schema, schema.name.as_deref());
        Ok(())
    }

    fn record(
        &mut self,
        schema: &Schema,
        fields: &[(String, Schema)],
        outer: &str,
    ) -> Result<(), Error> {
        let full_name = full_name(schema);
        let (namespace, name) = full_name.rsplit_once('.').unwrap_or(("", &full_name));
        if !self.defined.insert(full_name.clone()) {
            self.out
                .text(if namespace == outer { name } else { &full_name });
            return Ok(());
        }
        self.out.fixed(b"{\"type\":\"record\",\"name\":");
        self.out.text(name);
        if namespace != outer {
            self.out.fixed(b",\"namespace\":");
            self.out.text(namespace);
        }
        self.out.fixed(b",\"fields\":[");
        let mut names = BTreeSet::new();
        for (column, field) in fields {
            let name = avro_field_name(column);
            self.out.prefix(b",", usize::from(!names.is_empty()));
            self.out.fixed(b"{\"name\":");
            self.out.text(&name);
            if let Some(name) = names.replace(name) {
                return Err(Error::needs_person(
                    format!(
                        "the column {column} and another both get the name {name} in the Avro record {full_name}"
                    ),
                    "Leave one of them out, or use format=debezium with schemas=true",
                ));
            }
            self.out.fixed(b",\"type\":");
            self.any(field, namespace)?;
            match &field.default {
                Some(default) => {
                    self.out.fixed(b",\"default\":");
                    self.constant(default);
                }
                None if field.is_optional => self.out.fixed(b",\"default\":null"),
                None => {}
            }
            self.out.byte(b'}');
        }
        self.out.byte(b']');
        self.close(schema, Some(&full_name));
        Ok(())
    }

    /// Adds the properties from which Connect makes its own schema again.
    fn close(&mut self, schema: &Schema, name: Option<&str>) {
        let is_decimal = name == Some(DECIMAL);
        if is_decimal {
            for (property, (_, number)) in ["scale", "precision"].iter().zip(&schema.parameters) {
                write!(self.out, ",\"{property}\":{number}").expect("an output takes any text");
            }
        }
        if let Some(doc) = schema.doc {
            self.out.fixed(b",\"connect.doc\":");
            self.out.text(doc);
        }
        if let Some(version) = schema.version {
            self.out.fixed(b",\"connect.version\":");
            self.out.unsigned(version.into());
        }
        if !schema.parameters.is_empty() {
            self.out.fixed(b",\"connect.parameters\":");
            schema.write_parameters(&mut self.out);
        }
        if let Some(default) = &schema.default {
            self.out.fixed(b",\"connect.default\":");
            self.constant(default);
        }
        if let Some(name) = name {
            self.out.fixed(b",\"connect.name\":");
            self.out.text(name);
        }
        if schema.kind == Type::Int16 {
            self.out.fixed(b",\"connect.type\":\"int16\"");
        }
        if is_decimal {
            self.out.fixed(b",\"logicalType\":\"decimal\"");
        }
        self.out.byte(b'}');
    }

    fn constant(&mut self, constant: &Constant) {
        match constant {
            Constant::Bytes(bytes) => {
                let text: String = bytes.iter().copied().map(char::from).collect();
                self.out.text(&text);
            }
            other => other.write(&mut self.out),
        }
    }
}
