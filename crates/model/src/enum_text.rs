//! Enums as text.

/// Prints and parses a unit enum by the names that serde gives it.
macro_rules! named_as_in_json {
    ($($name:ident),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }

        impl std::str::FromStr for $name {
            type Err = serde::de::value::Error;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let text = text.to_lowercase();
                serde::Deserialize::deserialize(serde::de::value::StrDeserializer::new(&text))
            }
        }
    )*};
}
pub(crate) use named_as_in_json;
