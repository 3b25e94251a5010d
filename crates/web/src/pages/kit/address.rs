//! The addresses that pages link to.

use rota_model::{JobId, ReservationId};
use serde::Serialize;

/// A path with these fields as its query. Those that are empty are left out.
pub(crate) fn address(path: &str, fields: impl Serialize) -> String {
    let query = serde_urlencoded::to_string(fields).expect("a query has only plain fields");
    let filled: Vec<_> = query.split('&').filter(|pair| !pair.ends_with('=')).collect();
    match filled.join("&") {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

pub(crate) fn job_path(job: JobId) -> String {
    format!("/jobs/{job}")
}

pub(crate) fn reservation_path(reservation: ReservationId) -> String {
    format!("/reservations/{reservation}")
}

/// At a router, a node's name has a slash in it.
pub(crate) fn node_path(node: &str) -> String {
    let pair = serde_urlencoded::to_string([("", node)]).expect("a name is a plain field");
    format!("/nodes/{}", pair.trim_start_matches('=').replace('+', "%20"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_cannot_leave_its_place_in_an_address() {
        assert_eq!(node_path("east/n 1+?#"), "/nodes/east%2Fn%201%2B%3F%23");
        assert_eq!(address("/jobs", [("search", "a&b="), ("user", "")]), "/jobs?search=a%26b%3D");
        assert_eq!(address("/jobs", [("user", "")]), "/jobs");
    }
}
