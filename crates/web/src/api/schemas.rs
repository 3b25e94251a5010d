//! The model's types describe themselves with `schemars`. This gives those schemas to `utoipa`.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value};
use utoipa::openapi::{RefOr, Schema};

/// How an operation names a type: by a reference into [`definitions`], or an array of one.
pub(super) fn reference<T: JsonSchema>() -> RefOr<Schema> {
    let schema = generator().subschema_for::<T>().to_value();
    serde_json::from_value(schema).expect("a reference, or an array of one, is an OpenAPI schema")
}

/// The schema of every named type within `T`, by its name.
pub(super) fn definitions<T: JsonSchema>() -> Map<String, Value> {
    let mut generator = generator();
    generator.subschema_for::<T>();
    generator.take_definitions(true)
}

fn generator() -> SchemaGenerator {
    let mut settings = SchemaSettings::draft2020_12();
    settings.definitions_path = "/components/schemas".into();
    settings.into_generator()
}
