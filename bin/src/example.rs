//! The example that ends each command's help.

/// The text for `after_help`, given a command's arguments.
macro_rules! example {
    ($arguments:literal) => {
        concat!("Example:\n  rota ", $arguments)
    };
}
pub(crate) use example;
