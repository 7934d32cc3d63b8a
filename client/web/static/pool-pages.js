// The pages of fair share and of the daemons. Each takes its route, queries pyweb, and returns the elements to show.

import { get } from "./api.js";
import { h } from "./dom.js";
import { ago, moment, number } from "./format.js";
import {
  badge, card, empty, failure, gauge, heading, link, muted, note, preformatted, shownOf, table, unlessFailed,
} from "./parts.js";

const exact = (value) => number(value, 2);

export async function shares() {
  const answer = await get("shares");
  const top = heading("Fair share", "A lower priority gets more of the pool. Use raises it, and it falls again with time.");
  if (answer.problem) return [top, failure(answer)];
  const idle = ["Idle jobs", (each) => number(each.idle), "number wide"];
  const hours = ["Core-hours", (each) => number(each.hours, 1), "number wide"];
  const users = [
    ["User", (user) => user.name, "name"],
    ["Cores in use", (user) => gauge([user.in_use, answer.cpus], exact)],
    idle,
    ["Priority", (user) => user.priority.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 }), "number"],
    ["Factor", (user) => exact(user.factor), "number wide"],
    hours,
  ];
  const groups = [
    ["Group", (group) => (group.name === "<none>" ? muted("In no group") : group.name), "name"],
    ["Use of quota", (group) => gauge([group.in_use, group.quota], exact)],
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
  const top = heading("Daemons", "The daemons of the host that serves this page. The master restarts them when they fail.");
  if (answer.problem) return [top, failure(answer)];
  const states = [
    ["Daemon", (daemon) => daemon.name, "name"],
    ["State", (daemon) => badge(daemon.activity)],
    ["Process", (daemon) => daemon.pid, "number wide"],
    ["Restarts", (daemon) => number(daemon.restarts), "number"],
  ];
  const reports = [
    ["Report", (report) => link("daemons", report.name, report.summary), "name"],
    ["Time", (report) => [ago(report.time), h("small", moment(report.time))], "number"],
  ];
  return [
    top,
    card("State", null, table(states, answer.daemons, (daemon) => daemon.name),
      answer.daemons[0].activity === "down" && note("No master runs, so no daemon is restarted. Run pymaster start.")),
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
