//! The output formats: a folder for each, behind the [`Encoder`] trait.
//!
//! This crate is internal: anything in it may change in any release.

mod avro;
mod canal;
mod column;
mod connect;
mod context;
mod debezium;
mod documents;
mod encoder;
mod envelope;
mod fit;
mod jdbc;
mod json;
mod key_format;
mod maxwell;
mod nifi;
mod options;
mod plan;
mod record;
mod renaming;
mod row;
mod template;
#[cfg(test)]
mod tests;
mod value;
mod visit;

pub use self::avro::{AvroReader, AvroSchema, avro_field_name, avro_preamble, split_avro_preamble};
pub use self::column::ColumnEncoder;
pub use self::connect::{
    ColumnDefaults, Constant, PreambleCache, Preambles, RecordSchemas, Schema, Type as ConnectType,
    column_defaults, constant,
};
pub use self::documents::{DocumentEncoder, KeyedDocument};
pub use self::encoder::Encoder;
use self::encoder::EnvelopeEncoder;
pub use self::key_format::KeyFormat;
pub use self::options::{BigintMode, DecimalMode, EncoderOptions, Format};
pub use self::record::{Destination, Record};
use self::renaming::Renaming;
pub use self::template::{TopicTemplate, table_id, table_topic, topic_name};

pub fn encoder(options: &EncoderOptions) -> Box<dyn Encoder> {
    let options = options.clone();
    match options.format {
        Format::Json => Box::new(Renaming(EnvelopeEncoder::<json::Json>::new(options))),
        Format::Debezium => Box::new(Renaming(EnvelopeEncoder::<debezium::Debezium>::new(
            options,
        ))),
        Format::Avro => Box::new(Renaming(avro::AvroEncoder::new(options))),
        Format::Canal => Box::new(Renaming(EnvelopeEncoder::<canal::Canal>::new(options))),
        Format::Maxwell => Box::new(Renaming(EnvelopeEncoder::<maxwell::Maxwell>::new(options))),
        Format::Nifi => Box::new(Renaming(EnvelopeEncoder::<nifi::Nifi>::new(options))),
    }
}
