// Sends requests to pyweb. A failed request returns {problem, remedy, status}, and never throws.

const TOKEN_KEY = "pyweb-token";
const GONE = { problem: "pyweb does not answer.", remedy: "This page keeps trying.", status: 0 };
const given = new URLSearchParams(location.search);

// Unlike the part after the #, this part of the address stays as the user moves between pages.
const chosenSchedd = given.get("schedd");

// A secret leaves the address bar, so that it is not shared with a link or a screenshot.
if (given.has("token") || given.has("login")) {
  const rest = chosenSchedd ? `?${queryString({ schedd: chosenSchedd })}` : "";
  history.replaceState(null, "", location.pathname + rest + location.hash);
}

export const get = (path, query = {}) => request("GET", `${path}?${queryString(query)}`);
export const getBlob = (path, query) => request("GET", `${path}?${queryString(query)}`, "blob");
export const post = (path) => request("POST", path);
export const forgetToken = () => localStorage.removeItem(TOKEN_KEY);

export function queryString(query) {
  return new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ""));
}

// This becomes the answer to the link that opened the page, if one did. A bad link leaves the stored token.
export const linkAnswer = (async () => {
  const [link, token] = [given.get("login"), given.get("token")];
  if (!link && !token) return {};
  const answer = await (link ? send("POST", "login", link) : send("GET", "session", token));
  if (answer.token || (token && answer.status !== 401)) localStorage.setItem(TOKEN_KEY, answer.token ?? token);
  return link || answer.status === 401 ? answer : {};
})();

async function request(method, path, kind) {
  await linkAnswer;
  const schedd = chosenSchedd ? `${path.includes("?") ? "&" : "?"}${queryString({ schedd: chosenSchedd })}` : "";
  return send(method, path + schedd, localStorage.getItem(TOKEN_KEY) ?? "", kind);
}

async function send(method, path, token, kind = "json") {
  try {
    const headers = { Authorization: `Bearer ${token.replace(/[^!-~]/g, "")}` };
    const response = await fetch(`/api/${path}`, { method, headers });
    const answer = await response[response.ok ? kind : "json"]();
    return response.ok ? answer : { ...answer, status: response.status };
  } catch {
    return GONE;
  }
}
