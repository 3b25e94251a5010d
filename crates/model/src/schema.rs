//! How the types that write themselves look in JSON, for the OpenAPI document.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::units::Milli;
use crate::{Epoch, JobId, ReservationId, ScheduleId, Timestamp};

macro_rules! described_as {
    ($($name:ident),* => $schema:tt) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

described_as!(JobId, ReservationId, ScheduleId, Epoch => { "type": "integer", "minimum": 0 });
described_as!(Milli => { "type": "number", "minimum": 0 });
described_as!(Timestamp => { "type": "string", "format": "date-time" });
