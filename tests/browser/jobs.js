// Submitting, finding, changing and mending jobs.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const { Gate, OTHER, until } = require("./cluster.js");
const { PHONE } = require("./tab.js");

const PIPELINE = `
jobs.fetch.command = "true"
jobs.left = { command = "true", after = "fetch" }
jobs.right = { command = "sleep 600", after = "fetch" }
jobs.report = { command = "true", after = ["left", "right"] }
`;

/** @type {import("./tab.js").Errands} */
module.exports = {
  async "a job is submitted once, changed, released and held"({ cluster, tab, person }) {
    const name = `<b>sweep</b> of ${person.name}`;
    await tab.go("/jobs");
    await tab.press("Submit a job");
    assert.equal((await tab.texts("option")).includes("lab-ops"), person.isAdmin);
    const script = 'echo "index $ROTA_TASK_ID"\nsleep 600';
    await tab.fill({ Commands: script, Name: name, Pool: "lab.vision", GPUs: "1", Array: "1-9", Memory: "lots" });
    await tab.page.getByLabel("Hold it").check();
    await tab.press("Submit");
    await tab.shows("[role=alert]", 'Memory: "lots"');
    await tab.fill({ Memory: "100M" });
    await tab.sendTwice("Submit");
    const id = tab.id();
    assert.deepEqual(cluster.json("jobs").map((/** @type {any} */ job) => job.name), [name]);
    await tab.shows("h1", name);
    await tab.shows("#fact-state", "held");

    await tab.press("Change");
    await tab.fill({ "Time limit": "2h", Priority: "low" });
    await tab.press("Save");
    const { time_limit_s, priority, pool, request } = cluster.json(`job ${id}`);
    assert.deepEqual([time_limit_s, priority, pool, request.memory_mib], [7200, "low", "lab.vision", 100]);

    await tab.doubleClick("Release");
    await tab.shows("#fact-tasks", "6 running");
    await tab.shows(".stdout .terminal", "index 1");
    await tab.shows("#use-now", "of 600M");
    await tab.press("Hold");
    assert.equal(cluster.json(`job ${id}`).reason, "held");
  },

  async "a double click on Cancel does not retry"({ cluster, tab, person }) {
    const id = cluster.submit(person, "--hold", "true");
    await tab.go(`/jobs/${id}`);
    await tab.doubleClick("Cancel");
    await tab.shows("#fact-state", "cancelled");
    // However the buttons are laid out, the second click of two does nothing.
    await tab.control("Retry").hover();
    await tab.page.mouse.down({ clickCount: 2 });
    await tab.page.mouse.up({ clickCount: 2 });
    await tab.page.waitForResponse((response) => "rota-refresh" in response.request().headers());
    const { state, history } = cluster.json(`job ${id}`);
    assert.equal(state, "cancelled");
    assert.ok(!JSON.stringify(history).includes("retried"));
  },

  async "a task that ignores SIGTERM shows as cancelling"({ cluster, tab, person }) {
    const gate = new Gate();
    const id = cluster.submit(person, "--array 0-1 --grace 60s", `trap "" TERM; echo ready; ${gate.wait}`);
    await until(() => [0, 1].every((task) => cluster.shell(person, `rota logs ${id}.${task}`) === "ready"));
    await tab.go(`/jobs/${id}`);
    await tab.press("Cancel task 1");
    assert.deepEqual(await tab.texts("#tasks .badge, #fact-state .badge"), ["running", "running", "cancelling"]);
    await tab.press("Cancel");
    await tab.shows("#fact-state", "cancelling");
    await tab.shows("#task-0", "cancelling");
    gate.open();
    await tab.shows("#fact-state", "cancelled");
  },

  async "failures are grouped by cause, and one cause is retried"({ cluster, tab, person }) {
    const script = 'echo "no file $ROTA_TASK_ID" >&2; exit $((ROTA_TASK_ID % 3))';
    const id = cluster.submit(person, "--array 0-7 --mem 100M", script);
    cluster.shell(person, `rota wait ${id} || true`);
    await tab.go(`/jobs/${id}`);
    assert.deepEqual(await tab.texts(".cause h3"), ["3 failed with exit-code 1", "2 failed with exit-code 2"]);
    await tab.shows("#cause-exit-code-2", "no file");
    await tab.shows("#fact-peak-memory", "of 100M");

    await tab.press(tab.page.locator("#cause-exit-code-2").getByText("Retry these"));
    await tab.fill({ Memory: "200M" });
    await tab.sendTwice("Retry");
    const attempts = () => cluster.json(`tasks ${id}`).map((/** @type {any} */ task) => task.attempt);
    cluster.shell(person, `rota wait ${id} || true`);
    assert.deepEqual(attempts(), [1, 1, 2, 1, 1, 2, 1, 1]);

    await tab.page.reload();
    await tab.press("Retry");
    cluster.shell(person, `rota wait ${id} || true`);
    assert.deepEqual(attempts(), [1, 2, 3, 1, 2, 3, 1, 2]);
  },

  async "a search is kept in the address, and long names are shown whole"({ cluster, tab, person }) {
    const stem = `${person.name}-${"train_resnet50_imagenet_".repeat(6)}`;
    const wanted = cluster.submit(person, `--hold --pool lab.vision --name ${stem}seed1`, "true");
    cluster.submit(person, `--hold --name ${stem}seed2`, "true");
    cluster.submit(OTHER, `--hold --pool lab.vision --name ${stem}seed3`, "true");
    cluster.shell(person, `rota wait ${cluster.submit(person, `--pool lab.vision --name ${stem}seed4`, "true")}`);
    await tab.go("/jobs");
    await tab.fill({ "Name has": stem, User: person.name, Pool: "lab.vision", State: "pending" });
    await tab.press("Search");
    await tab.page.goto(tab.page.url());
    assert.deepEqual(await tab.texts("#jobs .name"), [`${wanted} ${stem}seed1`]);

    await tab.page.setViewportSize(PHONE);
    const link = await tab.page.locator("#jobs .name a").boundingBox();
    assert.ok(link && link.x + link.width <= PHONE.width);
  },

  async "a pipeline is a graph of its own run"({ cluster, tab, person }) {
    fs.writeFileSync("nightly.toml", PIPELINE);
    const run = () => cluster.shell(person, "rota submit --file nightly.toml").split(/\s+/);
    run();
    const [fetch, left, right, report] = run();
    await tab.go(`/jobs/${left}`);
    await tab.shows(`#box-${left}`, "succeeded");
    await tab.shows(`#box-${right}`, "running");
    assert.equal(await tab.page.locator(".graph a").count(), 4);
    assert.equal(await tab.page.locator(".graph path").count(), 4);
    const leftOf = async (/** @type {string} */ id) => (await tab.page.locator(`#box-${id}`).boundingBox())?.x ?? 0;
    assert.ok((await leftOf(fetch)) < (await leftOf(right)) && (await leftOf(right)) < (await leftOf(report)));
    await tab.press(tab.page.locator(`#box-${report}`));
    await tab.shows("#fact-why", `waits for job ${right}`);
  },

  async "another's job has buttons and output only for an admin"({ cluster, tab, person }) {
    const id = cluster.submit(OTHER, "--array 0-1", "echo secret; sleep 600");
    await until(() => cluster.shell(OTHER, `rota logs ${id}.0`) === "secret");
    await tab.go(`/jobs/${id}`);
    assert.equal((await tab.texts("main button, main .button")).length > 0, person.isAdmin);
    assert.equal((await tab.page.content()).includes("secret"), person.isAdmin);
    for (const path of ["change", "retry", "tasks/0/output", "tasks/0/output/part"]) {
      assert.equal(await tab.go(`/jobs/${id}/${path}`), person.isAdmin ? 200 : 403, path);
    }
  },
};
