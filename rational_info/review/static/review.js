// Shows the server's state and sends it answers. Users' text only ever goes into textContent.

const element = (id) => document.getElementById(id);
const count = (value) => Math.round(value).toLocaleString("en-US");
const classes = [...element("class-names").options].map((option) => option.value);
let state = null;
let waiting = false;

function fill(texts) {
  for (const [id, text] of Object.entries(texts)) element(id).textContent = text ?? "";
}

function showSample(sample) {
  element("question").hidden = !sample;
  element("finished").hidden = Boolean(sample);
  if (!sample) return;
  const { image, text, problem } = sample.preview;
  const nothing = "The file has no image or text for this sample. Look it up by its id, or start again with --samples.";
  document.querySelector(".stage").scrollTop = 0;
  element("image").hidden = !image;
  if (image) Object.assign(element("image"), { src: image[0], className: image[1] ? "tiny" : "" });
  fill({
    id: sample.id, text, problem: problem ?? (image || text ? "" : nothing), chance: sample.chance, bits: sample.bits,
    label: sample.label, alternative: sample.alternative,
  });
}

function drawEstimates(estimates) {
  const points = estimates.length > 1 ? estimates : [estimates[0], { ...estimates[0], answers: 1 }];
  const top = Math.max(...points.map((point) => point.high));
  const bottom = Math.min(top - 1, ...points.map((point) => point.low));
  const last = points.at(-1).answers;
  const trace = (name) => points.map((point) => [point.answers / last, (top - point[name]) / (top - bottom)]);
  element("band").setAttribute("points", [...trace("high"), ...trace("low").reverse()].join(" "));
  element("line").setAttribute("points", trace("expected").join(" "));
  fill({ top: count(top), bottom: count(Math.max(bottom, 0)) });
}

function describe({ action, id, given, label }) {
  const outcomes = { keep: `kept as ${given}`, relabel: `relabelled from ${given} to ${label}`, wrong: "marked wrong", skip: "skipped" };
  return `Saved: sample ${id} ${outcomes[action]}.`;
}

function show() {
  const [first, now] = [state.estimates[0], state.estimates.at(-1)];
  showSample(state.sample);
  drawEstimates(state.estimates);
  element("undo").disabled = !state.latest;
  fill({
    expected: count(now.expected), interval: `${count(now.low)} to ${count(now.high)}`,
    "first-interval": `${count(first.low)} to ${count(first.high)}`, answered: count(now.answers),
    found: count(state.found), skipped: count(state.skipped), flagged: count(state.flagged),
    latest: state.latest ? describe(state.latest) : "Each answer is saved as you give it.", error: state.error,
  });
}

async function exchange(path, options) {
  if (waiting) return; // a key pressed now was meant for a sample that is not yet shown
  waiting = true;
  try {
    state = await (await fetch(path, options)).json();
    show();
  } catch {
    fill({ error: "Not saved: the review has stopped. Start it again and open its new address; earlier answers are safe." });
  } finally {
    waiting = false;
  }
}

function answer(action, label) {
  if (!state || (!state.sample && action !== "undo")) return;
  if (action === "relabel") label ??= state.sample.alternative;
  const body = JSON.stringify({ step: state.step, action, label });
  exchange("answer", { method: "POST", headers: { "Content-Type": "application/json" }, body });
}

function relabelAs(typed) {
  const folded = typed.trim().toLowerCase();
  const tests = [(name) => name === typed, (name) => name.toLowerCase() === folded, (name) => name.toLowerCase().includes(folded)];
  const isNumber = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/.test(folded);
  if (!classes.length && !isNumber) return fill({ error: `“${typed}” is not a number such as 1234.5.` });
  const matches = classes.length ? tests.map((test) => classes.filter(test)).find((names) => names.length) ?? [] : [folded];
  if (matches.length !== 1) return fill({ error: `${matches.length ? "More than one class" : "No class"} matches “${typed}”.` });
  element("other").value = "";
  element("other").blur();
  answer("relabel", matches[0]);
}

for (const button of document.querySelectorAll("button")) {
  button.addEventListener("click", () => {
    button.blur(); // or Space and Enter would repeat the answer
    answer(button.dataset.action, button.dataset.column && classes[button.dataset.column]);
  });
}

element("other").addEventListener("keydown", (event) => {
  event.stopPropagation();
  if (event.key === "Enter" && !event.isComposing) relabelAs(event.target.value);
  if (event.key === "Escape") event.target.blur();
});

document.addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const target = [...document.querySelectorAll("[data-key]")].find((node) => node.dataset.key === event.key.toLowerCase());
  if (!target) return;
  event.preventDefault();
  if (target === element("other")) target.focus();
  else target.click();
});

exchange("state");
