// The key, the list of runs, and which page is shown: #/ starts a run, and #/runs/ID/STEP is a step of one.
const LISTED = 50;
let [watch, offset, listed] = [null, 0, ""];

function signOut() {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(KEY);
  [watch, listed] = [null, ""];
  for (const id of ["run", "runs"]) fill($(id));
  $("app").hidden = true;
  $("sign-in").hidden = false;
  $("key").focus();
  document.title = "Treadle";
}

function enter() {
  $("sign-in").hidden = true;
  $("app").hidden = false;
  $("forget").hidden = !DATA.hasKey;
  route();
  list();
}

function when(created) {
  const date = new Date(created);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], isToday ? { timeStyle: "short" } : { dateStyle: "medium" });
}

function markOpen() {
  for (const link of $("runs").children) link.ariaCurrent = watch && link.title === watch.id ? "page" : null;
}

async function list() {
  const from = offset;
  const { data } = await get(`v1/runs?limit=${LISTED + 1}&offset=${from}`).catch((error) => (report(error), {}));
  if (!data || from !== offset || $("app").hidden) return;
  if ($("alert").isOutage) $("alert").hidden = true;
  const open = data.find(({ id }) => id === watch?.id);
  if (open && watch.status && watch.status !== "running" && watch.status !== open.status) watch.read();
  $("newer").hidden = !offset;
  $("older").hidden = data.length <= LISTED;
  if (listed === (listed = JSON.stringify(data))) return;
  const entry = ({ id, title, status, created }) => {
    const state = make("div.line", make("span.tag", { state: status }, status), make("span.id.dim", id), make("span.dim", when(created)));
    return make("a", { href: runLink(id), title: id }, make("div.name", title), state);
  };
  fill($("runs"), data.length ? data.slice(0, LISTED).map(entry) : make("p.dim", "There are no runs yet."));
  markOpen();
}

function turnTo(start) {
  offset = start;
  list();
}

async function route() {
  if ($("app").hidden) return;
  const [, page, name, ...path] = location.hash.split("/");
  const id = page === "runs" && name ? decodeURIComponent(name) : null;
  const isOpen = id === watch?.id;
  $("app").classList.toggle("listing", page === "runs" && !id);
  [$("new").hidden, $("run").hidden] = [Boolean(id), !id];
  if (!isOpen) watch = id && new Watch(id);
  markOpen();
  if (!id) return void (document.title = "Treadle");
  const { viewer } = watch;
  if (!isOpen) await watch.read();
  if (viewer === watch?.viewer) viewer.go(decodeURIComponent(path.join("/")));
}

$("sign-in").onsubmit = async (event) => {
  event.preventDefault();
  const key = $("key").value.trim();
  try {
    await send("v1/runs?limit=1", { key });
  } catch (error) {
    const textContent = error.code === 401 ? "The server does not know this key." : error.message;
    return Object.assign($("key-problem"), { hidden: false, textContent });
  }
  ($("remember").checked ? localStorage : sessionStorage).setItem(KEY, key);
  [$("key").value, $("key-problem").hidden] = ["", true];
  enter();
};
$("forget").onclick = () => (signOut(), location.reload());
$("newer").onclick = () => turnTo(offset - LISTED);
$("older").onclick = () => turnTo(offset + LISTED);
$("alert").lastChild.onclick = () => ($("alert").hidden = true);
onhashchange = route;
DATA.hasKey && !storedKey() ? signOut() : enter();
(async () => {
  for (;;) {
    await sleep(2000);
    await visible();
    if (!$("app").hidden) await list();
  }
})();
