// Reservations and maintenance.

const assert = require("node:assert/strict");
const { setTimeout: sleep } = require("node:timers/promises");
const { ADMIN, OTHER } = require("./cluster.js");
const { Tab } = require("./tab.js");

/** More than the plan's step, so that a time such as `+2h` has come to mean another. */
const READING_MS = 1500;
const ALL_OF_GPU2 = { "CPUs each": "8", "For how long": "1h" };

/**
 * @param {Tab} tab
 * @returns {Promise<(string | null)[]>} the start and the end that the page shows
 */
function timesShown(tab) {
  const time = (/** @type {string} */ fact) => tab.page.locator(`#fact-${fact} time`).getAttribute("datetime");
  return Promise.all([time("begins"), time("ends")]);
}

/**
 * @param {import("./cluster.js").Cluster} cluster
 * @returns {any[][]} the start and the end of each live reservation
 */
function timesBooked(cluster) {
  return cluster.json("reservations").map((/** @type {any} */ view) => [view.start, view.end]);
}

/** @type {import("./tab.js").Errands} */
module.exports = {
  async "what was previewed is booked once, changed and cancelled"({ cluster, tab }) {
    await tab.go("/reservations");
    await tab.press("Reserve");
    await tab.fill({ Name: "night", ...ALL_OF_GPU2, "Done by": "+4h" });
    await tab.press("Preview");
    const shown = await timesShown(tab);
    assert.deepEqual(timesBooked(cluster), []);
    await sleep(READING_MS);
    await tab.fill({ "For how long": "2h" });
    await tab.sendTwice("Book it");
    assert.deepEqual(timesBooked(cluster), [shown]);
    const id = tab.id();

    await tab.go("/reservations");
    await tab.press(tab.page.locator("#line-gpu2 .lane a", { hasText: `${id} night` }));
    await tab.press("Change");
    await tab.fill({ "For how long": "30m" });
    await tab.press("Preview");
    const changed = await timesShown(tab);
    assert.notDeepEqual(changed, shown);
    await tab.doubleClick("Book it");
    assert.deepEqual(timesBooked(cluster), [changed]);

    await tab.sendTwice("Cancel it");
    await tab.shows("#fact-state", "cancelled");
  },

  async "the deadline that a refusal offers can be taken, and a place that has gone cannot"({ cluster, tab }) {
    await tab.go("/reservations/new");
    await tab.fill({ ...ALL_OF_GPU2, "Done by": "+10m" });
    await tab.press("Preview");
    await tab.shows("#refusal", "the work takes at least 1h");
    const rival = cluster.shell(ADMIN, "rota reserve --cpus 8 --duration 30m --by +40m");
    await tab.press("Book this instead");
    await tab.shows("[role=alert]", "nothing was booked");
    assert.equal(timesBooked(cluster).length, 1);

    const shown = await timesShown(tab);
    await sleep(READING_MS);
    await tab.press("Book this instead");
    assert.deepEqual(timesBooked(cluster)[1], shown);
    cluster.shell(ADMIN, `rota reservation cancel ${rival} && rota reservation cancel ${tab.id()}`);
  },

  async "only an admin plans maintenance, and everyone sees it"({ cluster, tab, person }) {
    await tab.go("/nodes/gpu1");
    if (person.isAdmin) {
      await tab.press("Plan maintenance");
      await tab.fill({ From: "+1h", To: "+2h", Reason: "firmware" });
      await tab.sendTwice("Save");
      await tab.press("Change");
      await tab.fill({ Nodes: "gpu1, head" });
      await tab.press("Save");
    } else {
      assert.equal(await tab.control("Plan maintenance").count(), 0);
      assert.equal(await tab.go("/reservations/maintenance"), 403);
      cluster.shell(ADMIN, "rota maintenance add --nodes gpu1,head --from +1h --to +2h --reason firmware");
    }
    await tab.go("/reservations");
    assert.deepEqual(await tab.texts(".timeline .name"), ["gpu1", "head"]);
    await tab.press(tab.page.locator("#line-head .lane a"));
    await tab.shows("h1", "firmware");
    assert.equal(await tab.control("Cancel it").count(), Number(person.isAdmin));
    if (person.isAdmin) await tab.press("Cancel it");
    else cluster.shell(ADMIN, `rota maintenance cancel ${tab.id()}`);
    assert.deepEqual(timesBooked(cluster), []);
  },

  async "someone who may not reserve is not asked to"({ browser, cluster, tab, person }) {
    const id = cluster.shell(person, "rota reserve --duration 1h --by +4h");
    const other = await Tab.open(browser, cluster, OTHER);
    for (const path of ["/reservations", `/reservations/${id}`]) {
      await other.go(path);
      assert.deepEqual(await other.texts(".actions > *"), []);
    }
    await other.close();
    await tab.go(`/reservations/${id}`);
    await tab.press("Cancel it");
  },
};
