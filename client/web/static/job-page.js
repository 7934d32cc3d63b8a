// The page of one job.

import { get } from "./api.js";
import { h } from "./dom.js";
import { ago, counted, duration, memory, moment, number, sentence, terminalText } from "./format.js";
import { imagesCard } from "./images.js";
import {
  actionButton, badge, card, choices, commands, empty, facts, failure, heading, link, muted, note, preformatted,
  table, unlessFailed, withOptions,
} from "./parts.js";

export const jobBadge = (job) => badge(job.lost ? "disconnected" : job.state);

// `can` says which of hold, release, change, rerun and remove have anything to do. Rerun is left out if not.
export function jobActions(path, can, rerunLabel, query) {
  const isQueued = can.hold || can.release || can.remove;
  return [
    !!can.rerun && actionButton(rerunLabel, path, "rerun", { query }),
    !!isQueued && [
      actionButton("Hold", path, "hold", { isPossible: !!can.hold, asks: false, query }),
      actionButton("Release", path, "release", { isPossible: !!can.release, asks: false, query }),
      actionButton("Change", path, "change", { isPossible: !!(can.hold || can.release), query }),
      actionButton("Remove", path, "remove", { isDanger: true, query }),
    ],
  ];
}

export async function job(route) {
  const path = `jobs/${encodeURIComponent(route.id)}`;
  const { stream = "stdout", node } = route.options;
  const [answer, reason, output, images] = await Promise.all([
    get(path), get(`${path}/reason`), get(`${path}/output`, { stream, node }), get(`${path}/images`).then(imagesCard),
  ]);
  if (answer.problem) return [heading(`Job ${route.id}`), failure(answer)];
  const can = {
    hold: ["idle", "running", "suspended"].includes(answer.state), release: answer.state === "held",
    remove: answer.is_queued, rerun: answer.can_rerun && reason.cause !== "rerun",
  };
  return [
    heading([`Job ${answer.id}`, jobBadge(answer)], h("code", answer.command),
      answer.is_dag && h("a.button", { href: `#/dags/${answer.id}` }, "Graph"), jobActions(path, can, "Rerun")),
    h("section.card.reason", { "data-key": "reason", "data-state": answer.lost ? "disconnected" : answer.state, "aria-label": "Reason" },
      reason.problem ? [h("strong", answer.remark), muted(reason.problem)] : explanation(reason, answer)),
    h("div.pair", { "data-key": "timeline" },
      card("Timeline", null, timeline(answer.timeline)),
      card("Details", null, details(answer))),
    images,
    answer.slots.length > 0 && nodesCard(route, answer),
    card("Output", [answer.parallel_nodes > 0 && muted(`of node ${node ?? 0}`), choices(route, "stream", stream, { stdout: "stdout", stderr: "stderr" })],
      unlessFailed(output, ({ text, warning }) => [
        warning && h("p.note.warning", { "data-key": "warning" }, warning),
        text
          ? [preformatted(stream, stream, terminalText(text), true), output.note && note(output.note)]
          : empty("Nothing to show", output.note || "The job has written nothing here."),
      ])),
  ];
}

function explanation({ brief, details: lines, fixes, fixes_for_all: fixesForAll, clusters }, job) {
  return [
    h("strong", sentence(brief || job.state)),
    lines.map((line) => (line.startsWith(" ") ? h("code.line", terminalText(line)) : h("p", line))),
    commands("To fix this job:", fixes),
    commands(`To do the same for its batch (${clusters.includes(" ") ? "clusters" : "cluster"} ${clusters}):`, fixesForAll),
  ];
}

function nodesCard(route, job) {
  const nodes = job.slots.map((slot, node) => ({ node, slot: slot.split("@")[0], host: slot.split("@").at(-1) }));
  const remark = ({ node, host }) =>
    (host === job.lost?.host ? badge("disconnected") : node === job.failed_node && muted("ended the run"));
  return card("Nodes", null, h("div.capped", table([
    ["Node", ({ node }) => node],
    ["Machine", ({ node, host, slot }) => [link("machines", host), " ", remark({ node, host }), h("small", slot)], "name"],
    ["Output", ({ node }) => h("a", { href: withOptions(route, { node }), "aria-label": `Output of node ${node}` }, "Show"), "number"],
  ], nodes, ({ node }) => node)));
}

function timeline(moments) {
  return h("ol.timeline", moments.map(({ time, title, state, detail }, index) =>
    h("li", { "data-state": state },
      h("div", h("strong", title), h("small", detail)),
      h("time", moment(time), time > moments[index - 1]?.time && h("small", `after ${duration(time - moments[index - 1].time)}`)))));
}

function details(job) {
  const resources = [counted(job.cpus, "core"), memory(job.memory), job.gpus && counted(job.gpus, "GPU")];
  return facts([
    ["Owner", job.owner],
    ["Batch", job.dag ? link("dags", `${job.dag}.0`, job.batch) : link("batches", job.id.split(".")[0], job.batch)],
    ["DAG node", job.node],
    ["Rerun of", job.rerun_of && link("jobs", job.rerun_of)],
    ["Contact lost", job.lost && `with ${job.lost.host}, ${ago(job.lost.since)}. Its lease ends ${moment(job.lost.until)}.`],
    ["Parallel", job.parallel_nodes && counted(job.parallel_nodes, "node")],
    ["Machine", job.machine && link("machines", job.machine)],
    ["Priority", job.priority && number(job.priority)],
    ["Requests", resources.filter(Boolean).join(", ") + (job.parallel_nodes ? " for node 0" : "")],
    ["Peak memory", job.memory_used && memory(job.memory_used)],
    ["CPU time", job.starts && duration(job.cpu_s)],
    ["Starts", number(job.starts)],
    ["Folder", h("code", job.folder)],
  ]);
}
