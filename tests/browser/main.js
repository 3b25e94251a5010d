// Does each errand in Chromium, as an admin and as an ordinary user, on a cluster of its own.
//
//     node main.js http|https [PATTERN]
//
// Run it in an empty folder, with `rota` on the path. PATTERN picks errands by name. If
// ROTA_SCREENSHOTS names a folder, every page is saved there at both widths and in both themes.

const { after, before, test } = require("node:test");
const { ADMIN, Cluster, USER } = require("./cluster.js");
const { Tab, launch } = require("./tab.js");
const appearance = require("./appearance.js");

const [scheme, pattern = ""] = process.argv.slice(2);
const cluster = new Cluster();
/** @type {import("playwright-core").Browser} */
let browser;

before(async () => {
  await cluster.start(scheme);
  browser = await launch();
});

after(async () => {
  await browser?.close();
  cluster.stop();
});

/** @type {import("./tab.js").Errands[]} */
const inOrder = [
  appearance.whileEmpty,
  require("./frame.js"),
  require("./jobs.js"),
  require("./output.js"),
  require("./pools.js"),
  require("./reservations.js"),
  require("./nodes.js"),
  appearance.whileBusy,
];
for (const [name, errand] of inOrder.flatMap((errands) => Object.entries(errands))) {
  for (const person of [ADMIN, USER]) {
    const title = `${person.isAdmin ? "admin" : "user"}: ${name}`;
    if (!title.match(pattern)) continue;
    test(title, async () => {
      const tab = await Tab.open(browser, cluster, person);
      try {
        await errand({ browser, cluster, tab, person });
      } finally {
        await cluster.clear();
        await tab.close();
      }
    });
  }
}
