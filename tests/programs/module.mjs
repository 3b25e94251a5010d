#!/usr/bin/env node
import { readFile } from "node:fs/promises";

console.log(await readFile(new URL(import.meta.url), "utf8"));
