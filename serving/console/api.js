// Requests to the server. The key travels in a header and never in a cookie, so no other site's page can use it.
const KEY = "treadle key";
const storedKey = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));
const runUrl = (id, rest = "") => `v1/runs/${encodeURIComponent(id)}${rest}`;

class Refusal extends Error {
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

async function send(url, { method = "GET", body, key = storedKey() } = {}) {
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;
  const response = await fetch(url, { method, body, headers, cache: "no-store" }).catch(() => {
    throw new Refusal("The server does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 401) signOut();
  const { error } = await response.json().catch(() => ({}));
  throw new Refusal(error?.message ?? `The server answered with ${response.status}.`, response.status);
}

const get = async (url) => (await send(url)).json();

// `written` holds fields as JSON text that the user wrote, which is passed on as it is so that no number is rounded.
async function post(url, fields = {}, written = {}) {
  const entries = [...Object.entries(fields).map(([name, data]) => [name, JSON.stringify(data)]), ...Object.entries(written)];
  const body = `{${entries.flatMap(([name, text]) => (text ? `"${name}":${text}` : [])).join()}}`;
  return (await send(url, { method: "POST", body })).json();
}

function checkedJson(what, text) {
  try {
    JSON.parse(text);
  } catch (error) {
    throw new Refusal(`${what} is not JSON: ${error.message}`);
  }
  return text.trim();
}

async function download(url, name) {
  const href = URL.createObjectURL(new Blob([await (await send(url)).blob()], { type: "application/octet-stream" }));
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// An error's message stays until it is dismissed. That of a server that is away goes once it is back.
function report(error) {
  Object.assign($("alert"), { hidden: error.code === 401, isOutage: error instanceof Refusal && !error.code });
  $("alert").firstChild.textContent = error.message;
}

// A button that is disabled while its work is under way, and reports the work's error.
function action(selector, label, work) {
  const element = button(selector, async () => {
    element.disabled = $("alert").hidden = true;
    await work().catch(report);
    element.disabled = false;
  }, label);
  return element;
}
