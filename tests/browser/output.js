// A task's output, of any size.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const { Terminal } = require("@xterm/headless");
const { Gate, until } = require("./cluster.js");

const PANE = ".stdout .terminal";
/** About 5 MiB. */
const LINES = 150_000;
const FORMAT = "line %.0f of a long and dull log";

const DISPLAYS = [
  "\x1b[1;31merror\x1b[0m: <img src=x onerror=alert(1)> &amp;\n",
  " 10%|#    |\r 50%|###  |\r100%|#####|\n",
  "a long status\rdone\x1b[K\n",
  "one: 0%\ntwo: 0%\n\x1b[2A\x1b[2Kone: 100%\n\x1b[2Ktwo: 100%\n",
  "spin |\b/\b-\tnext\x1b[3Gx\x1b[20Cy\n",
  "日本語 text\rab\n",
  "\x1b]0;title\x07\x1b]8;;http://example.invalid\x1b\\link\x1b]8;;\x1b\\\x1b[?25l\n",
  "first\nsecond\nthird\x1b[2F\x1b[Jlast\n",
].join("");

/**
 * @param {string} output
 * @returns {Promise<string>} what xterm.js makes of it
 */
async function asInXterm(output) {
  const terminal = new Terminal({ cols: 200, rows: 50, convertEol: true, allowProposedApi: true });
  await new Promise((written) => terminal.write(output, () => written(null)));
  const { active } = terminal.buffer;
  const lines = Array.from({ length: active.length }, (_, row) => active.getLine(row)?.translateToString(true));
  return lines.join("\n").trimEnd();
}

/**
 * @param {import("./tab.js").Tab} tab
 * @returns {Promise<number[]>} the number of each line that the pane holds
 */
async function numbersShown(tab) {
  const [text] = await tab.texts(PANE);
  return [...text.matchAll(/^line (\d+) /gm)].map((match) => Number(match[1]));
}

/** @type {import("./tab.js").Errands} */
module.exports = {
  async "output is what a terminal would show, and stays text"({ cluster, tab, person }) {
    fs.writeFileSync("displays", DISPLAYS);
    const id = cluster.submit(person, "", "cat displays; echo warned >&2");
    cluster.shell(person, `rota wait ${id}`);
    await tab.go(`/jobs/${id}`);
    assert.equal((await tab.texts(PANE))[0].trimEnd(), await asInXterm(DISPLAYS));
    assert.equal(await tab.page.locator(`${PANE} :is(img, a)`).count(), 0);
    const error = tab.page.locator(`${PANE} span`, { hasText: "error" });
    assert.equal(await error.evaluate((span) => getComputedStyle(span).color), "rgb(255, 123, 127)");
    await tab.shows(".stderr .terminal", "warned");
  },

  async "a job with --output says where that is"({ cluster, tab, person }) {
    const folder = path.resolve(`out-${person.name}`);
    fs.mkdirSync(folder);
    fs.chmodSync(folder, 0o777);
    const id = cluster.submit(person, `--array 4 --output ${folder}/%j-%a.txt`, "echo hello");
    cluster.shell(person, `rota wait ${id}`);
    await tab.go(`/jobs/${id}`);
    const [file] = await tab.texts("#output code");
    assert.equal(fs.readFileSync(file, "utf8"), "hello\n");
  },

  async "long output is followed, scrolled, searched and downloaded"({ cluster, tab, person }) {
    const gates = [new Gate(), new Gate(), new Gate()];
    const bursts = [`seq -f "${FORMAT}" ${LINES}`, "echo followed", "echo unfollowed"];
    const script = bursts.map((burst, place) => `${gates[place].wait}; ${burst}`).join("; ");
    const id = cluster.submit(person, "", `${script}; sleep 600`);
    await cluster.untilRunning(id);
    await tab.go(`/jobs/${id}`);
    await tab.shows(PANE, "Nothing so far");
    const pane = tab.page.locator(PANE);
    const pixelsBelow = () => pane.evaluate((box) => box.scrollHeight - box.scrollTop - box.clientHeight);
    gates[0].open();
    await tab.shows(PANE, `line ${LINES} `);
    gates[1].open();
    await tab.shows(PANE, "followed");
    assert.ok((await pixelsBelow()) < 4);

    // Once the reader has scrolled up, what they look at stays where it is.
    await pane.evaluate((box) => box.scrollBy(0, -100));
    const scrolled = await pane.evaluate((box) => box.scrollTop);
    gates[2].open();
    await tab.shows(PANE, "unfollowed");
    await tab.page.waitForResponse((response) => "rota-refresh" in response.request().headers());
    assert.equal(await pane.evaluate((box) => box.scrollTop), scrolled);
    assert.equal(await tab.page.locator(".stdout").getByLabel("Follow").isChecked(), false);

    const assertUnbroken = async () => {
      const numbers = await numbersShown(tab);
      assert.ok(numbers.every((number, place) => number === numbers[0] + place));
      assert.ok(numbers.length < 15_000, "parts that are far away are dropped");
    };
    await until(async () => {
      await pane.evaluate((box) => box.scrollTo(0, 0));
      return (await numbersShown(tab))[0] < LINES - 4000;
    });
    await assertUnbroken();
    await tab.control("Start").first().click();
    await tab.shows(PANE, /^line 1 /);
    await until(async () => {
      await pane.evaluate((box) => box.scrollTo(0, box.scrollHeight));
      return (await numbersShown(tab))[0] > 1;
    });
    await assertUnbroken();

    const [download] = await Promise.all([tab.page.waitForEvent("download"), tab.control("Download").first().click()]);
    const saved = await download.path();
    cluster.shell(person, `rota logs ${id} | cmp - ${saved}`);

    await tab.page.getByLabel("Text to find in stdout").fill("LINE 77777 ");
    await tab.press("Find");
    await tab.shows("#found", "1 line has");
    await tab.press("line 77777 of a long and dull log");
    await tab.shows(PANE, "line 77776 ");
    const topLine = await pane.evaluate((box) => {
      const { left, top } = box.getBoundingClientRect();
      const caret = document.caretPositionFromPoint(left + 12, top + 14);
      return caret?.offsetNode.textContent?.slice(caret.offset, caret.offset + 11);
    });
    assert.equal(topLine, "line 77777 ");
  },
};
