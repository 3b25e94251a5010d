// Every page, at both widths and in both themes: it passes axe's checks and fits the window. Long
// lists are paged.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const axe = require("axe-core");
const { ADMIN, OTHER, USER, until } = require("./cluster.js");
const { DESKTOP, PHONE, Tab } = require("./tab.js");

const SCREENSHOTS = process.env.ROTA_SCREENSHOTS;
const SECTIONS = ["/", "/jobs", "/jobs/new", "/nodes", "/nodes/gpu2", "/pools", "/usage", "/reservations"];
const MANY_NODES = 61;
const MANY_RESERVATIONS = 205;
const MANY_JOBS = 120;

const PIPELINE = `
jobs.fetch.command = "true"
jobs.clean = { command = "true", after = "fetch" }
jobs.train = { command = "sleep 600", after = "clean", gpus = 1, mem = "1G", time = "1h" }
jobs.index = { command = "exit 3", after = "fetch" }
jobs.report = { command = "true", after_any = ["train", "index"] }
`;

/**
 * The checks are slow, so the four runs of an errand, by two people over two schemes, take a look each.
 * @param {import("./tab.js").Scene} scene
 * @returns {[string, "light" | "dark"][]} widths and themes
 */
function looksOf({ cluster, person }) {
  /** @type {[string, "light" | "dark"][]} */
  const looks = [["desktop", "light"], ["phone", "dark"], ["phone", "light"], ["desktop", "dark"]];
  const run = Number(!person.isAdmin) + 2 * Number(cluster.url.startsWith("https"));
  return SCREENSHOTS ? looks : [looks[run]];
}

/**
 * @param {import("./tab.js").Scene} scene
 * @param {string} stage
 * @param {string[]} paths
 */
async function inspect(scene, stage, paths) {
  const { tab, person } = scene;
  const faults = [];
  for (const path of paths) {
    await tab.go(path);
    await tab.page.evaluate(axe.source);
    for (const [width, colorScheme] of looksOf(scene)) {
      await tab.page.setViewportSize(width === "phone" ? PHONE : DESKTOP);
      await tab.page.emulateMedia({ colorScheme });
      const found = await tab.page.evaluate(async () => {
        const { violations } = await /** @type {any} */ (window).axe.run({ resultTypes: ["violations"] });
        const faults = violations.map((/** @type {any} */ one) => `${one.id}: ${one.nodes[0].html}`);
        return document.documentElement.scrollWidth > innerWidth ? [...faults, "too wide"] : faults;
      });
      faults.push(...found.map((/** @type {string} */ fault) => `${path}, ${width}, ${colorScheme}: ${fault}`));
      if (SCREENSHOTS) {
        const name = [stage, person.name, path.slice(0, 40).replace(/\W+/g, "_"), width, colorScheme].join("-");
        await tab.page.screenshot({ path: `${SCREENSHOTS}/${name}.png`, fullPage: true });
      }
    }
  }
  assert.deepEqual(faults, []);
}

/**
 * Posts to the REST API many times, which is quicker than as many commands.
 * @param {Tab} tab
 * @param {string} path
 * @param {object[]} bodies
 */
async function postAll(tab, path, bodies) {
  const headers = { Origin: tab.cluster.url };
  for (const data of bodies) {
    const response = await tab.page.request.post(`${tab.cluster.url}/api/v1${path}`, { data, headers });
    assert.ok(response.ok(), await response.text());
  }
}

/**
 * Adds what is missing of many nodes and reservations, and many more jobs.
 * @param {import("./tab.js").Scene} scene
 */
