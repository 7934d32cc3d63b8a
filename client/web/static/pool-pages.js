// The pages about the pool. Each takes its route, queries pyweb, and returns the elements to show.

import { get } from "./api.js";
import { chart, chartLegend } from "./chart.js";
import { h } from "./dom.js";
import { ago, clock, counted, memory, moment, number, since } from "./format.js";
import { batchTable, jobTable } from "./job-pages.js";
import {
  badge, card, choices, empty, facts, failure, filter, gauge, heading, link, meter, muted, note, preformatted,
  shownOf, table, unlessFailed,
} from "./parts.js";

const SPANS = { 300: "5 min", 3600: "1 h", 21600: "6 h", 86400: "24 h" };
const CORES = [
  { field: "used", label: "in use", state: "running", isFilled: true },
  { field: "cpus", label: "in the pool", state: "idle" },
];
const WAITING = [
  { field: "idle", label: "idle", state: "idle", isFilled: true },
  { field: "held", label: "held", state: "held" },
];
const BATCHES_IN_OVERVIEW = 6;

export async function overview(route) {
  const [pool, usage, batches] = await Promise.all([get("pool"), get("usage", route.options), get("batches")]);
  if (pool.problem) return [heading("Overview"), failure(pool)];
  const plot = (title, series) => card(title, chartLegend(series), unlessFailed(usage, () => chart(usage, series)));
  const all = batches.total > BATCHES_IN_OVERVIEW && h("a", { href: "#/batches" }, `All ${number(batches.total)}`);
  const span = String(Math.round(usage.end - usage.start));
  return [
    heading("Overview", `${counted(pool.machines, "machine")} in the pool`, choices(route, "span", span, SPANS)),
    h("div.tiles", { "data-key": "tiles" },
      resourceTile("Cores", pool.cpus, number),
      resourceTile("Memory", pool.memory, memory),
      pool.gpus[1] > 0 && resourceTile("GPUs", pool.gpus, number),
      ["running", "idle", "held", ...(pool.jobs.suspended ? ["suspended"] : [])].map((state) =>
        h("div.tile", h("span.dotted", { "data-state": state }, `Jobs ${state}`), h("b", number(pool.jobs[state]))))),
    h("div.pair", { "data-key": "charts" }, plot("Cores", CORES), plot("Jobs waiting", WAITING)),
    card("Batches", all, unlessFailed(batches, () => batchTable(batches.batches.slice(0, BATCHES_IN_OVERVIEW)))),
  ];
}

function resourceTile(title, [used, whole], show) {
  return h("div.tile.resource",
    h("span", `${title} in use`), h("b", show(used), h("small", ` of ${show(whole)}`)), meter(used, whole));
}

export async function batches(route) {
  const [queue, past] = await Promise.all([get("batches", route.options), get("history")]);
  if (queue.problem) return [heading("Batches"), failure(queue)];
  const isFilteredOut = queue.total > 0 && !queue.found;
  return [
    heading("Batches", `${counted(queue.total, "batch", "batches")} in the queue`),
    card("In the queue", filter(route, "Filter by name or owner"),
      isFilteredOut ? empty("No batch fits the filter") : batchTable(queue.batches),
      !queue.is_whole && note("The queue has too many clusters to sum up. These batches are from its oldest."),
      shownOf(queue.batches.length, queue.found, "Filter to find the others.")),
    card("Recently finished", null,
      unlessFailed(past, ({ jobs }) => (jobs.length ? jobTable(jobs) : empty("No job has finished yet")))),
  ];
}

const restOf = (machine) =>
  machine.rest_reason && `${machine.rest_until ? `Until ${clock(machine.rest_until)}: ` : ""}${machine.rest_reason}`;

export async function machines(route) {
  const answer = await get("machines", route.options);
  if (answer.problem) return [heading("Machines"), failure(answer)];
  const hasGpus = answer.machines.some((each) => each.gpus[1]);
  const columns = [
    ["Machine", (each) => [link("machines", each.name), h("small", restOf(each) || each.desktop_problem || each.system)], "name"],
    ["State", (each) => badge(each.state)],
    ["Cores", (each) => gauge(each.cpus)],
    ["Memory", (each) => gauge(each.memory, memory), "wide"],
    ...(hasGpus ? [["GPUs", (each) => each.gpus[1] > 0 && gauge(each.gpus), "wide"]] : []),
    ["Jobs", (each) => number(each.jobs), "number wide"],
    ["Load", (each) => number(each.load, 1), "number wide"],
  ];
  const none = answer.total
    ? empty("No machine fits the filter")
    : empty("The pool has no machines", "Jobs wait until a host that runs a startd joins.");
  return [
    heading("Machines", `${counted(answer.total, "machine")} in the pool`),
    card("All machines", filter(route, "Filter by name or state"),
      answer.found ? table(columns, answer.machines, (each) => each.name) : none,
      shownOf(answer.machines.length, answer.found, "Filter to find the others.")),
  ];
}

