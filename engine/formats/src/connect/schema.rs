//! A schema, and its text as Connect's `JsonConverter` writes it.

use binspool_types::print::{Escape, Notation, Output, base64, float};

pub const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";

const ESCAPE: Escape = Escape {
    surrogates: true,
    ..Escape::MINIMAL
};

#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    pub kind: Type,
    pub is_optional: bool,
    pub name: Option<String>,
    pub version: Option<u8>,
    pub doc: Option<&'static str>,
    pub parameters: Vec<(&'static str, String)>,
    pub default: Option<Constant>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Boolean,
    Int16,
    Int32,
    Int64,
    Float,
    Double,
    String,
    Bytes,
    Array(Box<Schema>),
    Struct(Vec<(String, Schema)>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Constant {
    Boolean(bool),
    Integer(i64),
    Float(f32),
    Double(f64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Type {
    pub fn required(self) -> Schema {
        Schema {
            kind: self,
            is_optional: false,
            name: None,
            version: None,
            doc: None,
            parameters: Vec::new(),
            default: None,
        }
    }

    pub fn optional(self) -> Schema {
        self.required().optional()
    }

    /// The first version of a logical type.
    pub fn named(self, name: &str) -> Schema {
        Schema {
            name: Some(name.to_owned()),
            version: Some(1),
            ..self.required()
        }
    }

    pub fn of_fields<const N: usize>(fields: [(&str, Schema); N]) -> Self {
        Self::Struct(fields.map(|(name, it)| (name.to_owned(), it)).into())
    }

    pub fn array(items: Schema) -> Self {
        Self::Array(Box::new(items))
    }
}

impl Constant {
    pub(crate) fn write(&self, out: &mut Output) {
        match self {
            Self::Boolean(value) => out.boolean(*value),
            Self::Integer(number) => out.signed(*number),
            Self::Float(number) => float::value(*number, Notation::Java, false, out),
            Self::Double(number) => float::value(*number, Notation::Java, false, out),
            Self::Text(text) => out.string(text, ESCAPE),
            Self::Bytes(bytes) => base64::string(bytes, out),
        }
    }
}

impl Schema {
    #[must_use]
    pub(crate) fn optional(self) -> Self {
        Self {
            is_optional: true,
            ..self
        }
    }

    #[must_use]
    pub(crate) fn with(mut self, parameter: &'static str, value: impl ToString) -> Self {
        self.parameters.push((parameter, value.to_string()));
        self
    }

    /// What comes before the payload.
    pub(crate) fn json_preamble(&self) -> Vec<u8> {
        let mut out = Output::growing();
        out.fixed(b"{\"schema\":");
        self.write(None, &mut out);
        out.fixed(b",\"payload\":");
        out.buffered().to_vec()
    }

    fn write(&self, field: Option<&str>, out: &mut Output) {
        out.fixed(b"{\"type\":");
        out.text(match self.kind {
            Type::Boolean => "boolean",
            Type::Int16 => "int16",
            Type::Int32 => "int32",
            Type::Int64 => "int64",
            Type::Float => "float",
            Type::Double => "double",
            Type::String => "string",
            Type::Bytes => "bytes",
            Type::Array(_) => "array",
            Type::Struct(_) => "struct",
        });
        if let Type::Array(items) = &self.kind {
            out.fixed(b",\"items\":");
            items.write(None, out);
        }
        if let Type::Struct(fields) = &self.kind {
            out.fixed(b",\"fields\":[");
            for (nth, (name, schema)) in fields.iter().enumerate() {
                out.prefix(b",", usize::from(nth > 0));
                schema.write(Some(name), out);
            }
            out.byte(b']');
        }
        out.fixed(b",\"optional\":");
        out.boolean(self.is_optional);
        if let Some(name) = &self.name {
            out.fixed(b",\"name\":");
            out.text(name);
        }
        if let Some(version) = self.version {
            out.fixed(b",\"version\":");
            out.unsigned(version.into());
        }
        if let Some(doc) = self.doc {
            out.fixed(b",\"doc\":");
            out.text(doc);
        }
        if !self.parameters.is_empty() {
            out.fixed(b",\"parameters\":");
            self.write_parameters(out);
        }
        if let Some(default) = &self.default {
            out.fixed(b",\"default\":");
            default.write(out);
        }
        if let Some(field) = field {
            out.fixed(b",\"field\":");
            out.string(field, ESCAPE);
        }
        out.byte(b'}');
    }

    pub(crate) fn write_parameters(&self, out: &mut Output) {
        out.byte(b'{');
        for (nth, (name, value)) in self.parameters.iter().enumerate() {
            out.prefix(b",", usize::from(nth > 0));
            out.text(name);
            out.byte(b':');
            out.string(value, ESCAPE);
        }
        out.byte(b'}');
    }
}
