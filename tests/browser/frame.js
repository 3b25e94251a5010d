// What all pages share: signing in, time zones, and refreshing.

const assert = require("node:assert/strict");
const { Tab } = require("./tab.js");

/** @type {import("./tab.js").Errands} */
module.exports = {
  async "a used link, an unknown address and a signed-out visit each say what to do"(scene) {
    const { browser, cluster, tab, person } = scene;
    const link = cluster.shell(person, "rota web");
    await tab.page.goto(link);
    await tab.page.goto(link);
    await tab.shows("main", `still signed in as ${person.name}`);
    assert.equal(await tab.go("/no/such/page"), 404);
    await tab.press("the overview");
    await tab.shows("h1", "Overview");

    const stranger = await Tab.open(browser, cluster);
    for (const address of [link, `${cluster.url}/jobs`]) {
      assert.equal((await stranger.page.goto(address))?.status(), 401);
      await stranger.shows("main", "rota web");
      assert.equal(await stranger.page.evaluate(() => getComputedStyle(document.body).margin), "0px");
    }
    await stranger.close();
  },

  async "times are shown and read in the viewer's zone"({ cluster, tab }) {
    await tab.go("/jobs/new");
    await tab.page.getByText("More options").click();
    const day = new Date(Date.now() + 3 * 86_400_000).toISOString().slice(0, 10);
    await tab.fill({ Commands: "true", "Time limit": "1m", Deadline: `${day} 12:00` });
    await tab.press("Submit");
    await tab.shows("#fact-deadline", `${day} 12:00:00 IST`);
    assert.equal(cluster.json(`job ${tab.id()}`).deadline, `${day}T06:30:00.000Z`);
  },

  async "the focus and typed text stay while the page refreshes"({ cluster, tab, person }) {
    const first = cluster.submit(person, "--hold --name first", "true");
    await tab.go("/jobs");
    await tab.page.keyboard.press("Tab");
    await tab.shows(":focus", "Skip to the content");
    await tab.fill({ "Name has": "half typed" });
    await tab.page.locator(`#job-${first} a`).focus();
    cluster.shell(person, `rota release ${first}`);
    const second = cluster.submit(person, "--hold", "true");
    await tab.shows(`#job-${first}`, "succeeded");
    await tab.shows(`#job-${second}`, "held");
    assert.deepEqual(await tab.texts(":focus"), [`${first} first`]);
    assert.equal(await tab.page.getByLabel("Name has").inputValue(), "half typed");
  },
};
