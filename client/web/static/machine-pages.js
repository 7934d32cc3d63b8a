// The list of machines, and one machine with its slots.

import { get } from "./api.js";
import { h } from "./dom.js";
import { ago, counted, memory, moment, number, since } from "./format.js";
import {
  actionButton, badge, card, empty, facts, failure, filter, gauge, heading, link, shownOf, table,
} from "./parts.js";

const STOPPED = ["draining", "drained", "paused", "resting"];

const use = ({ used, total }, show) => gauge([used, total], show);
const stateBadge = (state) => (state === "lost" ? h("span.badge", { "data-state": state }, "lost contact") : badge(state));
const versionOf = (host, usual) => (host.version && host.version !== usual ? `Runs ${host.version}, and the central host ${usual}` : "");

function whyStopped({ state, reason, until, heard_at: heardAt }) {
  if (state === "lost") return `Last heard from ${ago(heardAt)}`;
  if (state === "paused") return until ? `Until ${moment(until)}` : "Until it is resumed";
  return until ? `Until ${moment(until)}: ${reason}` : reason;
}

export async function machines(route) {
  const answer = await get("machines", route.options);
  if (answer.problem) return [heading("Machines"), failure(answer)];
  const remarks = (each) => [whyStopped(each), each.desktop_problem, each.health, versionOf(each, answer.version)].filter(Boolean);
  const hasGpus = answer.machines.some((each) => each.gpus.total);
  const columns = [
    ["Machine", (each) => [link("machines", each.name), h("small", remarks(each).join(" · ") || each.system)], "name"],
    ["State", (each) => stateBadge(each.state)],
    ["Cores", (each) => use(each.cpus)],
    ["Memory", (each) => use(each.memory, memory), "wide"],
    ...(hasGpus ? [["GPUs", (each) => each.gpus.total > 0 && use(each.gpus), "wide"]] : []),
    ["Jobs", (each) => number(each.jobs), "number wide"],
    ["Load", (each) => number(each.load, 1), "number wide"],
    ["Version", (each) => each.version, "number wide"],
  ];
  const none = answer.total
    ? empty("No machine fits the filter")
    : empty("No machine has reported", "Jobs wait until a host that runs a startd joins.");
  return [
    heading("Machines", `${counted(answer.total, "machine")} in the pool`),
    card("All machines", filter(route, "Filter by name or state"),
      answer.found ? table(columns, answer.machines, (each) => each.name) : none,
      shownOf(answer.machines.length, answer.found, "Filter to find the others.")),
    answer.others.length > 0 && otherHosts(answer),
  ];
}

function otherHosts({ others, others_found: found, version }) {
  const contact = (host) => host.state !== "connected" && host.last_contact > 0 && `Last heard from ${ago(host.last_contact)}`;
  const remarks = (host) => [`${host.role} host`, contact(host), host.health !== "ok" && host.health, versionOf(host, version)];
  const columns = [
    ["Host", (host) => [host.name, h("small", remarks(host).filter(Boolean).join(" · "))], "name"],
    ["State", (host) => badge(host.state)],
    ["Version", (host) => host.version, "number wide"],
  ];
  return card("Hosts without slots", null, table(columns, others, (host) => host.name),
    shownOf(others.length, found, "Filter to find the others."));
}

export async function machine({ id }) {
  const answer = await get("machine", { name: id });
  if (answer.problem) return [heading(id), failure(answer)];
  const elsewhere = (slot) => `/?schedd=${encodeURIComponent(slot.schedd)}#/jobs/${encodeURIComponent(slot.job)}`;
  const job = (slot) => slot.job && (slot.schedd === answer.schedd ? link("jobs", slot.job) : h("a", { href: elsewhere(slot) }, slot.job));
  const columns = [
    ["Slot", (slot) => slot.name],
    ["State", (slot) => [`${slot.state}, ${slot.activity.toLowerCase()}`, h("small", `for ${since(slot.since)}`)]],
    ["Job", job],
    ["User", (slot) => slot.user, "wide"],
    ["Cores", (slot) => number(slot.cpus), "number"],
    ["Memory", (slot) => memory(slot.memory), "number wide"],
  ];
  const path = `machines/${encodeURIComponent(id)}`;
  const buttons = answer.may_drain && [
    actionButton("Drain", path, "drain", { isDanger: true, isPossible: !["lost", "draining", "drained"].includes(answer.state) }),
    actionButton("Resume", path, "resume", { isPossible: STOPPED.includes(answer.state) }),
  ];
  return [
    heading([id, stateBadge(answer.state)], answer.system, buttons),
    card("Use", null, facts([
      [answer.state === "lost" ? "Contact" : "Takes no jobs", whyStopped(answer)],
      ["Desktop", answer.desktop_problem],
      ["Health", answer.health],
      ["Version", answer.version],
      ["Cores", use(answer.cpus)],
      ["Memory", use(answer.memory, memory)],
      ["GPUs", answer.gpus.total && use(answer.gpus)],
      ["Load", number(answer.load, 2)],
    ])),
    card("Slots", null, table(columns, answer.slots, (slot) => slot.name), shownOf(answer.slots.length, answer.total, "")),
  ];
}
