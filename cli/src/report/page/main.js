// Fills the page from its data, and connects the controls.

/** @type {Page} */
const page = JSON.parse(byId("data").textContent ?? "");
const searchBox = /** @type {HTMLInputElement} */ (byId("search"));
const frameChoice = /** @type {HTMLSelectElement} */ (byId("frames"));
let currentView = page.views[0];

function currentTree() {
  const kinds = ["label", "user", "library", "runtime"];
  return new Tree(page.tree, currentView.sizes, (frame) => kinds.indexOf(frame[3]) <= kinds.indexOf(frameChoice.value));
}

const flame = new Flame(new Tree({ frames: [], nodes: [] }, [], () => true));

/** @param {View} view */
function showView(view) {
  currentView = view;
  [...byId("views").children].forEach((tab, index) => (tab.ariaPressed = String(page.views[index] === view)));
  flame.show(currentTree(), view.note);
  byId("lines").replaceChildren(view.lines ? tableOf(view.lines, ([name, place]) => findInFlame(place || name)) : "");
}

/** @param {string} text */
function findInFlame(text) {
  searchBox.value = text;
  flame.search(text);
  byId("stacks").scrollIntoView({ block: "start" });
}

/** @param {Suspect} suspect */
function suspectOf({ rate, about, name, place, holding, callee, holder, parts, stack }) {
  const lines = (/** @type {string[]} */ texts) => texts.map((text) => element("p", "stack", text));
  const pace = [element("p", "rate", `${about ? "~" : "+"}${bytes(rate)}/s`), element("p", "quiet", `${bytes(rate * 3600)} an hour`)];
  const what = [
    element("p", "", element("b", "", name), " ", element("code", "", button("link", place, () => findInFlame(place)))),
    element("p", "", `Holds ${holding.replace("  ", ": ")}`),
    ...(callee ? [element("p", "", "Allocated by C code, in ", element("code", "", callee))] : []),
    ...(holder ? [element("p", "", "Held by ", element("code", "", holder))] : []),
    ...lines(parts),
    element("details", "", element("summary", "", "Stack"), ...lines(stack)),
  ];
  return element("div", "suspect", element("div", "", ...pace), element("div", "", ...what));
}

/**
 * A line of the verdict. Advice is indented, and has code between backticks.
 * @param {string} line
 */
function noteOf(line) {
  const pieces = line.trim().split("`").map((piece, index) => (index % 2 ? element("code", "", piece) : piece));
  return element("p", line.startsWith(" ") ? "quiet advice" : "", ...pieces);
}

function drawCharts() {
  if (page.series?.ms.length) {
    byId("series").hidden = false;
    drawSeries(page.series);
  }
  flame.draw();
}

function fillPage() {
  const section = (/** @type {string} */ title, /** @type {Node} */ body) => element("section", "", element("h2", "", title), body);
  const { state, text, notes = [], suspects } = page.verdict;
  document.title = `${page.title} · heaptally`;
  byId("title").textContent = page.title;
  byId("subtitle").textContent = page.subtitle;
  byId("facts").append(...page.facts.map(([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value))));
  byId("verdict").className = state;
  byId("verdict").append(element("h2", "", text), ...notes.map(noteOf), ...suspects.map(suspectOf));
  if (page.resident) byId("stacks").before(section(page.resident.title, tableOf(page.resident)));
  byId("views").append(...page.views.map((view) => button("", view.name, () => showView(view))));
  byId("details").append(
    ...page.histograms.map((histogram) => section(histogram.title, binsOf(histogram))),
    ...page.tables.map((table) => section(table.title, tableOf(table))),
  );
  for (const [title, { sections, notes }] of page.scans ?? []) {
    const whole = Math.max(...sections.map((row) => row.bytes));
    const rows = [...sections.map((row) => retainedOf(row, whole, 4)), ...notes.map((note) => element("p", "quiet more", `Note: ${note}.`))];
    byId("scans").append(section(title, element("div", "", ...rows)));
  }
  byId("notes").append(...page.notes.map((line) => element("p", "", line)));
}

fillPage();
showView(currentView);
drawCharts();
searchBox.addEventListener("input", () => flame.search(searchBox.value));
frameChoice.addEventListener("change", () => showView(currentView));
byId("reset").addEventListener("click", () => flame.zoom(0));
addEventListener("keydown", (event) => event.key === "Escape" && flame.zoom(0));
addEventListener("resize", drawCharts);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCharts);
