// Nodes: what runs on them, draining them, and losing them.

const assert = require("node:assert/strict");
const { ADMIN, OTHER } = require("./cluster.js");

/** @type {import("./tab.js").Errands} */
module.exports = {
  async "a node's page has its tasks, who has each GPU, and its health"({ cluster, tab }) {
    const id = cluster.submit(OTHER, "--name train --gpus 1 --mem 1G --require model=small", "echo $CUDA_VISIBLE_DEVICES; sleep 600");
    await tab.go("/nodes");
    await tab.press("gpu1");
    await tab.shows("#tasks", `${id}.0 train`);
    await tab.shows("#tasks", "of 1G");
    await tab.shows("#fact-health", "passed");
    const holders = await tab.texts('#gpus [data-heading="Held by"]');
    const device = Number(cluster.shell(OTHER, `until rota logs ${id} | grep .; do sleep 0.1; done`));
    assert.deepEqual([holders[device], holders[1 - device]], [`${OTHER.name}, in ${id}.0`, "nobody"]);
  },

  async "draining a busy node leaves a true figure for the cluster's use"({ cluster, tab, person }) {
    await cluster.untilRunning(cluster.submit(person, "--cpus 8", "sleep 600"));
    await tab.go("/nodes/gpu2");
    if (person.isAdmin) {
      await tab.fill({ "Reason to drain it": "a <loud> fan" });
      await tab.doubleClick("Drain");
    } else {
      assert.deepEqual(await tab.texts("main button"), []);
      cluster.shell(ADMIN, "rota node drain gpu2 --reason 'a <loud> fan'");
    }
    await tab.shows("#fact-why", "a <loud> fan");
    assert.equal(cluster.node("gpu2").state, "draining");
    await tab.go("/");
    await tab.shows("#cpus", "50%8 of 16, with 8 on draining nodes");

    await tab.go("/nodes/gpu2");
    if (person.isAdmin) await tab.press("Resume");
    else cluster.shell(ADMIN, "rota node resume gpu2");
    await tab.shows("#fact-state", "up");
  },

  async "a lost node says why, and its reservation shows as dropped"({ cluster, tab, person }) {
    const name = `doomed-${person.name}`;
    await cluster.join(name, "--cpus 64");
    const id = cluster.shell(person, "rota reserve --cpus 64 --duration 10m --by +20m");
    await tab.go("/reservations");
    await tab.shows(`#reservation-${id}`, "planned");
    cluster.crash(name);
    await tab.shows(`#reservation-${id}`, "dropped");
    const { message } = cluster.json(`reservation show ${id}`);
    await tab.shows(`#reservation-${id}`, message.slice(0, 20));
    await tab.go(`/nodes/${name}`);
    await tab.shows("#fact-state", "lost");
    await tab.shows("#fact-why", "silent");
  },
};
