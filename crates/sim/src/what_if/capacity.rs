//! How many tasks could run at once?

use rota_model::Invalid;
use serde_json::{Value, json};

use crate::capacity::Question;
use crate::what_if::json::parse;

/// The counts of `rota analyze`, or the problem with the question as `error`.
pub fn capacity(question: &str) -> Result<Value, Invalid> {
    Ok(match parse::<Question>(question)?.answer() {
        Ok(answer) => json!(answer),
        Err(problem) => json!({ "error": problem }),
    })
}