async function crowd({ cluster, tab }) {
  for (let count = cluster.json("nodes").length; count < MANY_NODES; count++) {
    await cluster.join(`spare${count}`, `--cpus 1 --gpus 0 --rack spares${count % 3}`);
    cluster.shell(ADMIN, `rota node ban spare${count} --reason retired`);
    cluster.crash(`spare${count}`);
  }
  const reservation = (/** @type {unknown} */ _, /** @type {number} */ place) => ({
    name: `slot ${place}`,
    by: new Date(Date.now() + (place + 2) * 3_600_000).toISOString(),
    stages: [{ cpus: 1 + (place % 4), count: 1, duration_s: 3000 }],
  });
  const missing = MANY_RESERVATIONS - cluster.json("reservations").length;
  await postAll(tab, "/reservations", Array.from({ length: missing }, reservation));
  const job = { command: ["true"], hold: true, name: "sweep_learning_rate_and_weight_decay_on_the_full_set" };
  await postAll(tab, "/jobs", Array(MANY_JOBS).fill(job));
}

/**
 * @param {Tab} tab
 * @param {string} path
 * @param {string} list the id of its card
 * @returns {Promise<number>} how many different rows there are on all its pages
 */
async function countRows(tab, path, list) {
  const rows = new Set();
  await tab.go(path);
  for (;;) {
    for (const name of await tab.texts(`#${list} .name`)) rows.add(name);
    const next = tab.page.locator(`#${list} [rel=next]`);
    if (!(await next.count())) return rows.size;
    await tab.press(next);
  }
}

/** @type {import("./tab.js").Errands} */
const whileEmpty = {
  async "with no jobs, every page is accessible"(scene) {
    await inspect(scene, "empty", [...SECTIONS, "/reservations/new", "/reservations/maintenance", "/nowhere"]);
    const tab = await Tab.open(scene.browser, scene.cluster);
    await inspect({ ...scene, tab }, "signed-out", ["/", "/login?ticket=used"]);
    await tab.close();
  },
};

/** @type {import("./tab.js").Errands} */
const whileBusy = {
  async "with many jobs, nodes and reservations, every list is paged and every page is accessible"(scene) {
    const { cluster, tab, person } = scene;
    await crowd(scene);
    assert.equal(await countRows(tab, "/nodes", "nodes"), MANY_NODES);
    assert.equal(await countRows(tab, "/jobs?state=pending", "jobs"), MANY_JOBS);
    const isListed = (/** @type {any} */ view) => ["planned", "active", "dropped"].includes(view.state);
    const listed = cluster.json("reservations --all").filter(isListed);
    assert.equal(await countRows(tab, "/reservations", "reservations"), listed.length);

    fs.writeFileSync("nightly.toml", PIPELINE);
    const train = cluster.shell(person, "rota submit --file nightly.toml").split(/\s+/)[3];
    const colours = 'for c in 31 32 33 34 35 36 41 7 2; do printf "\\033[%sm colour $c \\033[0m\\n" $c; done';
    const failing = `${colours}; echo "KeyError: row $ROTA_TASK_ID" >&2; exit $((ROTA_TASK_ID % 3))`;
    const failed = cluster.submit(person, "--name tables --array 1-12 --mem 100M --time 1h", failing);
    cluster.shell(person, `rota wait ${failed} || true`);
    cluster.submit(OTHER, "--name simulate --pool lab-ops --cpus 2 --array 1-3", "sleep 600");
    const sweep = cluster.submit(USER, "--name sweep --pool lab.vision --gpus 1 --mem 2G --array 1-80", "sleep 600");
    await until(() => cluster.json(`job ${sweep}`).tasks.running > 2);
    const own = listed.findLast((/** @type {any} */ view) => view.state === "planned").id;
    await inspect(scene, "busy", [
      ...SECTIONS,
      ...[train, `${train}/change`, `${train}/use`, sweep].map((path) => `/jobs/${path}`),
      ...["", "/retry", "/tasks/1/output?search=colour+3"].map((path) => `/jobs/${failed}${path}`),
      "/nodes/spare60",
      "/reservations?length=1d",
      `/reservations/${own}`,
      "/reservations/new?duration=2h&by=%2B1h",
    ]);
  },
};

module.exports = { whileBusy, whileEmpty };
