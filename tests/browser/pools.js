// Shares, and usage over time.

const assert = require("node:assert/strict");

/** @type {import("./tab.js").Errands} */
module.exports = {
  async "each pool is under its parent, with its users' use against their shares"({ cluster, tab, person }) {
    await cluster.untilRunning(cluster.submit(person, "--pool lab.vision --cpus 4", "sleep 600"));
    await tab.go("/pools");
    const names = ["default", "lab", "lab.vision", `user ${person.name}`, "lab-ops"];
    assert.deepEqual(await tab.texts("#pools .name"), names);
    await tab.shows(`[id="user-lab.vision/${person.name}"]`, "25% against 25%");
  },

  async "usage is plotted, and is the same after a restart"({ cluster, tab, person }) {
    cluster.shell(person, `rota wait ${cluster.submit(person, "--pool lab.vision --cpus 8 --gpus 4", "sleep 1")}`);
    await cluster.restartManager();
    await tab.go("/usage");
    await tab.fill({ Of: "GPU hours", By: "user", Over: "7 days" });
    await tab.press("Show");
    await tab.shows(".legend", person.name);
    assert.ok((await tab.texts("#plot rect title")).some((title) => title.startsWith(person.name)));

    const rows = cluster.json("usage").filter((/** @type {any} */ row) => row.user === person.name);
    const hours = rows.reduce((/** @type {number} */ sum, /** @type {any} */ row) => sum + row.gpu_requested_s / 3600, 0);
    const [shown] = await tab.texts(`#usage-${person.name} [data-heading="GPU hours granted"]`);
    assert.ok(hours > 0.001 && Math.abs(Number(shown) - hours) < 0.0006 + hours / 20, `${shown} against ${hours}`);
  },
};
