// Shows the page that the address names, keeps it fresh, and handles keys and buttons.

import { post } from "./api.js";
import { dag } from "./dag-page.js";
import { patchChildren } from "./dom.js";
import { sentence } from "./format.js";
import { batch, job } from "./job-pages.js";
import { describeAction, empty, withOptions } from "./parts.js";
import { batches, daemons, machine, machines, overview, report, shares } from "./pool-pages.js";

const REFRESH_MS = 2000;
const TYPING_PAUSE_MS = 200;
const TOAST_MS = 6000;
// For each first part of a path: its section, its page without an id, and its page with one.
const PAGES = new Map([
  ["", ["", overview]],
  ["batches", ["batches", batches, batch]],
  ["jobs", ["batches", batches, job]],
  ["dags", ["batches", batches, dag]],
  ["machines", ["machines", machines, machine]],
  ["shares", ["shares", shares]],
  ["daemons", ["daemons", daemons, report]],
]);

const main = document.querySelector("main");
const sections = [...document.querySelectorAll("nav a")];
const jump = document.querySelector("#jump");
const dialog = document.querySelector("dialog");
const toast = document.querySelector("#toast");
let shownPath = null;
let latestRefresh = 0;
let refreshTimer, toastTimer;

function currentRoute() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [kind, id = ""] = path.split("/");
  const [section, list, one] = PAGES.get(kind) ?? [];
  const page = (id ? one : list) ?? (() => [empty("There is no such page")]);
  const options = Object.fromEntries(new URLSearchParams(query));
  // Unlike decodeURIComponent, this accepts a stray percent sign.
  return { path, section, page, options, id: new URLSearchParams(`id=${id}`).get("id") };
}

async function refresh() {
  clearTimeout(refreshTimer);
  const turn = ++latestRefresh;
  const route = currentRoute();
  sections.forEach((each) => (each.ariaCurrent = each.hash === `#/${route.section}` ? "page" : null));
  main.ariaBusy = route.path !== shownPath;
  try {
    const elements = (await route.page(route)).filter(Boolean);
    if (turn !== latestRefresh) return;
    if (route.path === shownPath) update(elements);
    else open(route, elements);
    document.title = `${main.querySelector("h1")?.firstChild.textContent ?? "Not found"} · pybatchd`;
  } finally {
    if (turn === latestRefresh && !document.hidden) refreshTimer = setTimeout(refresh, REFRESH_MS);
  }
}

function open(route, elements) {
  main.replaceChildren();
  update(elements);
  main.ariaBusy = false;
  scrollTo(0, 0);
  for (const each of main.querySelectorAll("[data-starts-centred]")) {
    each.scrollLeft = (each.scrollWidth - each.clientWidth) / 2;
  }
  if (shownPath !== null) main.focus({ preventScroll: true });
  shownPath = route.path;
}

// Output stays scrolled to its end, unless the reader has scrolled back.
function update(elements) {
  const outputs = () => [...main.querySelectorAll("[data-follows-end]")];
  const scrolledBack = outputs().filter((each) => each.scrollHeight - each.scrollTop - each.clientHeight > 4);
  patchChildren(main, elements);
  for (const each of outputs()) if (!scrolledBack.includes(each)) each.scrollTop = each.scrollHeight;
}

async function act({ action, path, subject, newest }) {
  if (action === "remove" && !(await confirmed(`Remove ${subject}?`))) return;
  const answer = await post(`${path}/${action}?newest=${newest}`);
  toast.textContent = answer.problem ? sentence(`${answer.problem} ${answer.remedy}`) : describeAction(action, answer);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), TOAST_MS);
  refresh();
}

function confirmed(question) {
  dialog.querySelector("h2").textContent = question;
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

dialog.addEventListener("click", ({ target }) => target.value && dialog.close(target.value));

main.addEventListener("click", ({ target }) => {
  if (target.dataset.action && !target.ariaDisabled) act({ ...target.dataset });
});

main.addEventListener("input", ({ target }) => {
  history.replaceState(null, "", withOptions(currentRoute(), { [target.name]: target.value }));
  clearTimeout(refreshTimer);
  refreshTimer = setTimeout(refresh, TYPING_PAUSE_MS);
});

jump.addEventListener("submit", (event) => {
  event.preventDefault();
  const id = jump.job.value.trim();
  location.hash = `#/${id.includes(".") ? "jobs" : "batches"}/${id}`;
  jump.reset();
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || dialog.open || event.target.matches("input")) return;
  const target = [...sections, jump.job].find((each) => each.ariaKeyShortcuts === event.key);
  if (!target) return;
  event.preventDefault();
  target.focus();
  target.click();
});

addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