export async function machine({ id }) {
  const answer = await get("machine", { name: id });
  if (answer.problem) return [heading(id), failure(answer)];
  const columns = [
    ["Slot", (slot) => slot.name],
    ["State", (slot) => [`${slot.state}, ${slot.activity.toLowerCase()}`, h("small", `for ${since(slot.since)}`)]],
    ["Job", (slot) => (slot.job && slot.schedd === answer.schedd ? link("jobs", slot.job) : slot.job)],
    ["User", (slot) => slot.user, "wide"],
    ["Cores", (slot) => number(slot.cpus), "number"],
    ["Memory", (slot) => memory(slot.memory), "number wide"],
  ];
  return [
    heading([id, badge(answer.state)], answer.system),
    card("Use", null, facts([
      ["Resting", restOf(answer)],
      ["Desktop", answer.desktop_problem],
      ["Cores", gauge(answer.cpus)],
      ["Memory", gauge(answer.memory, memory)],
      ["GPUs", answer.gpus[1] && gauge(answer.gpus)],
      ["Load", number(answer.load, 2)],
    ])),
    card("Slots", null, table(columns, answer.slots, (slot) => slot.name), shownOf(answer.slots.length, answer.total, "")),
  ];
}

export async function shares() {
  const answer = await get("shares");
  const top = heading("Fair share", "A lower priority gets more of the pool. Use raises it, and it falls again with time.");
  if (answer.problem) return [top, failure(answer)];
  const idle = ["Idle jobs", (each) => number(each.idle), "number wide"];
  const hours = ["Core-hours", (each) => number(each.hours, 1), "number wide"];
  const users = [
    ["User", (user) => user.name, "name"],
    ["Cores in use", (user) => gauge([user.in_use, answer.in_use])],
    idle,
    ["Priority", (user) => number(user.priority), "number"],
    ["Factor", (user) => number(user.factor, 1), "number wide"],
    hours,
  ];
  const groups = [
    ["Group", (group) => (group.name === "<none>" ? muted("In no group") : group.name), "name"],
    ["Use of quota", (group) => gauge([group.in_use, group.quota])],
    idle,
    ["Takes surplus", (group) => (group.takes_surplus ? "yes" : "no"), "number"],
    hours,
  ];
  const byName = (account) => account.name;
  return [
    top,
    card("Users", null, answer.warnings.map((warning) => note(warning)),
      answer.total ? table(users, answer.users, byName) : empty("Nobody has used the pool yet"),
      shownOf(answer.users.length, answer.total, "Active users come first.")),
    answer.groups.length > 0 && card("Groups", null, table(groups, answer.groups, byName)),
  ];
}

export async function daemons() {
  const answer = await get("daemons");
  const top = heading("Daemons", "The daemons of this host, which the master restarts when they fail");
  if (answer.problem) return [top, failure(answer)];
  const states = [
    ["Daemon", (daemon) => daemon.name, "name"],
    ["State", (daemon) => badge(daemon.activity)],
    ["Restarts", (daemon) => number(daemon.restarts), "number"],
  ];
  const reports = [
    ["Report", (report) => link("daemons", report.name, report.summary), "name"],
    ["Time", (report) => [ago(report.time), h("small", moment(report.time))], "number"],
  ];
  return [
    top,
    card("State", null, answer.daemons.length
      ? table(states, answer.daemons, (daemon) => daemon.name)
      : empty("No master runs on this host", "Start the pool with `pymaster start`.")),
    card("Crash reports", null, answer.reports.length
      ? table(reports, answer.reports, (report) => report.name)
      : empty("No daemon has crashed")),
  ];
}

export async function report({ id }) {
  const answer = await get("report", { name: id });
  return [
    heading("Crash report", id),
    card("Report", null, unlessFailed(answer, ({ text }) => preformatted("report", "The report", text))),
  ];
}
