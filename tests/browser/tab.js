// One person's browser, and the few things that the tests do with it.

const assert = require("node:assert/strict");
const { execSync } = require("node:child_process");
const { chromium } = require("playwright-core");
const { PATIENCE_MS, until } = require("./cluster.js");

/** Far from UTC, and not by whole hours. */
const ZONE = "Asia/Kolkata";
const DESKTOP = { width: 1280, height: 800 };
const PHONE = { width: 360, height: 740 };

/** @returns {Promise<import("playwright-core").Browser>} a Chromium that reaches only this machine */
function launch() {
  const args = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ];
  return chromium.launch({ executablePath: execSync("command -v chromium").toString().trim(), args });
}

class Tab {
  /** What its scripts have thrown, and what the content policy has refused. */
  errors = /** @type {string[]} */ ([]);

  /**
   * @param {import("./cluster.js").Cluster} cluster
   * @param {import("playwright-core").Page} page
   */
  constructor(cluster, page) {
    this.cluster = cluster;
    this.page = page;
    page.on("pageerror", (error) => this.errors.push(error.message));
    page.on("console", (message) => {
      if (message.text().includes("Content Security Policy")) this.errors.push(message.text());
    });
  }

  /**
   * @param {import("playwright-core").Browser} browser
   * @param {import("./cluster.js").Cluster} cluster
   * @param {import("./cluster.js").Person} [person] who signs in, if anyone does
   * @returns {Promise<Tab>}
   */
  static async open(browser, cluster, person) {
    const context = await browser.newContext({ ignoreHTTPSErrors: true, timezoneId: ZONE, viewport: DESKTOP });
    context.setDefaultTimeout(PATIENCE_MS);
    const tab = new Tab(cluster, await context.newPage());
    if (person) await tab.page.goto(cluster.shell(person, "rota web"));
    return tab;
  }

  /** @returns {Promise<void>} */
  async close() {
    await this.page.context().close();
    assert.deepEqual(this.errors, []);
  }

  /**
   * @param {string} path
   * @returns {Promise<number | undefined>} the status
   */
  async go(path) {
    return (await this.page.goto(this.cluster.url + path))?.status();
  }

  /**
   * @param {string} name
   * @returns {import("playwright-core").Locator} the button or the link
   */
  control(name) {
    const named = { name, exact: true };
    return this.page.getByRole("button", named).or(this.page.getByRole("link", named));
  }

  /**
   * Presses a button or follows a link by keyboard, and waits for the next page.
   * @param {string | import("playwright-core").Locator} target
   */
  async press(target) {
    const control = typeof target === "string" ? this.control(target).first() : target;
    await until(() => control.isEnabled());
    await Promise.all([this.page.waitForEvent("load"), control.press("Enter")]);
  }

  /**
   * The second click comes once the next page is there, at whatever is then under the pointer.
   * @param {string} name
   */
  async doubleClick(name) {
    const { mouse } = this.page;
    await Promise.all([this.page.waitForEvent("load"), this.control(name).click()]);
    await mouse.down({ clickCount: 2 });
    await mouse.up({ clickCount: 2 });
  }

  /**
   * Sends the form of this button twice at once, as a browser with no script might, and follows.
   * @param {string} name
   */
  async sendTwice(name) {
    const addresses = await this.control(name).evaluate((button) => {
      const { form } = /** @type {any} */ (button);
      const body = new URLSearchParams(/** @type {any} */ (new FormData(form)));
      const send = async () => {
        const response = await fetch(form.getAttribute("action") ?? "", { method: "post", body });
        return `${response.status} ${response.url}`;
      };
      return Promise.all([send(), send()]);
    });
    assert.equal(addresses[0], addresses[1]);
    await this.page.goto(addresses[0].replace("200 ", ""));
  }

  /** @param {Record<string, string>} fields the text for each, by its label */
  async fill(fields) {
    for (const [label, text] of Object.entries(fields)) {
      const field = this.page.getByLabel(label, { exact: true });
      const isList = await field.evaluate((element) => element.tagName === "SELECT");
      await (isList ? field.selectOption({ label: text }) : field.fill(text));
    }
  }

  /**
   * Waits until some element has this text.
   * @param {string} selector
   * @param {string | RegExp} text
   */
  async shows(selector, text) {
    await this.page.locator(selector, { hasText: text }).first().waitFor();
  }

  /**
   * @param {string} selector
   * @returns {Promise<string[]>} the text of each
   */
  texts(selector) {
    return this.page.locator(selector).allTextContents();
  }

  /** @returns {string} the last part of the path, which is a job's or a reservation's id */
  id() {
    return new URL(this.page.url()).pathname.split("/").at(-1) ?? "";
  }
}

/** @typedef {{ browser: import("playwright-core").Browser, cluster: import("./cluster.js").Cluster }} Site */
/** @typedef {Site & { tab: Tab, person: import("./cluster.js").Person }} Scene */
/** @typedef {Record<string, (scene: Scene) => Promise<void>>} Errands */

module.exports = { DESKTOP, PHONE, Tab, ZONE, launch };
