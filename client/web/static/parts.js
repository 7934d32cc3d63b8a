// The pieces that pages are made of.

import { queryString } from "./api.js";
import { h } from "./dom.js";
import { number, sentence } from "./format.js";

const STATES = "succeeded done failed removed futile unknown running suspended held idle ready waiting".split(" ");

export const link = (kind, id, text = id) => h("a", { href: `#/${kind}/${encodeURIComponent(id)}` }, text);
export const badge = (state) => h("span.badge", { "data-state": state }, state);
export const muted = (...text) => h("span.muted", text);
export const note = (...text) => h("p.note", text);

// Returns the address of the current page with these options changed.
export const withOptions = (route, changes) => `#/${route.path}?${queryString({ ...route.options, ...changes })}`;

// Our own messages put commands in backquotes.
const withCode = (text) => text.split("`").map((piece, index) => (index % 2 ? h("code", piece) : piece));

export function heading(title, subtitle, ...tools) {
  return h("div.heading", { "data-key": "heading" },
    h("div", h("h1", title), subtitle && h("p.muted", subtitle)),
    h("div.buttons", tools));
}

export function card(title, tools, ...content) {
  return h("section.card", { "data-key": title, "aria-label": title }, h("header", h("h2", title), tools), content);
}

export function cardWidth() {
  const main = document.querySelector("main");
  return main.clientWidth - 2 * parseFloat(getComputedStyle(main).paddingLeft) - 2;
}

export const empty = (title, hint = "") => h("div.empty", h("strong", title), h("p", withCode(hint)));

export function failure({ problem, remedy, status }) {
  return h("div.empty.failure", { role: "alert", "data-unanswered": status === 0 || status === 503 },
    h("strong", sentence(problem)), h("p", withCode(remedy)));
}

export const unlessFailed = (answer, draw) => (answer.problem ? failure(answer) : draw(answer));

// A column is [heading, cell, classes]. On a phone, those of class "wide" are left out.
export function table(columns, rows, keyOf) {
  const cell = (tag, [, , classes = ""], content) => h(tag, { class: classes }, content);
  return h("div.scroller", h("table",
    h("thead", h("tr", columns.map((column) => cell("th", column, column[0])))),
    h("tbody", rows.map((row) =>
      h("tr", { "data-key": keyOf(row) }, columns.map((column) => cell("td", column, column[1](row))))))));
}

export function shownOf(shown, found, advice) {
  return found > shown && note(`Showing ${number(shown)} of ${number(found)}. ${advice}`);
}

const present = (counts) => STATES.filter((state) => counts[state] > 0);
export const total = (counts) => present(counts).reduce((sum, state) => sum + counts[state], 0);
export const spelled = (counts) => present(counts).map((state) => `${number(counts[state])} ${state}`).join(", ");

export function progress(counts) {
  const whole = total(counts);
  return h("span.bar", { role: "img", "aria-label": spelled(counts), title: spelled(counts) },
    present(counts).map((state) =>
      h("i", { "data-state": state, "data-key": state, style: `flex-grow: ${(1000 * counts[state]) / whole}` })));
}

export function legend(counts) {
  return h("ul.legend", present(counts).map((state) =>
    h("li", { "data-state": state }, h("b", number(counts[state])), ` ${state}`)));
}

export function meter(used, whole) {
  const percent = whole ? Math.min(100, (100 * used) / whole) : 0;
  return h("span.bar", { "aria-hidden": true },
    percent > 0 && h("i", { "data-state": "running", style: `width: ${percent}%` }));
}

export function gauge([used, whole], show = number) {
  return h("div.gauge", h("span", show(used), muted(` / ${show(whole)}`)), meter(used, whole));
}

export function choices(route, option, chosen, labels, alsoSet = {}) {
  return h("div.choices", Object.entries(labels).map(([value, label]) =>
    h("a", { "data-key": value, href: withOptions(route, { [option]: value, ...alsoSet }), "aria-current": value === chosen }, label)));
}

export function filter(route, label, name = "search") {
  return h("input", { type: "search", name, "data-key": name, placeholder: label, "aria-label": label, size: label.length, value: route.options[name] });
}

export function facts(pairs) {
  return h("dl.facts", pairs.filter(([, value]) => value).map(([name, value]) =>
    h("div", { "data-key": name }, h("dt", name), h("dd", value))));
}

export function preformatted(key, label, text, followsEnd = false) {
  return h("pre", { "data-key": key, tabindex: 0, "aria-label": label, "data-follows-end": followsEnd }, text);
}

// `actions.js` says what a click does. A button that does nothing stays focusable, so that the focus is not lost.
export function actionButton(label, path, action, { isPossible = true, isDanger = false, asks = true, query = {} } = {}) {
  return h(isDanger ? "button.danger" : "button", {
    "data-key": action, "data-action": action, "data-path": path, "data-query": queryString(query),
    "aria-haspopup": asks && "dialog", "aria-disabled": !isPossible,
  }, label);
}

// Each link is [label, changes of the options], and is disabled without changes.
export function pager(route, text, ...links) {
  return links.some(([, changes]) => changes) && h("div.buttons.pager", { "data-key": "pager" }, muted(text),
    links.map(([label, changes]) => h("a.button", {
      "data-key": label, href: changes && withOptions(route, changes), role: "link", tabindex: 0, "aria-disabled": !changes,
    }, label)));
}

export function numberedPager(route, option, { page, page_rows: rows, found }) {
  const last = Math.min((page + 1) * rows, found);
  return pager(route, `${number(page * rows + 1)} to ${number(last)} of ${number(found)}`,
    ["Previous page", page > 0 && { [option]: page - 1 || "" }], ["Next page", last < found && { [option]: page + 1 }]);
}

export const commands = (label, lines) =>
  lines.length > 0 && h("div.fixes", { "data-key": label }, h("small", label), lines.map((line) => h("code.line", line)));
