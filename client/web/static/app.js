// Shows the page that the address names, keeps it fresh, and handles keys and buttons.

import { act, closeDialog } from "./actions.js";
import { batches } from "./batch-list.js";
import { batch } from "./batch-page.js";
import { patchChildren } from "./dom.js";
import { clock } from "./format.js";
import { job } from "./job-page.js";
import { machine, machines } from "./machine-pages.js";
import { overview } from "./overview.js";
import { empty, withOptions } from "./parts.js";
import { daemons, report, shares } from "./pool-pages.js";
import "./session.js";

const REFRESH_MS = 2000;
const STALE_AFTER_MS = 3000;
const TYPING_PAUSE_MS = 200;
// For each first part of a path: its section, its page without an id, and its page with one.
const PAGES = new Map([
  ["", ["", overview]],
  ["batches", ["batches", batches, batch]],
  ["jobs", ["batches", batches, job]],
  ["dags", ["batches", batches, batch]],
  ["machines", ["machines", machines, machine]],
  ["shares", ["shares", shares]],
  ["daemons", ["daemons", daemons, report]],
]);

const main = document.querySelector("main");
const sections = [...document.querySelectorAll("nav a")];
const jump = document.querySelector("#jump");
const dialog = document.querySelector("dialog");
const stale = document.querySelector("#stale");
const places = new Map();
let shownPath = null;
let latestRefresh = 0;
let isActing = false;
let answeredAt = Date.now();
let refreshTimer, staleTimer, entry, arrival;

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
  staleTimer ??= setTimeout(showStale, STALE_AFTER_MS);
  try {
    const elements = (await route.page(route)).filter(Boolean);
    if (turn !== latestRefresh) return;
    if (route.path === shownPath) update(elements);
    else open(route, elements);
    if (arrival) arrive(arrival);
    arrival = null;
    // Once the pool has fallen silent, the notice stays until all of the page has its answers again.
    if (!(stale.textContent && main.querySelector("[data-unanswered]"))) showFresh();
    document.title = `${main.querySelector("h1")?.firstChild.textContent ?? "Not found"} · pybatchd`;
  } finally {
    if (turn === latestRefresh && !document.hidden) refreshTimer = setTimeout(refresh, REFRESH_MS);
  }
}

function showStale() {
  stale.textContent = `The pool has not answered since ${clock(answeredAt / 1000, true)}. What you see may be out of date.`;
}

function showFresh() {
  clearTimeout(staleTimer);
  [staleTimer, answeredAt, stale.textContent] = [null, Date.now(), ""];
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

// Back and Forward return to the place, and to the link, at which a page was left.
function followNavigation() {
  closeDialog();
  places.set(entry, { top: scrollY, href: document.activeElement.getAttribute("href") });
  if (!history.state) history.replaceState(`${performance.timeOrigin} ${performance.now()}`, "");
  entry = history.state;
  arrival = places.get(entry) ?? { isNew: true };
  refresh();
}

function arrive({ isNew, top, href }) {
  for (const input of main.querySelectorAll("input")) input.value = input.defaultValue;
  if (isNew) {
    // A turned page is read from its top, while the focus stays on the button that turned it.
    const paged = document.activeElement.closest(".pager")?.closest(".card");
    if (paged?.getBoundingClientRect().top < 0) paged.scrollIntoView();
    return;
  }
  scrollTo(0, top);
  [...main.querySelectorAll("a")].find((each) => each.getAttribute("href") === href)?.focus({ preventScroll: true });
}

main.addEventListener("click", async ({ target, detail }) => {
  // The second click of a double click would meet a page that the first one has changed.
  if (!target.dataset.action || target.ariaDisabled || detail > 1 || isActing) return;
  isActing = true;
  try {
    await act(target, refresh);
  } finally {
    isActing = false;
  }
});

main.addEventListener("input", ({ target }) => {
  history.replaceState(entry, "", withOptions(currentRoute(), { [target.name]: target.value, cursor: "", nodes: "" }));
  latestRefresh++;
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
  if (event.key === "Escape" && !dialog.open && event.target.matches("input")) main.focus({ preventScroll: true });
  if (event.ctrlKey || event.metaKey || event.altKey || dialog.open || event.target.matches("input, select")) return;
  const target = [...sections, jump.job].find((each) => each.ariaKeyShortcuts === event.key);
  if (!target) return;
  event.preventDefault();
  target.focus();
  target.click();
});

history.scrollRestoration = "manual";
addEventListener("hashchange", followNavigation);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
followNavigation();
