#!/usr/bin/env node
// run: umask 077; seq 5 | $RUN
// exits: 3
const fs = require("node:fs");

fs.writeFileSync("/dev/stderr", fs.readFileSync("/dev/stdin"));
fs.writeFileSync("file", "text");
process.stdout.write("x".repeat(500_000));
process.exitCode = 3;
