// Shows the topic's records. All that it takes to resume is the cursor of the last message.

/**
 * @typedef {{ from: string, at: string }} Position
 * @typedef {{ partition: number, offset: number, time: number, value: number | null }} Entry
 * @typedef {{ cursor: string, record?: Entry } | { error: string }} Message
 * @typedef {"Connecting" | "Live" | "Reconnecting" | "Paused" | "Stopped"} Status
 */

const MAX_ROWS = 200;
const RECONNECT_DELAY_MS = 500;

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 */
function element(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`#${id} is missing`);
  return found;
}

const status = element("status", HTMLElement);
const toggle = element("toggle", HTMLButtonElement);
const cursor = element("cursor", HTMLElement);
const from = element("from", HTMLSelectElement);
const at = element("at", HTMLInputElement);
const error = element("error", HTMLElement);
const count = element("count", HTMLElement);
const rows = element("rows", HTMLTableSectionElement);

/** Where the rows on the page leave off. @type {Position} */
let position = { from: "latest", at: "" };
let received = 0;
/** Ends the current connection, or the wait for the next. Null while there is neither. */
let disconnect = /** @type {(() => void) | null} */ (null);

/** @param {Status} text */
function setStatus(text) {
  status.textContent = text;
  status.dataset.status = text;
  toggle.textContent = disconnect ? "Pause" : "Resume";
}

/** @param {"Paused" | "Stopped"} why */
function stop(why) {
  disconnect?.();
  disconnect = null;
  setStatus(why);
}

/**
 * Resumes, or starts afresh at `replay`. The rows are kept until the server accepts a replay, so a
 * mistyped one loses nothing.
 * @param {Position} [replay]
 * @param {Status} [waiting]
 */
function connect(replay, waiting = "Connecting") {
  disconnect?.();
  const query = new URLSearchParams(replay ?? position);
  const socket = new WebSocket(`ws://${location.host}/records?${query}`);
  let unanswered = replay;
  disconnect = () => {
    socket.onmessage = null;
    socket.onclose = null;
    socket.close();
  };
  error.hidden = true;
  setStatus(waiting);

  socket.onmessage = (event) => {
    const message = /** @type {Message} */ (JSON.parse(event.data));
    if ("error" in message) {
      error.textContent = message.error;
      error.hidden = false;
      stop("Stopped");
      return;
    }
    if (unanswered) clearRows();
    unanswered = undefined;
    position = { from: "cursor", at: message.cursor };
    cursor.textContent = message.cursor;
    if (message.record) addRow(message.record);
    else setStatus("Live");
  };
  socket.onclose = () => {
    const timer = setTimeout(() => connect(unanswered, "Reconnecting"), RECONNECT_DELAY_MS);
    disconnect = () => clearTimeout(timer);
    setStatus("Reconnecting");
  };
}

function clearRows() {
  rows.replaceChildren();
  received = 0;
  count.textContent = "No records yet";
}

/** @param {Entry} record */
function addRow({ partition, offset, value, time }) {
  const row = rows.insertRow(0);
  row.dataset.partition = String(partition);
  for (const cell of [partition, offset, value, new Date(time).toJSON()]) {
    row.insertCell().textContent = String(cell);
  }
  rows.rows[MAX_ROWS]?.remove();
  received += 1;
  const order = received > MAX_ROWS ? `showing the last ${MAX_ROWS}` : "latest first";
  count.textContent = `${received} received, ${order}`;
}

function suggestPosition() {
  /** @type {Record<string, string>} */
  const examples = { offset: "12", cursor: "0:12,1:9,2:10", time: new Date().toJSON() };
  at.disabled = from.value === "beginning";
  at.placeholder = examples[from.value] ?? "";
  at.value = "";
}

toggle.onclick = () => (disconnect ? stop("Paused") : connect());
from.onchange = suggestPosition;
element("replay", HTMLFormElement).onsubmit = (event) => {
  event.preventDefault();
  connect({ from: from.value, at: at.value.trim() });
};
suggestPosition();
connect();
