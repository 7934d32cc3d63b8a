// Lists of batches and DAGs, past and present.

import { get } from "./api.js";
import { h } from "./dom.js";
import { ago, duration, moment, number } from "./format.js";
import {
  badge, card, choices, empty, filter, heading, link, muted, pager, progress, table, total, unlessFailed,
} from "./parts.js";

const IN_OVERVIEW = 6;
const SHOWN = { "": "All", queued: "In the queue", ended: "Ended" };
const KINDS = { "": "Any kind", only: "DAGs" };

export function stateOf({ result, counts, manager, is_service: isService }) {
  if (result) return result;
  return ["running", "suspended", "idle", "held"].find((state) => counts[state]) ?? (manager || isService ? "running" : "removed");
}

export async function recentBatches() {
  const [queued, ended] = await Promise.all(["queued", "ended"].map((show) => get("batches", { show, limit: IN_OVERVIEW })));
  // A batch that ends between the two answers is in both.
  const latest = (batches) => [...new Map(batches.map((batch) => [batch.id, batch])).values()].slice(0, IN_OVERVIEW);
  return card("Batches", h("a", { href: "#/batches" }, "All batches"),
    unlessFailed(queued, ({ batches }) => batchTable(latest([...batches, ...(ended.batches ?? [])]))));
}

export async function batches(route) {
  const { search, owner, day, show = "", dags = "", cursor } = route.options;
  const [since, until] = day ? ["00:00", "24:00"].map((time) => Math.max(Date.parse(`${day}T${time}`) / 1000, 1)) : [];
  const answer = await get("batches", { search, owner, since, until, show, dags, cursor });
  const isNarrowed = search || owner || day || show || dags || cursor;
  return [
    heading("Batches", "Batches and DAGs, past and present"),
    h("section.card", { "data-key": "batches", "aria-label": "Batches" },
      h("header.filters",
        filter(route, "Filter by name"), filter(route, "Owner", "owner"),
        h("input", { type: "date", name: "day", "aria-label": "In the queue on this day", title: "In the queue on this day", value: day }),
        choices(route, "show", show, SHOWN, { cursor: "" }), choices(route, "dags", dags, KINDS, { cursor: "" })),
      unlessFailed(answer, ({ batches, next }) => [
        batches.length || !isNarrowed ? batchTable(batches) : empty(next ? "No batch fits so far" : "No batch fits the filter"),
        pager(route, "", ["Newest", cursor && { cursor: "" }], ["Older", next && { cursor: next }]),
      ])),
  ];
}

// A DAG's progress is counted in nodes, since it submits its jobs only as they become ready.
function outcomes({ manager, nodes, counts, result }) {
  if (!manager) return counts;
  const { done = 0, failed = 0, futile = 0, total: size = 0 } = nodes;
  const rest = size - done - failed - futile;
  if (result === "removed") return { done, removed: size - done };
  const running = Math.min(counts.running ?? 0, rest);
  return { done, failed, futile, running, waiting: rest - running };
}

function batchTable(batches) {
  if (!batches.length) return empty("The queue is empty", "Submit a job with `pysubmit`, and it shows here.");
  const count = (state) => (batch) => (batch.counts[state] ? number(batch.counts[state]) : muted("–"));
  const name = (batch) => [
    batch.manager ? link("dags", `${batch.manager}.0`, batch.name) : link("batches", batch.id, batch.name),
    batch.manager > 0 && h("span.tag", "DAG"),
    h("small", { title: moment(batch.submitted) }, `${batch.id} · ${batch.owner} · ${batch.ended ? moment(batch.submitted) : ago(batch.submitted)}`),
  ];
  const state = (batch) => [badge(stateOf(batch)), batch.ended && h("small", `after ${duration(batch.ended - batch.submitted)}`)];
  const succeeded = (batch) => {
    const counts = outcomes(batch);
    return h("div.gauge",
      h("span", number(counts.succeeded ?? counts.done ?? 0), muted(` / ${number(total(counts))}${batch.manager ? " nodes" : ""}`),
        ["failed", "removed"].map((each) => counts[each] > 0 && [" ", h("span.trouble", { "data-state": each }, `${number(counts[each])} ${each}`)])),
      progress(counts));
  };
  return table([
    ["Batch", name, "name"],
    ["State", state, "wide"],
    ["Succeeded", succeeded, "progress"],
    ["Running", count("running"), "number wide"],
    ["Idle", count("idle"), "number wide"],
    ["Held", count("held"), "number wide"],
  ], batches, (batch) => batch.id);
}
