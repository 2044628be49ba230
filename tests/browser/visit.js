// The page in a browser, used as a person would and checked against the log.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

/** @import { Browser, Page } from "playwright-core" */
/** @import { Server } from "./server.js" */

const POLL_INTERVAL_MS = 50;
const DEADLINE_MS = 60_000;

/** @param {() => boolean | Promise<boolean>} holds */
export async function eventually(holds) {
  const deadline = Date.now() + DEADLINE_MS;
  while (!(await holds())) {
    assert.ok(Date.now() < deadline, `never came true: ${holds}`);
    await sleep(POLL_INTERVAL_MS);
  }
}

/**
 * Runs in the page. Keeps the text of every row since the table was last cleared, because the table
 * itself holds only the latest.
 */
function watchRows() {
  const seen = { rows: /** @type {string[]} */ ([]) };
  Object.assign(window, { seen });
  new MutationObserver((changes) => {
    for (const { target, addedNodes, removedNodes, previousSibling } of changes) {
      if (!(target instanceof HTMLElement && target.id === "rows")) continue;
      if (removedNodes.length > 0 && !previousSibling) seen.rows = [];
      for (const row of addedNodes) {
        seen.rows.push(Array.from(row.childNodes, (cell) => cell.textContent).join(" "));
      }
    }
  }).observe(document, { childList: true, subtree: true });
}

export class Visit {
  openSockets = 0;
  /** Uncaught errors. @type {string[]} */
  faults = [];

  /**
   * @param {Page} page
   * @param {Server} server
   */
  constructor(page, server) {
    this.page = page;
    this.server = server;
    page.setDefaultTimeout(DEADLINE_MS);
    page.on("pageerror", (error) => this.faults.push(error.message));
    page.on("websocket", (socket) => {
      this.openSockets += 1;
      socket.on("close", () => (this.openSockets -= 1));
    });
  }

  /**
   * @param {Browser} browser
   * @param {Server} server
   */
  static async open(browser, server) {
    const page = await browser.newPage({ viewport: { width: 760, height: 560 } });
    const visit = new Visit(page, server);
    await page.addInitScript(watchRows);
    await page.goto(server.url);
    await visit.status("Live");
    return visit;
  }

  /** @param {string} text */
  status(text) {
    return this.page.getByRole("status").getByText(text, { exact: true }).waitFor();
  }

  /** @param {string} name */
  press(name) {
    return this.page.getByRole("button", { name, exact: true }).click();
  }

  async pause() {
    await this.press("Pause");
    await this.status("Paused");
  }

  /**
   * @param {string} from
   * @param {string} [at]
   */
  async replay(from, at) {
    await this.page.getByLabel("Replay from").selectOption(from);
    if (at) await this.page.getByLabel("Position").fill(at);
    await this.press("Replay");
  }

  cursor() {
    return this.page.locator("#cursor").innerText();
  }

  /** @returns {Promise<string[]>} */
  rows() {
    return this.page.evaluate("seen.rows");
  }

  /**
   * Waits for this many more rows.
   * @param {number} count
   */
  async receive(count) {
    const wanted = (await this.rows()).length + count;
    await this.page.waitForFunction((n) => Reflect.get(window, "seen").rows.length >= n, wanted);
  }

  /**
   * Lets the page catch up, pauses it, and checks that it has shown what the log holds from `from`
   * to its cursor: each record once, and each of the three partitions in order.
   * @param {string} from
   */
  async assertShowsAllFrom(from) {
    await this.status("Live");
    await eventually(async () => new Set((await this.rows()).map((row) => row[0])).size === 3);
    const written = (await this.server.records(from)).length;
    await eventually(async () => (await this.rows()).length >= written);
    await this.pause();

    const records = await this.server.records(from, await this.cursor());
    const expected = records.map(({ partition, offset, value, timestamp }) =>
      [partition, offset, value, new Date(timestamp).toJSON()].join(" "),
    );
    const byPartition = (/** @type {string[]} */ rows) =>
      rows.toSorted((a, b) => parseInt(a) - parseInt(b));
    const shown = await this.rows();
    assert.deepEqual(byPartition(shown), byPartition(expected));
    assert.match(await this.page.locator("caption").innerText(), RegExp(`^${shown.length} rec`));
    assert.equal(await this.page.locator("tbody tr").count(), Math.min(shown.length, 200));
  }
}
