#!/usr/bin/env node
// run: $RUN one "and two"
const path = require("node:path");

console.log(path.basename(__filename), require.main === module, process.argv.slice(2));
