// Builds the addon into native/, with the cargo profile in LOCKSPAN_PROFILE: release, or debug.
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, rmSync } from "node:fs";

import { addonFile } from "../lib/platform.js";

const profile = process.env.LOCKSPAN_PROFILE === "debug" ? "dev" : "release";
const build = "build --locked --package lockspan-node --message-format json-render-diagnostics";
const messages = execFileSync("cargo", [...build.split(" "), "--profile", profile], {
  encoding: "utf8",
  stdio: ["ignore", "pipe", "inherit"],
  maxBuffer: Infinity,
});
const { filenames } = messages
  .trim()
  .split("\n")
  .map((line) => JSON.parse(line))
  .find(({ reason, target }) => reason === "compiler-artifact" && target.name === "lockspan_node");

const addon = `native/${addonFile}`;
mkdirSync("native", { recursive: true });
// Overwriting it in place would crash a process that has it loaded.
rmSync(addon, { force: true });
copyFileSync(filenames[0], addon);
