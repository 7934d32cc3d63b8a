// The first page: the pool's use now and over time.

import { get } from "./api.js";
import { recentBatches } from "./batch-list.js";
import { chart, chartLegend } from "./chart.js";
import { h } from "./dom.js";
import { counted, memory, moment, number } from "./format.js";
import { card, choices, empty, failure, heading, meter, note, shownOf, table, unlessFailed } from "./parts.js";

const SPANS = { 300: "5 min", 3600: "1 h", 21600: "6 h", 86400: "24 h", 604800: "7 d", 2592000: "30 d" };
const USUAL_SPAN = "3600";
const DAY_S = 86400;
const USERS_KEPT_MS = 60000;
const CORES = [
  { field: "used", label: "in use", state: "running", isFilled: true },
  { field: "cpus", label: "in the pool", state: "idle" },
];
const WAITING = [
  { field: "idle", label: "idle", state: "idle", isFilled: true },
  { field: "held", label: "held", state: "held" },
];
const UNAVAILABLE = { lost: "out of contact", resting: "resting", draining: "draining", drained: "drained", paused: "paused", owner: "kept by the owner" };

let kept = null;

export async function overview(route) {
  const span = route.options.span ?? USUAL_SPAN;
  const [pool, usage, users, batches] = await Promise.all([get("pool"), get("usage", { span }), getUsers(span), recentBatches()]);
  if (pool.problem) return [heading("Overview"), failure(pool)];
  const plot = (title, series) => card(title, chartLegend(series), unlessFailed(usage, () => chart(title, usage, series)));
  const machines = Object.values(pool.machines).reduce((sum, count) => sum + count, 0);
  const subtitle = machines ? `${counted(machines, "machine")} in the pool` : "No machine has reported yet";
  const warning = warningOf(pool, machines);
  return [
    heading("Overview", subtitle, choices(route, "span", span, SPANS)),
    warning && h("p.alert", { "data-key": "warning" }, warning, " ", h("a", { href: "#/machines" }, "See the machines")),
    h("div.tiles", { "data-key": "tiles" },
      resourceTile("Cores", pool.cpus, number),
      resourceTile("Memory", pool.memory, memory),
      pool.gpus?.total > 0 && resourceTile("GPUs", pool.gpus, number),
      ["running", "idle", "held", ...(pool.jobs?.suspended ? ["suspended"] : [])].map((state) =>
        h("div.tile", { "data-key": state }, h("span.dotted", { "data-state": state }, `Jobs ${state}`),
          h("b", pool.jobs ? number(pool.jobs[state]) : "–")))),
    h("div.pair", { "data-key": "charts" }, plot("Cores", CORES), plot("Jobs waiting", WAITING)),
    batches,
    useByUser(users),
  ];
}

// Weeks of use change slowly, and take every schedd some work to add up.
async function getUsers(span) {
  if (Number(span) > DAY_S && kept?.span === span && Date.now() < kept.until) return kept.answer;
  const answer = await get("users", { span });
  kept = answer.problem || answer.silent.length ? null : { span, answer, until: Date.now() + USERS_KEPT_MS };
  return answer;
}

function warningOf(pool, machines) {
  const states = Object.keys(UNAVAILABLE).filter((state) => pool.machines[state]);
  const counts = states.map((state) => `${counted(pool.machines[state], "machine is", "machines are")} ${UNAVAILABLE[state]}`);
  const isClosed = machines > 0 && !pool.machines.busy && !pool.machines.idle;
  return [
    isClosed && "No core is available for jobs.",
    (isClosed || pool.machines.lost) && `${counts.join(", ")}.`,
    pool.lost_schedds.length > 0 && `The jobs of ${pool.lost_schedds.join(", ")} are not counted, for lack of contact.`,
  ].filter(Boolean).join(" ");
}

function resourceTile(title, amount, show) {
  return h("div.tile.resource", { "data-key": title }, h("span", `${title} in use`),
    amount ? [h("b", show(amount.used), h("small", ` of ${show(amount.total)}`)), meter(amount.used, amount.total)] : h("b", "–"));
}

function useByUser(answer) {
  const title = "Use by user";
  if (answer.problem) return card(title, null, failure(answer));
  const names = [...answer.charted, ...(answer.total > answer.charted.length ? ["all others"] : [])];
  const series = names.map((label, index) => ({ field: String(index), label, unit: "cores for ", state: `user-${index}` }));
  const columns = [
    ["User", (user) => user.name, "name"],
    ["Core-hours", (user) => number(user.hours, 2), "number"],
    ...(answer.users.some((user) => user.gpu_hours) ? [["GPU-hours", (user) => number(user.gpu_hours, 2), "number"]] : []),
  ];
  return card(title, chartLegend(series),
    answer.total
      ? [chart(title, answer, series), table(columns, answer.users, (user) => user.name)]
      : empty("No job has run in this time"),
    shownOf(answer.users.length, answer.total, "pyusage lists all."),
    answer.silent.length > 0 && note(`This leaves out ${answer.silent.join(", ")}, which did not answer.`),
    note(`Mean cores in use, in steps of ${answer.step / 3600} h since ${moment(answer.start)}.`));
}
