// The cards of a DAG's run: a graph of groups of like nodes, the causes of failure, and the nodes.

import { h, svg } from "./dom.js";
import { counted, number, sentence } from "./format.js";
import {
  badge, card, cardWidth, commands, empty, filter, legend, link, muted, note, numberedPager, progress, spelled, table,
  total, withOptions,
} from "./parts.js";

// These sizes are in pixels. The pitch is the distance from one box to the next.
const BOX = { width: 164, height: 62 };
const PITCH = { x: 184, y: 102 };
const ARROW_HEAD = 6;
const GRAPH_MARGIN = 16;

export function graphCard(route, dag) {
  const none = dag.is_queued
    ? empty("The DAG is starting")
    : empty("No nodes are stored for this run", "Its `.dagman.out` file says what happened.");
  return card("Graph", legend(dag.counts), dag.boxes.length ? graph(route, dag) : none);
}

export function failedNodesCard(dag) {
  const columns = [
    ["Nodes", (group) => [h("b", group.name), group.count > 1 && h("small", `and ${number(group.count - 1)} more alike`)], "short"],
    ["Cause", (group) => [sentence(group.cause), group.files.length > 0 && h("small", `See ${group.files.join(", ")}`)], "name cause"],
    ["Job", nodeLink, "number"],
  ];
  return dag.causes.length > 0 && card("Failed nodes", null, table(columns, dag.causes, (group) => group.name),
    !dag.is_queued && dag.isLatest && h("div.padded", commands("Fix the cause. Then, to run the nodes that are left:", dag.resume)));
}

export function nodesCard(route, dag) {
  const chosen = dag.boxes[route.options.box];
  const columns = [
    ["Node", (node) => [node.name, h("small", sentence(node.cause) || node.file)], "name"],
    ["State", (node) => badge(node.state)],
    ["Job", (node) => [nodeLink(node), node.jobs > 1 && h("small", `of ${number(node.jobs)}`)], "number"],
  ];
  return dag.boxes.length > 0 && card("Nodes", [chosen && muted("in ", h("b", chosen.label)), filter(route, "Filter by name")],
    dag.found ? table(columns, dag.nodes, (node) => node.name) : empty("No node fits the filter"),
    numberedPager(route, "nodes", dag));
}

function nodeLink({ job, sub_dag: subDag }) {
  if (subDag && (!job || job === `${subDag}.0`)) return link("dags", `${subDag}.0`, `DAG ${subDag}`);
  return job && link("jobs", job);
}

function graph(route, { boxes, arrows }) {
  const places = [...boxes.map((box) => box.place), ...arrows.flatMap(([, , stops]) => stops)];
  const width = 2 * Math.max(...places.map(Math.abs)) * PITCH.x + BOX.width;
  const height = boxes.at(-1).row * PITCH.y + BOX.height;
  const x = (place) => width / 2 + place * PITCH.x;
  const drawBox = ({ label, row, place, counts }, index) => {
    const isChosen = String(index) === route.options.box;
    const state = leadingState(counts);
    const size = total(counts);
    return h("a.box", {
      href: withOptions(route, { box: isChosen ? "" : index, nodes: "" }),
      title: `${label}: ${spelled(counts)}`,
      style: `left: ${x(place) - BOX.width / 2}px; top: ${row * PITCH.y}px; width: ${BOX.width}px; height: ${BOX.height}px`,
      "aria-current": isChosen,
      "data-state": state,
    }, h("strong", label), h("small", size > 1 ? summary(counts, size) : state), progress(counts));
  };
  const isTooWide = width + 2 * GRAPH_MARGIN > cardWidth();
  return [h("div.scroller.canvas", { "data-starts-centred": true },
    h("div.graph", { style: `width: ${width}px; height: ${height}px` },
      svg("svg", { width, height, "aria-hidden": true },
        arrows.map(([start, , stops]) => arrow(boxes[start].row, stops.map(x)))),
      boxes.map(drawBox))),
  isTooWide && note("← Scroll sideways for the rest of the graph →")];
}

function summary(counts, size) {
  const trouble = ["failed", "held"].find((state) => counts[state]);
  if (trouble) return `${number(counts[trouble])} of ${number(size)} ${trouble}`;
  return counts.done ? `${number(counts.done)} of ${number(size)} done` : counted(size, "node");
}

function leadingState(counts) {
  return "failed held running idle ready waiting futile removed done".split(" ").find((state) => counts[state]);
}

// An arrow curves between rows, and runs straight down its lane within a row.
function arrow(firstRow, xs) {
  const gap = PITCH.y - BOX.height - ARROW_HEAD;
  const bottomOf = (step) => (firstRow + step) * PITCH.y + BOX.height;
  const legs = xs.slice(1).map((x, step) => {
    const y = bottomOf(step);
    return `V${y}C${xs[step]},${y + gap * 0.7} ${x},${y + gap * 0.3} ${x},${y + gap}`;
  });
  const tip = bottomOf(xs.length - 2) + gap;
  return [
    svg("path.shaft", { d: `M${xs[0]},${bottomOf(0)}${legs.join("")}` }),
    svg("path.head", { d: `M${xs.at(-1) - 4},${tip}h8l-4,${ARROW_HEAD}z` }),
  ];
}
