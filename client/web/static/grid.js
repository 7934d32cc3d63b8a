// A batch at a glance: a cell for each job, or in a very large batch for each run of jobs, which can be opened.

import { get } from "./api.js";
import { h, svg } from "./dom.js";
import { number } from "./format.js";
import { cardWidth, pager, withOptions } from "./parts.js";

// These sizes are in pixels.
const PADDING = 16;
const PITCH = { least: 4, most: 22 };
const WANTED_HEIGHT = 240;
const FILL = 0.84;
// Opening a cell of several jobs shows at least this many.
const JOBS_IN_ZOOM = 1000;

// The grid on the page, and the cell that the pointer or the keyboard is on.
let shown = null;
let cursor = null;

export function grid(route, rows) {
  const { cells, legend } = rows;
  if (!cells) return null;
  const room = cardWidth() - 2 * PADDING;
  const pitch = Math.min(Math.max(Math.floor(Math.sqrt((room * WANTED_HEIGHT) / cells.length)), PITCH.least), PITCH.most);
  const columns = Math.max(Math.floor(room / pitch / 10) * 10, 10);
  const lines = Math.ceil(cells.length / columns);
  if (shown?.route.path !== route.path || shown.cells.length !== cells.length) cursor = null;
  shown = { ...rows, route, columns };
  // Each run of like cells in a line is one dashed stroke.
  const strokes = legend.map(() => "");
  for (let line = 0; line < lines; line++) {
    for (const run of cells.slice(line * columns, (line + 1) * columns).matchAll(/(.)\1*/g)) {
      strokes[run[1]] += `M${run.index},${line + FILL / 2}h${run[0].length - (1 - FILL) / 2}`;
    }
  }
  const { from, size } = route.options;
  return [
    h("div.padded", { "data-key": "grid" },
      svg("svg.cells", {
        viewBox: `0 0 ${columns} ${lines}`, tabindex: 0, role: "application",
        "aria-label": "The jobs as a grid. The arrow keys choose a cell, and Enter opens it.",
        style: `stroke-width: ${FILL}px; --dashes: ${FILL} ${1 - FILL}`,
      }, legend.map((state, code) => svg("path", { "data-state": state, d: strokes[code] })), svg("rect", frame())),
      h("small.cell-reading", { role: "status" }, reading())),
    pager(route, from || rows.next_part ? `Jobs ${rowAt(0).id} to ${rowAt(rows.size - 1).id}` : "",
      [size ? "Whole batch" : "First part", from && { from: "", size: "", page: "" }],
      ["Next part", rows.next_part && { from: rows.next_part, page: "" }]),
  ];
}

function rowAt(place) {
  const [first, cluster, proc, node] = shown.spans.findLast(([start]) => start <= place);
  return { id: `${cluster}.${proc + place - first}`, node };
}

function frame() {
  const size = cursor === null ? 0 : FILL;
  return { x: cursor % shown.columns, y: Math.floor(cursor / shown.columns), width: size, height: size };
}

function reading() {
  const step = shown.rows_in_cell;
  if (cursor === null) {
    return step > 1 ? `Each cell is ${number(step)} jobs, and shows the most urgent. Open one to see its jobs.` : "Each cell is one job.";
  }
  const state = shown.legend[shown.cells[cursor]];
  const { id, node } = rowAt(cursor * step);
  if (step === 1) return `Job ${id}${node && ` of node ${node}`}: ${state}`;
  return `Jobs ${id} to ${rowAt(Math.min((cursor + 1) * step, shown.size) - 1).id}: ${state === "succeeded" ? "all" : "some"} ${state}`;
}

function moveTo(cell) {
  cursor = cell !== null && cell >= 0 && cell < shown.cells.length ? cell : null;
  for (const [name, value] of Object.entries(frame())) document.querySelector(".cells rect").setAttribute(name, value);
  document.querySelector(".cell-reading").textContent = reading();
}

async function openCell() {
  if (cursor === null) return;
  const step = shown.rows_in_cell;
  if (step > 1) {
    const size = step * Math.ceil(JOBS_IN_ZOOM / step);
    location.hash = withOptions(shown.route, { from: rowAt(cursor * step - ((cursor * step) % size)).id, size, page: "" });
    return;
  }
  const row = rowAt(cursor).id;
  location.hash = `#/jobs/${(await get(`jobs/${row}/latest`)).id ?? row}`;
}

function point(event) {
  const { left, top, width } = event.target.closest(".cells").getBoundingClientRect();
  const [column, line] = [event.clientX - left, event.clientY - top].map((offset) => Math.floor((offset * shown.columns) / width));
  moveTo(line * shown.columns + Math.min(column, shown.columns - 1));
}

const onGrid = (type, handle) => addEventListener(type, (event) => event.target.closest?.(".cells") && handle(event));

onGrid("pointermove", point);
onGrid("click", (event) => {
  point(event);
  openCell();
});
onGrid("keydown", (event) => {
  const last = shown.cells.length - 1;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -shown.columns, ArrowDown: shown.columns, Home: -last, End: last }[event.key];
  if (event.key === "Enter") openCell();
  if (step === undefined || event.altKey) return;
  event.preventDefault();
  moveTo(Math.min(Math.max(cursor === null && event.key !== "End" ? 0 : cursor + step, 0), last));
});
