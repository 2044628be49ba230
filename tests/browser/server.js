// The example as a process, and its log as the `millstream` command sees it.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

/** @typedef {{ partition: number, offset: number, value: string, timestamp: number }} Entry */

export const TOPIC = "random-numbers";
const MAX_OUTPUT_BYTES = 64 << 20;

/** @param {string} name */
export function setting(name) {
  return process.env[name] ?? assert.fail(`${name} is not set; run scripts/test-browser`);
}

export class Server {
  url = "";
  #port = "0";
  #log = mkdtempSync(join(tmpdir(), "live-replay-"));
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #process;

  /** Starts it, on the same port if it has run before. */
  async start() {
    const options = ["--log", this.#log, "--port", this.#port];
    const child = spawn(setting("LIVE_REPLAY"), options, { stdio: ["ignore", "ignore", "pipe"] });
    this.#process = child;
    const [line] = await once(createInterface(child.stderr), "line");
    this.url = /^open (\S+)$/.exec(line)?.[1] ?? assert.fail(line);
    this.#port = new URL(this.url).port;
    child.stderr.pipe(process.stderr, { end: false });
  }

  /**
   * Resolves to its exit status.
   * @param {NodeJS.Signals} signal
   */
  async stop(signal) {
    const child = this.#process;
    if (child?.exitCode === null && child.kill(signal)) await once(child, "exit");
    this.#process = undefined;
    return child?.exitCode;
  }

  async remove() {
    await this.stop("SIGKILL");
    rmSync(this.#log, { recursive: true });
  }

  /**
   * Runs a `millstream` command on its log.
   * @param {string[]} command
   */
  async millstream(command, input = "") {
    const options = [...command, "--log", this.#log];
    const run = promisify(execFile)(setting("MILLSTREAM"), options, { maxBuffer: MAX_OUTPUT_BYTES });
    run.child.stdin?.end(input);
    return (await run).stdout;
  }

  /**
   * Appends `count` numbers to each partition.
   * @param {number} count
   */
  async flood(count) {
    const lines = Array.from({ length: count }, (_, number) => `${number}\n`).join("");
    for (const partition of ["0", "1", "2"]) {
      await this.millstream(["produce", TOPIC, "--partition", partition], lines);
    }
  }

  /**
   * The records between two positions, as `consume` spells them.
   * @param {string} from
   * @param {string} until
   * @returns {Promise<Entry[]>}
   */
  async records(from, until = "end") {
    const command = ["consume", TOPIC, "--json", "--from", from, "--until", until];
    const lines = (await this.millstream(command)).split("\n").filter(Boolean);
    return lines.map((line) => JSON.parse(line));
  }
}
