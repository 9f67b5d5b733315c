// Fills the page from its data, and connects the controls.

const field = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (byId(id));

/**
 * Returns a function that calls `make` only when its argument differs from the last one.
 * @template T
 * @param {(key: string) => T} make
 */
function remembering(make) {
  /** @type {[string, T] | undefined} */
  let last;
  return (/** @type {string} */ key) => (last = last?.[0] === key ? last : [key, make(key)])[1];
}

const [treeWith, showOwnersFor] = [remembering((frames) => new Tree(frames)), remembering(showOwners)];
const foundBy = remembering(() => search(state.search, shownFrames(state.frames)));
const chart = page.series?.ms.length ? new Chart(page.series) : null;
const flame = new Flame({ tree: treeWith(state.frames), focus: -1, totals: new Float64Array(1), found: null, figure: bytes });

/** @type {[name: string, changes: Partial<State>][]} */
const tabs = [[page.series ? "At peak" : "Live", { view: "live", at: PEAK, from: -1 }]];
if (page.series) tabs.push(["At end", { view: "live", at: moments.length - 1, from: -1 }]);
if (page.growth) tabs.push(["Growth", { view: "live", from: momentNear(page.growth[0]), at: momentNear(page.growth[1]), side: "grew" }]);
views.forEach((view) => tabs.push([view.name, { view: view.id }]));

/**
 * Makes a button for each choice. Returns a function that shows which are chosen.
 * @param {string} id
 * @param {[name: string, changes: Partial<State>][]} choices
 */
function switchOf(id, choices) {
  const buttons = choices.map(([name, changes]) => button("", name, () => go(changes)));
  byId(id).append(...buttons);
  return () => buttons.forEach((own, index) => (own.ariaPressed = String(urlOf(choices[index][1]) === urlOf({}))));
}

const switches = [
  switchOf("views", tabs),
  switchOf("sides", [["Grew", { side: "grew" }], ["Shrank", { side: "shrank" }]]),
  switchOf("charts", page.series?.parts ? [["By line", { chart: "lines" }], ["By part", { chart: "parts" }]] : []),
];

function showStacks() {
  const [figures, tree, found] = [currentFigures(), treeWith(state.frames), foundBy(`${state.frames} ${state.search}`)];
  const sign = isComparison() && state.side === "shrank" ? -1 : 1;
  const shown = figures.values.map((value) => Math.max(0, sign * value));
  const totals = tree.totals(shown);
  const focus = totals[state.zoom] > 0 ? state.zoom : 0;
  const [isUnder, isSearch] = [tree.leavesUnder(focus), state.search.trim() !== ""];
  const { table, total, text } = linesTable(figures, figures.values.map((value, leaf) => value * isUnder[leaf] * found.leaves[leaf]));
  const matches = isSearch ? { frames: found.frames, totals: tree.totals(shown.map((value, leaf) => value * found.leaves[leaf])) } : null;
  const estimated = tree.totals(shown.map((value, leaf) => value * figures.errors[leaves[2 * leaf + 1]]));
  flame.show({ tree, focus, totals, found: matches, figure: (node) => (estimated[node] ? "~" : "") + figures.format(totals[node]) });
  byId("lines").replaceChildren(table);

  const zoomed = focus ? `. Zoomed to ${tree.describe(focus)[0]}: ${flame.share(focus)}` : state.zoom ? ". The frame that was zoomed to has nothing here" : "";
  byId("status").replaceChildren(breakable(figures.note + (totals[0] ? zoomed : ". No tracked block is in this view")));
  byId("matched").textContent = isSearch ? `Matched ${text}, ${percent(total, totals[focus])}` : "";
  byId("reset").toggleAttribute("disabled", !state.zoom);
}

render = () => {
  const choices = { search: state.search, frames: state.frames, owner: state.owner, at: state.at, from: state.from };
  Object.entries(choices).forEach(([id, value]) => field(id).value === String(value) || (field(id).value = String(value)));
  switches.forEach((show) => show());
  byId("sides").hidden = !isComparison();
  chart?.show();
  showStacks();
  showOwnersFor(state.owner);
};

function fillPage() {
  const section = (/** @type {string} */ title, /** @type {Node} */ body) => element("section", "", element("h2", "", title), body);
  document.title = `${page.title} · heaptally`;
  byId("title").append(breakable(page.title));
  byId("subtitle").append(breakable(page.subtitle));
  byId("facts").append(...page.facts.map(([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value))));
  showVerdict();
  [byId("series").hidden, byId("owners").hidden] = [!chart, !scans.length];
  ["at", "from"].forEach((id) => byId(id).append(...moments.map((_, index) => new Option(momentName(index), String(index)))));
  byId("lacks").append(...page.lacks.map((lack) => element("p", "", `${capitalised(lack)}.`)));
  byId("details").append(
    ...(page.resident ? [section(page.resident.title, tableOf(page.resident))] : []),
    ...page.histograms.map((histogram) => section(histogram.title, binsOf(histogram))),
    ...page.tables.map((table) => section(table.title, tableOf(table))),
  );
  byId("notes").append(...page.notes.map((line) => element("p", "", ...withCode(line))));
}

fillPage();
render();
["search", "owner"].forEach((id) => byId(id).addEventListener("input", () => go({ [id]: field(id).value }, id)));
["at", "from"].forEach((id) => byId(id).addEventListener("change", () => go({ view: "live", [id]: Number(field(id).value) })));
byId("frames").addEventListener("change", () => go({ frames: field("frames").value, zoom: 0 }));
byId("reset").addEventListener("click", () => (go({ zoom: 0 }), byId("flame").focus()));
addEventListener("keydown", (event) => event.key === "Escape" && go({ zoom: 0 }));
addEventListener("resize", () => (chart?.show(), flame.draw()));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => flame.draw());
