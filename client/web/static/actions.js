// What an action's button does. pyweb first describes what the action will touch, and a dialog asks about that.

import { get, post, queryString } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";

const TOAST_MS = 8000;

const dialog = document.querySelector("dialog");
const toast = document.querySelector("#toast");
let toastTimer;

export const closeDialog = () => dialog.close();

export async function act(button, onChange) {
  const { action, path, query } = button.dataset;
  const shown = Object.fromEntries(new URLSearchParams(query));
  const send = (values) => post(`${path}/${action}?${queryString({ ...shown, ...values })}`);
  if (!button.hasAttribute("aria-haspopup")) {
    announce(await send());
    // The button stays busy until the page shows its effect.
    return onChange();
  }
  const address = location.hash;
  const plan = await get(`${path}/plan`, { action });
  if (plan.problem) announce(plan);
  else if (address === location.hash) confirm(plan, button, (values) => send({ ...plan.query, ...values }), onChange);
}

const textOf = (answer) => (answer.problem ? sentence(`${answer.problem} ${answer.remedy}`) : answer.message);

function announce(answer) {
  toast.textContent = textOf(answer);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), TOAST_MS);
}

function field({ name, label, placeholder, options }) {
  return h("label", label, options
    ? h("select", { name }, options.map(([value, text]) => h("option", { value }, text)))
    : h("input", { name, placeholder, autocomplete: "off", autocapitalize: "off" }));
}

// The dialog stays open after a refusal, so that a value can be corrected.
function confirm({ question, detail, fields = [] }, button, send, onChange) {
  const problem = h("p.problem", { role: "alert" });
  const cancel = h("button", { type: "button", autofocus: !fields.length }, "Cancel");
  const submit = h(button.matches(".danger") ? "button.solid.danger" : "button.solid", button.textContent);
  const form = h("form",
    h("h2", { id: "question" }, question),
    h("div", { id: "detail" }, [detail].flat().map((line) => h("p", line))),
    fields.length > 0 && h("div.fields", fields.map(field)),
    problem, h("div.buttons", cancel, submit));
  cancel.onclick = closeDialog;
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = true;
    const answer = await send(Object.fromEntries(new FormData(form)));
    submit.ariaDisabled = null;
    if (answer.problem && form.isConnected && dialog.open) {
      problem.textContent = textOf(answer);
    } else {
      if (form.isConnected) closeDialog();
      announce(answer);
      onChange();
    }
  };
  dialog.replaceChildren(form);
  dialog.showModal();
}
