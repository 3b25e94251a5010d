#!/usr/bin/env node
const { Worker, parentPort } = require("node:worker_threads");

if (parentPort) {
  parentPort.postMessage("from the worker");
} else {
  new Worker(__filename).on("message", console.log);
}
