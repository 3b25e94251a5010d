//! The REST API, the metrics and the pages.

use serde_json::Value;

use crate::support::{Rota, free_address, until};

const CURL: &str = "curl --silent --noproxy '*'";
const BROWSER_TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/browser/main.js");

/// A cluster that serves HTTP, and its URL. The file `token` has a header that it accepts.
fn serving() -> (Rota, String) {
    let address = free_address();
    let rota = Rota::up(&format!("--cpus 2 --http {address}"), "");
    rota.ok("echo \"Authorization: Bearer $(rota token)\" > token");
    (rota, format!("http://{address}"))
}

/// The HTTP status of a request, which is given as arguments to curl.
fn status(rota: &Rota, request: &str) -> String {
    rota.ok(&format!("{CURL} -o /dev/null -w '%{{http_code}}' {request}"))
}

#[test]
#[ignore = "needs curl"]
fn the_api_submits_lists_and_streams() {
    let (rota, url) = serving();
    let _events = rota
        .background(&format!("exec {CURL} -N -D headers -H @token {url}/api/v1/events > events"));
    rota.until_lines("headers", 1);
    let get = |path: &str| rota.ok(&format!("{CURL} -H @token '{url}/api/v1{path}'"));
    let submit = format!(
        r#"{CURL} -H @token -H 'Idempotency-Key: k' -d '{{"command": ["echo", "{{}}"], "each_line": ["a", "b"]}}' {url}/api/v1/jobs"#
    );
    rota.ok(&format!("{submit}; {submit}; rota wait 1"));
    assert_eq!(serde_json::from_str::<Value>(&get("/jobs")).unwrap(), rota.json("jobs --all"));
    assert_eq!(get("/jobs/1/tasks/1/log"), "b");
    assert_eq!(get("/jobs?state=failed"), "[]");
    assert!(get("/jobs/9").contains(r#""code":"not-found""#));
    assert!(get("/jobs?limit=x").contains(r#""code":"invalid""#));
    assert!(get("/nothing").contains(r#""code":"not-found""#));
    assert!(get("/jobs/x").contains(r#""code":"invalid""#));
    until(|| rota.read("events").contains(r#""state":"succeeded""#));
}

#[test]
#[ignore = "needs curl"]
fn a_jobs_page_is_shown_while_its_node_hangs() {
    let (rota, url) = serving();
    rota.ok("rota submit -- sleep 600");
    rota.until_running("1", 1);
    rota.ok(&format!("kill -STOP {}", rota.pid("agent")));
    let page = rota.ok(&format!("{CURL} -H @token {url}/jobs/1"));
    assert!(page.contains("slow to answer"), "{page}");
    assert!(page.contains("Cancel"), "{page}");
}

#[test]
#[ignore = "needs curl"]
fn every_route_needs_a_credential_and_another_site_cannot_use_a_browsers() {
    let (rota, url) = serving();
    for path in [
        "/",
        "/jobs",
        "/jobs/1/tasks/0/output/part",
        "/metrics",
        "/api/v1/nodes",
        "/api/v1/jobs/x",
        "/api/v1/jobs?limit=x",
        "/ws/v1/cluster/apps",
        "/cluster",
        "/login?ticket=x",
        "/nothing",
    ] {
        assert_eq!(status(&rota, &format!("'{url}{path}'")), "401", "{path}");
    }
    for path in ["/healthz", "/openapi.json", "/style.css", "/scripts/main.js"] {
        assert_eq!(status(&rota, &format!("{url}{path}")), "200", "{path}");
    }

    let link = rota.ok("rota submit --hold -- true >/dev/null; rota web");
    let sign_in = format!("-b jar -c jar '{link}'");
    assert_eq!(status(&rota, &sign_in), "303");
    assert_eq!(status(&rota, &sign_in), "401", "a link works only once");
    let cancel = |origin: &str| {
        status(&rota, &format!("-b jar -H 'Origin: {origin}' -d action=cancel {url}/jobs/1"))
    };
    assert_eq!(cancel("http://127.0.0.1:1"), "403");
    assert_eq!(cancel("null"), "403");
    assert_eq!(cancel(&url), "303");
}

#[test]
#[ignore = "needs promtool and tests/clients/requirements.txt"]
fn the_metrics_and_the_openapi_document_pass_their_checkers() {
    let (rota, url) = serving();
    rota.ok("rota run -- echo");
    rota.ok("rota reserve --duration 1m --by +1h");
    rota.ok(&format!("{CURL} -H @token {url}/metrics | tee metrics | promtool check metrics"));
    assert!(rota.read("metrics").contains("rota_grants_total 1\n"));
    // Nothing that the checker makes up may run, and the stream of events never ends.
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";
    rota.ok(&format!(
        "rota safe-mode on; NO_PROXY=127.0.0.1 schemathesis run {url}/openapi.json -H \"$(cat token)\" --checks {checks} \
         --exclude-path /api/v1/events --phases examples,coverage,fuzzing --max-examples 25 --seed 1"
    ));
}

#[test]
#[ignore = "needs Chromium, openssl and the packages that .ci/run installs with npm"]
fn a_browser_does_each_errand_over_http() {
    Rota::new().ok(&format!("node {BROWSER_TESTS} http"));
}

#[test]
#[ignore = "needs Chromium, openssl and the packages that .ci/run installs with npm"]
fn a_browser_does_each_errand_over_https() {
    Rota::new().ok(&format!("node {BROWSER_TESTS} https"));
}
