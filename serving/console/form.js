// The form that starts a run.
const chosenFiles = new Set();
const megabytes = (bytes) => (bytes < 1e5 ? `${Math.ceil(bytes / 1000)} kB` : `${(bytes / 1e6).toFixed(1)} MB`);

// The name of the input that a file becomes, which the task and a program can use.
function variableFor(file) {
  const stem = file.name.replace(/\.[^.]*$/, "").normalize("NFKC").toLowerCase();
  const words = stem.replace(/[^\p{L}\p{Nd}]+/gu, "_").replace(/^_|_$/g, "");
  const base = /^\p{L}/u.test(words) && !DATA.reserved.includes(words) ? words : `file_${words}`;
  const taken = [...chosenFiles].map(({ variable }) => variable.value);
  return [base, ...taken.map((_, n) => `${base}_${n + 2}`)].find((name) => !taken.includes(name));
}

// A field for one of the options of reading, from its JSON Schema. Gives the field, and a function for its value.
function readingField(name, schema) {
  const { type, enum: values } = schema.anyOf?.[0] ?? schema;
  const choices = type === "boolean" ? [true] : values;
  const input = choices
    ? make("select", make("option", { value: "" }, type === "boolean" ? "no" : "automatic"), choices.map((choice) => make("option", choice === true ? "yes" : choice)))
    : make("input", { placeholder: "automatic", ...(type === "integer" && { type: "number", min: 0 }) });
  const field = make("label.field", { title: schema.description }, name.replace("_", "-"), Object.assign(input, { name }));
  return [field, () => (input.value === "" ? undefined : choices ? choices[input.selectedIndex - 1] : type === "integer" ? +input.value : input.value)];
}

function addFile(file) {
  const variable = make("input.variable", { value: variableFor(file), required: true, ariaLabel: `The name of the input for ${file.name}` });
  const options = Object.entries(DATA.reading).map(([name, schema]) => [name, ...readingField(name, schema)]);
  const entry = { file, variable, reading: () => Object.fromEntries(options.map(([name, , read]) => [name, read()])) };
  const remove = button(".plain.push", () => chosenFiles.delete(entry) && row.remove(), "Remove");
  const row = make(
    "div.file",
    make("div.line", make("span", file.name), make("span.dim", `${megabytes(file.size)}, as the input`), variable, remove),
    make("details", make("summary", "How to read it"), make("div.pair", options.map(([, field]) => field))),
  );
  chosenFiles.add(entry);
  $("files").append(row);
}

const inBase64 = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Refusal(`${file.name} cannot be read. If it has changed, choose it again.`));
    reader.readAsDataURL(file.slice());
  });

async function uploads() {
  const [size, most] = [[...chosenFiles].reduce((sum, { file }) => sum + file.size, 0), (DATA.maxBody * 3) / 4];
  if (size > most) throw new Refusal(`The files have ${megabytes(size)}, and the server's max_body leaves room for ${megabytes(most)}.`);
  const found = new Map();
  for (const { file, variable, reading } of chosenFiles) {
    if (found.has(variable.value)) throw new Refusal(`Two files are both the input ${variable.value}.`);
    found.set(variable.value, { name: file.name, data: await inBase64(file), reading: reading() });
  }
  return Object.fromEntries(found);
}

async function start() {
  const given = (id) => $(id).value.trim() || undefined;
  const [kind, written] = [given("returns"), {}];
  const labels = $("labels").value.split("\n").map((label) => label.trim()).filter(Boolean);
  if (kind === "schema") written.returns = checkedJson("The schema", $("schema").value);
  if (given("program")) {
    const program = checkedJson("The program", $("program").value);
    written.program = program.startsWith("[") ? `{"instructions":${program}}` : program;
  }
  const returns = kind === "labels" ? labels : kind === "schema" ? undefined : kind;
  const fields = { task: given("task"), system: given("system"), id: given("id"), mode: given("mode"), evidence: $("quotes").checked };
  return post("v1/runs", { ...fields, returns, uploads: await uploads(), background: true }, written);
}

$("file").onchange = ({ target }) => {
  [...target.files].forEach(addFile);
  target.value = "";
};
$("returns").onchange = () => {
  for (const id of ["labels", "schema"]) $(id).parentElement.hidden = $("returns").value !== id;
};
$("task").onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && $("start").click();
$("new").onsubmit = async (event) => {
  event.preventDefault();
  Object.assign($("start"), { disabled: true, textContent: "Starting…" });
  $("problem").hidden = true;
  try {
    location.hash = runLink((await start()).id);
    $("id").value = "";
    turnTo(0);
  } catch (error) {
    Object.assign($("problem"), { hidden: false, textContent: error.message.replace(/^bad body: /, "") });
  }
  Object.assign($("start"), { disabled: false, textContent: "Start" });
};
