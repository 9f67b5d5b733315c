// The page's data, and what the user has chosen to see. The choice is kept in the URL, so Back, reloading and links work.

/** @type {Page} */
const page = JSON.parse(byId("data").textContent ?? "");
const { moments, views } = page.heap;

/**
 * The position of the first item with the lowest cost.
 * @template T
 * @param {T[]} items
 * @param {(item: T, index: number) => number} cost
 */
function cheapest(items, cost) {
  const costs = items.map(cost);
  return costs.reduce((best, own, index) => (own < costs[best] ? index : best), 0);
}

/** @param {number} ms */
function momentNear(ms) {
  return cheapest(moments, (moment) => Math.abs(moment.ms - ms));
}

const PEAK = cheapest(moments, (moment) => -moment.whole - (moment.kind === "peak" ? 0.5 : 0));

/** @type {State} */
const START = { view: "live", at: PEAK, from: -1, side: "grew", frames: "library", zoom: 0, search: "", chart: "lines", owner: "" };

/** What the URL says. A value that this page does not have counts as not given. */
function stateInUrl() {
  const given = new URLSearchParams(location.hash.slice(1));
  const word = (/** @type {string} */ name, /** @type {string[]} */ words) => words.find((it) => it === given.get(name)) ?? words[0];
  const index = (/** @type {"at" | "from" | "zoom"} */ name, /** @type {number} */ limit) =>
    /^\d+$/.test(given.get(name) ?? "") && Number(given.get(name)) < limit ? Number(given.get(name)) : START[name];
  return {
    view: word("view", ["live", ...views.map((view) => view.id)]),
    at: index("at", moments.length),
    from: index("from", moments.length),
    side: word("side", ["grew", "shrank"]),
    frames: word("frames", ["library", "user", "runtime"]),
    zoom: index("zoom", Infinity),
    search: given.get("search") ?? "",
    chart: word("chart", page.series?.parts ? ["lines", "parts"] : ["lines"]),
    owner: given.get("owner") ?? "",
  };
}

/** @type {State} */
let state = stateInUrl();
/** Draws the page for `state`. */
let render = () => {};
/** The field that the last step of the history typed into, if it did. */
let typedField = "";

/** @param {Partial<State>} changes */
function urlOf(changes) {
  const all = /** @type {[keyof State, string | number][]} */ (Object.entries({ ...state, ...changes }));
  return `#${new URLSearchParams(all.filter(([name, value]) => value !== START[name]).map(([name, value]) => [name, String(value)]))}`;
}

/**
 * @param {Partial<State>} changes
 * @param {string} [field] A run of changes to one field, as in typing, is one step of the history.
 */
function go(changes, field = "") {
  const url = urlOf(changes);
  if (url === urlOf({})) return;
  history[field && field === typedField ? "replaceState" : "pushState"](null, "", url);
  [state, typedField] = [{ ...state, ...changes }, field];
  render();
}

addEventListener("hashchange", () => {
  [state, typedField] = [stateInUrl(), ""];
  render();
});

/**
 * A link to another state. Following it moves the keyboard's focus to the element with the id `target`.
 * @param {Node | string} text
 * @param {Partial<State>} changes
 * @param {string} target
 */
function link(text, changes, target) {
  const made = Object.assign(element("a", "", text), { href: urlOf(changes) });
  made.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
    byId(target).focus({ preventScroll: true });
    byId(target).closest("section")?.scrollIntoView({ block: "start" });
  });
  return made;
}
