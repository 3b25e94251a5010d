#!/usr/bin/env node
const { fork } = require("node:child_process");

if (process.send) {
  process.send("from the child");
} else {
  fork(__filename).on("message", console.log);
}
