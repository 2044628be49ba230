// Topics with their throughput.

import { chart, observe, plot } from "./chart.js";
import { inSync } from "./cluster.js";
import { badge, count, figures, h, link, show, table } from "./dom.js";
import { recordBrowser } from "./records.js";
import { get, live } from "./server.js";

/**
 * @typedef {{ name: string, internal: boolean, partitions: number, replicas: number,
 *   start: number | null, end: number | null, offline: number, under_replicated: number }} Listed
 * @typedef {{ partition: number, start_offset: number | null, end_offset: number | null,
 *   leader: number | null, replicas: number[], in_sync_replicas: number[] }} Partition
 * @typedef {{ partitions: Partition[], configs: Record<string, string>,
 *   inherited_configs?: Record<string, string> }} Described
 * @typedef {Listed & { points: ReturnType<typeof observe> }} Rated
 */

/** @param {Listed} topic */
function health({ offline, under_replicated }) {
  if (offline > 0) return badge(`${offline} offline`);
  return badge(under_replicated > 0 ? `${under_replicated} under-replicated` : "healthy");
}

/** @param {AbortSignal} signal */
export function topics(signal) {
  const [filter, internal] = [h("input", { type: "search" }), h("input", { type: "checkbox" })];
  /** @type {Rated[]} */
  let all = [];
  const listing = h("div");
  const list = () => {
    const wanted = filter.value.trim().toLowerCase();
    const shown = all.filter((it) => (internal.checked || !it.internal) && it.name.toLowerCase().includes(wanted));
    const whenEmpty = wanted ? "No topic matches." : "There are no topics that you may see.";
    show(
      listing,
      table(shown, whenEmpty, [
        ["Topic", (it) => link("topics", it.name)],
        ["State", health],
        ["Partitions", (it) => it.partitions, "number"],
        ["Replicas", (it) => it.replicas, "number"],
        ["Records", (it) => (it.end === null ? null : count(it.end - (it.start ?? 0))), "number"],
        ["Records/s", (it) => count(it.points.at(-1)?.rate), "number"],
        ["Throughput", (it) => plot(it.points)],
      ]),
    );
  };
  const render = async () => {
    /** @type {Listed[]} */
    const listed = await get("topics", {}, signal);
    all = listed.map((topic) => ({ ...topic, points: observe(topic.name, topic.end) }));
    list();
    return [listing];
  };
  const controls = h("div", { class: "controls" }, h("label", {}, "Filter", filter), h("label", {}, internal, "Internal topics"));
  controls.addEventListener("input", list);
  return [controls, live(signal, render)];
}

/** @param {Described} topic */
function details({ partitions, configs, inherited_configs }) {
  return [
    h("h2", {}, "Partitions"),
    table(partitions, "", [
      ["Partition", (it) => it.partition, "number"],
      ["Start", (it) => count(it.start_offset), "number"],
      ["End", (it) => count(it.end_offset), "number"],
      ["Leader", (it) => it.leader ?? badge("offline"), "number"],
      ["Replicas", (it) => it.replicas.join(", ")],
      ["In sync", inSync],
    ]),
    h("h2", {}, "Configs"),
    table(Object.entries({ ...inherited_configs, ...configs }), "None that you may read.", [
      ["Config", ([config]) => config],
      ["Value", ([, value]) => value],
      ["Set by", ([config]) => (config in configs ? "topic" : "default")],
    ]),
  ];
}

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export function topic(signal, name) {
  const [partition, browser, below] = [h("select"), h("div"), h("div")];
  const overview = async () => {
    /** @type {Described} */
    const described = await get("topic", { name }, signal);
    const { partitions } = described;
    /** @param {"start_offset" | "end_offset"} bound */
    const sum = (bound) => partitions.reduce((total, it) => total + (it[bound] ?? NaN), 0);
    const [start, end] = [sum("start_offset"), sum("end_offset")];
    const points = observe(name, Number.isNaN(end) ? null : end);
    show(partition, h("option", { value: "" }, "all"), ...partitions.map((it) => h("option", {}, it.partition)));
    // A topic that is missing or forbidden gets one error, and no controls.
    if (!browser.hasChildNodes()) browser.append(h("h2", {}, "Records"), ...recordBrowser(signal, name, partition));
    show(below, ...details(described));
    return [
      figures(
        ["Records", Number.isNaN(end) ? null : count(end - start)],
        ["Records/s", count(points.at(-1)?.rate)],
        ["Partitions", partitions.length],
        ["Replicas", partitions[0]?.replicas.length],
      ),
      chart(points),
    ];
  };
  return [live(signal, overview), browser, below];
}
