// Sends requests to pyweb. A failed request returns {problem, remedy, status}, and never throws.

const TOKEN_KEY = "pyweb-token";
const givenToken = new URLSearchParams(location.search).get("token");
const GONE = { problem: "pyweb does not answer.", remedy: "Start it again. This page keeps trying.", status: 0 };

// The token leaves the address bar, so that it is not shared with a link or a screenshot.
if (givenToken) history.replaceState(null, "", location.pathname + location.hash);

export const get = (path, query = {}) => request("GET", `${path}?${queryString(query)}`);
export const post = (path) => request("POST", path);

export function queryString(query) {
  return new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ""));
}

let untriedToken = givenToken;

async function request(method, path) {
  const token = untriedToken ?? localStorage.getItem(TOKEN_KEY) ?? "";
  try {
    const headers = { Authorization: `Bearer ${token.replace(/[^!-~]/g, "")}` };
    const response = await fetch(`/api/${path}`, { method, headers });
    // A link with a wrong token must not displace the right one.
    if (token === untriedToken && response.status !== 401) {
      localStorage.setItem(TOKEN_KEY, token);
      untriedToken = null;
    }
    const answer = await response.json();
    return response.ok ? answer : { ...answer, status: response.status };
  } catch {
    return GONE;
  }
}
