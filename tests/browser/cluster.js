// A cluster in the current folder: a manager, and three unequal nodes, of which two have GPUs.

const { execSync, spawn } = require("node:child_process");
const fs = require("node:fs");
const net = require("node:net");
const os = require("node:os");
const path = require("node:path");
const { setTimeout: sleep } = require("node:timers/promises");

const PATIENCE_MS = 60_000;
const POLL_MS = 100;

/** @typedef {{ name: string, home: string, isAdmin: boolean }} Person */

/** A root agent runs each job as its user, so these are accounts that every machine has. */
const ADMIN = { name: os.userInfo().username, home: "home", isAdmin: true };
const USER = { name: "nobody", home: "user", isAdmin: false };
/** Someone who may not reserve. */
const OTHER = { name: "daemon", home: "other", isAdmin: false };

const CONFIG = `
kill_grace = "500ms"
node_timeout = "10s"
[reservations]
users = ["${USER.name}"]
replanner = "drop"
[pools.lab]
[pools."lab.vision"]
weight = 2
[pools.lab-ops]
users = ["${OTHER.name}"]
`;

const NODES = {
  gpu1: "--cpus 4 --mem 8G --gpus 2 --rack east --label model=small --health-check /bin/true",
  gpu2: "--cpus 8 --mem 32G --gpus 4 --rack west --label model=large",
};

class Cluster {
  url = "";
  #options = "";
  /** @type {Map<string, import("node:child_process").ChildProcess>} */
  #agents = new Map();

  /** @param {string} scheme */
  async start(scheme) {
    fs.writeFileSync("rota.toml", CONFIG);
    const address = await freeAddress();
    this.url = `${scheme}://${address}`;
    this.#options = `--config rota.toml --listen ${await freeAddress()} --http ${address}`;
    if (scheme === "https") {
      this.shell(ADMIN, "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=rota -keyout key.pem -out chain.pem");
      this.shell(ADMIN, "cat chain.pem key.pem > both.pem");
      this.#options += " --http-cert both.pem";
    }
    this.shell(ADMIN, `rota up --detach ${this.#options} --name head --cpus 4 --mem 4G --gpus 0 --rack east`);
    for (const person of [USER, OTHER]) {
      this.shell(person, `rota login ${this.shell(ADMIN, `rota invite --user ${person.name}`)}`);
    }
    for (const [name, options] of Object.entries(NODES)) await this.join(name, options);
  }

  /** @returns {Promise<void>} */
  async restartManager() {
    const { pid, epoch } = this.json("status").manager;
    process.kill(pid, "SIGKILL");
    await until(() => {
      const { manager, nodes } = this.json("status");
      return manager.epoch > epoch && !manager.recovering && nodes.ready === nodes.up;
    });
  }

  stop() {
    this.shell(ADMIN, "rota down --kill");
    for (const agent of this.#agents.values()) agent.kill();
  }

  /**
   * Starts an agent, and waits until it takes work.
   * @param {string} name
   * @param {string} options
   */
  async join(name, options) {
    const ticket = this.shell(ADMIN, "rota invite --agent");
    const trust = process.getuid?.() === 0 ? "--allow-root" : "--trust-all-users";
    const line = `exec rota agent --join ${ticket} --name ${name} ${trust} ${options} 2>>${name}.log`;
    this.#agents.set(name, spawn("sh", ["-c", line], { env: environment(name), stdio: "ignore" }));
    await until(() => this.node(name)?.reason === null);
  }

  /**
   * Ends a node's agent, as a crash would.
   * @param {string} name
   */
  crash(name) {
    this.#agents.get(name)?.kill("SIGKILL");
  }

  /**
   * Runs a line of shell that must succeed, and gives what it printed.
   * @param {Person} person
   * @param {string} line
   * @returns {string}
   */
  shell(person, line) {
    return execSync(line, { env: environment(person.home), encoding: "utf8", stdio: "pipe" }).trim();
  }

  /**
   * @param {Person} person
   * @param {string} options
   * @param {string} script
   * @returns {string} the job's id
   */
  submit(person, options, script) {
    return this.shell(person, `rota submit ${options} -- sh -c '${script.replaceAll("'", "'\\''")}'`);
  }

  /**
   * What the command line says, by which the pages are judged.
   * @param {string} words
   * @returns {any}
   */
  json(words) {
    return JSON.parse(this.shell(ADMIN, `rota ${words} --json`));
  }

  /**
   * @param {string} name
   * @returns {any}
   */
  node(name) {
    return this.json("nodes").find((/** @type {any} */ node) => node.name === name);
  }

  /** @param {string} job */
  async untilRunning(job) {
    await until(() => this.json(`job ${job}`).tasks.running > 0);
  }

  /** Cancels every job, and waits until none runs. */
  async clear() {
    for (const job of this.json("jobs")) this.shell(ADMIN, `rota cancel ${job.id} || true`);
    await until(() => this.json("status").jobs.running === 0);
  }
}

/** A file that a task waits for, and that the test makes when the task is to go on. */
class Gate {
  static #count = 0;
  #file = path.resolve(`gate-${Gate.#count++}`);
  /** A line of shell. */
  wait = `until [ -e ${this.#file} ]; do sleep 0.1; done`;

  open() {
    fs.writeFileSync(this.#file, "");
  }
}

/**
 * @param {string} home
 * @returns {NodeJS.ProcessEnv}
 */
function environment(home) {
  return { ...process.env, ROTA_HOME: path.resolve(home) };
}

/** @returns {Promise<string>} */
async function freeAddress() {
  const server = net.createServer();
  await new Promise((listening) => server.listen(0, "127.0.0.1", () => listening(null)));
  const { port } = /** @type {net.AddressInfo} */ (server.address());
  await new Promise((closed) => server.close(closed));
  return `127.0.0.1:${port}`;
}

/**
 * Waits for a condition. One that throws does not hold yet.
 * @param {() => unknown} condition
 */
async function until(condition) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    let cause;
    try {
      if (await condition()) return;
    } catch (error) {
      cause = error;
    }
    if (Date.now() > deadline) throw new Error(`it did not come to hold: ${condition}`, { cause });
    await sleep(POLL_MS);
  }
}

module.exports = { ADMIN, Cluster, Gate, OTHER, PATIENCE_MS, USER, until };
