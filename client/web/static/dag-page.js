// A DAG as a graph of groups of like nodes, and the nodes of the chosen group.

import { get } from "./api.js";
import { h, svg } from "./dom.js";
import { ago, counted, number } from "./format.js";
import {
  actionButtons, badge, card, empty, failure, filter, heading, legend, link, muted, progress, shownOf,
  spelled, table, total, withOptions,
} from "./parts.js";

// These sizes are in pixels. The pitch is the distance from one box to the next.
const BOX = { width: 164, height: 62 };
const PITCH = { x: 184, y: 102 };
const ARROW_HEAD = 6;

export async function dag(route) {
  const path = `jobs/${encodeURIComponent(route.id)}`;
  const [manager, answer] = await Promise.all([get(path), get(`${path}/dag`, route.options)]);
  if (manager.problem) return [heading(`DAG ${route.id}`), failure(manager)];
  const top = heading([manager.batch, badge(manager.state)],
    [`${manager.owner} · submitted ${ago(manager.timeline[0].time)} · managed by job `, link("jobs", manager.id)],
    actionButtons(`batches/${manager.id.split(".")[0]}`, `the DAG ${manager.batch}`, { held: answer.counts?.held, [manager.state]: 1 }));
  if (answer.problem) return [top, failure(answer)];
  const chosen = answer.boxes[route.options.box];
  const columns = [
    ["Node", (node) => [node.name, h("small", node.file)], "name"],
    ["State", (node) => badge(node.state)],
    ["Job", (node) => node.job && link("jobs", node.job), "number"],
  ];
  return [
    top,
    card("Graph", legend(answer.counts),
      graph(route, answer)),
    card("Nodes", [chosen && muted("in ", h("b", chosen.label)), filter(route, "Filter by name")],
      answer.found ? table(columns, answer.nodes, (node) => node.name) : empty("No node fits the filter"),
      shownOf(answer.nodes.length, answer.found, "Failed, held and running nodes come first.")),
  ];
}

function graph(route, { boxes, arrows }) {
  if (!boxes.length) return empty("The DAG has no nodes");
  const places = [...boxes.map((box) => box.place), ...arrows.flatMap(([, , stops]) => stops)];
  const width = 2 * Math.max(...places.map(Math.abs)) * PITCH.x + BOX.width;
  const height = boxes.at(-1).row * PITCH.y + BOX.height;
  const x = (place) => width / 2 + place * PITCH.x;
  const drawBox = ({ label, row, place, counts }, index) => {
    const isChosen = String(index) === route.options.box;
    const state = leadingState(counts);
    const size = total(counts);
    return h("a.box", {
      href: withOptions(route, { box: isChosen ? "" : index }),
      title: `${label}: ${spelled(counts)}`,
      style: `left: ${x(place) - BOX.width / 2}px; top: ${row * PITCH.y}px; width: ${BOX.width}px; height: ${BOX.height}px`,
      "aria-current": isChosen,
      "data-state": state,
    }, h("strong", label), h("small", size > 1 ? summary(counts, size) : state), progress(counts));
  };
  return h("div.scroller.canvas", { "data-starts-centred": true },
    h("div.graph", { style: `width: ${width}px; height: ${height}px` },
      svg("svg", { width, height, "aria-hidden": true },
        arrows.map(([start, , stops]) => arrow(boxes[start].row, stops.map(x)))),
      boxes.map(drawBox)));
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
