//! The REST API, the metrics and the pages.

use serde_json::{Value, json};

use crate::support::{AWAIT_GO, Background, Rota, free_address, until};

const CURL: &str = "curl --silent --noproxy '*'";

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
        "/style.css",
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
    assert_eq!(status(&rota, &format!("{url}/healthz")), "200");
    assert_eq!(status(&rota, &format!("{url}/openapi.json")), "200");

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

/// The field in which WebDriver gives the id of an element.
const ELEMENT_KEY: &str = "element-6066-11e4-a52e-4f735466cecf";

/// Chromium, by WebDriver.
struct Browser<'a> {
    rota: &'a Rota,
    session: String,
    _driver: Background,
}

impl<'a> Browser<'a> {
    fn open(rota: &'a Rota) -> Self {
        let address = free_address();
        let (_, port) = address.split_once(':').unwrap();
        let driver = rota.background(&format!("exec chromedriver --port={port} >/dev/null"));
        rota.until_ok(&format!("{CURL} {address}/status"));

        let arguments = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let wanted = json!({ "alwaysMatch": { "goog:chromeOptions": { "args": arguments } } });
        let mut browser = Self { rota, session: format!("{address}/session"), _driver: driver };
        let started = browser.send("", json!({ "capabilities": wanted }));
        let id = started["sessionId"].as_str().unwrap_or_else(|| panic!("{started}"));
        browser.session = format!("{address}/session/{id}");
        browser
    }

    /// Posts a command to the session, and returns its value.
    fn send(&self, path: &str, body: Value) -> Value {
        self.rota.write("request.json", body.to_string());
        let response = self.rota.ok(&format!("{CURL} -d @request.json {}{path}", self.session));
        serde_json::from_str::<Value>(&response).unwrap()["value"].take()
    }

    fn go(&self, url: &str) {
        self.send("/url", json!({ "url": url }));
    }

    fn click(&self, selector: &str) {
        until(|| self.try_on(selector, "click", json!({})));
    }

    fn type_into(&self, selector: &str, text: &str) {
        until(|| self.try_on(selector, "value", json!({ "text": text })));
    }

    /// It fails if the element is not there yet, or if a live update has just replaced it.
    fn try_on(&self, selector: &str, command: &str, body: Value) -> bool {
        let found = self.send("/element", json!({ "using": "css selector", "value": selector }));
        let Some(element) = found[ELEMENT_KEY].as_str() else { return false };
        let error = self.send(&format!("/element/{element}/{command}"), body);
        error.is_null()
    }

    #[track_caller]
    fn until_shown(&self, selector: &str, text: &str) {
        let read = json!({ "script": "return document.querySelector(arguments[0])?.textContent", "args": [selector] });
        until(|| {
            self.send("/execute/sync", read.clone())
                .as_str()
                .is_some_and(|shown| shown.contains(text))
        });
    }
}

#[test]
#[ignore = "needs Chromium and its driver"]
fn a_browser_signs_in_follows_a_job_cancels_another_and_books() {
    let (rota, url) = serving();
    let browser = Browser::open(&rota);
    let name = "<script>document.title=1</script>";
    rota.ok(&format!("rota submit --hold --name '{name}' -- sh -c 'echo \"<b>half\"; {AWAIT_GO}'"));
    rota.ok("rota submit -- sleep 600");
    browser.go(&rota.ok("rota web"));
    browser.until_shown("table", name);
    browser.click("a[href='/jobs/1']");
    browser.until_shown("#summary", "It is held");
    rota.ok("rota release 1");
    browser.until_shown("pre", "<b>half");
    rota.ok("touch go");
    browser.until_shown("#state", "succeeded");

    browser.go(&format!("{url}/jobs/2"));
    browser.click("button[value=cancel]");
    browser.until_shown("#state", "cancelled");

    browser.go(&format!("{url}/reservations"));
    browser.type_into("[name=duration]", "10m");
    browser.type_into("[name=by]", "+2h");
    browser.click("#preview");
    browser.until_shown("#plan", "preview");
    assert_eq!(rota.json("reservations"), json!([]));
    browser.click("#book");
    browser.until_shown("#plan", "planned");
}
