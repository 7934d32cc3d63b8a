// The bar that says who is logged in, and whose queue is shown. It is empty for a lone user with one queue.

import { forgetToken, get, linkAnswer, post, queryString } from "./api.js";
import { h, patchChildren } from "./dom.js";
import { sentence } from "./format.js";

const REFRESH_MS = 10000;

const bar = h("div", { id: "session" });
let problem = "";

async function refresh() {
  const { account, has_login: hasLogin, is_read_only: isReadOnly, schedds = [], schedd } = await get("session");
  const option = (name) => h("option", { value: name, selected: name === schedd }, name || "Choose one");
  patchChildren(bar, [
    problem && h("span.problem", { role: "alert" }, problem),
    schedds.length > 1 && h("label", "Queue ", h("select", (schedd ? schedds : ["", ...schedds]).map(option)), isReadOnly && " (read only)"),
    hasLogin && h("span", { "data-key": "account" }, "Logged in as ", h("b", account)),
    hasLogin && h("button", "Log out"),
  ].filter(Boolean));
}

bar.addEventListener("change", ({ target }) => {
  // A number means another job in another queue.
  const hash = /^#\/(batches|jobs|dags)/.test(location.hash) ? "#/batches" : location.hash;
  location.assign(`/?${queryString({ schedd: target.value })}${hash}`);
});

bar.addEventListener("click", async ({ target }) => {
  if (!target.matches("button")) return;
  const answer = await post("logout");
  if (answer.problem && answer.status !== 401) {
    problem = `You are still logged in. ${sentence(answer.problem)}`;
    return refresh();
  }
  forgetToken();
  location.reload();
});

document.querySelector("header").after(bar);
linkAnswer.then((answer) => {
  if (answer.problem) problem = answer.status === 401 ? "The token in this link is wrong." : sentence(answer.problem);
  refresh();
  setInterval(() => document.hidden || refresh(), REFRESH_MS);
});
