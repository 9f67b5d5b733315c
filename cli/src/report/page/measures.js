// Works out the figures of a moment, of a comparison or of a view, by leaf and by line.

const { lines, leaves } = page.heap;
const LEAVES = leaves.length / 2;
const lineByKey = new Map(lines.map((line, index) => [line.key, index]));

/**
 * @param {Float64Array} values By leaf.
 * @param {Measure} measure
 */
function applied(values, { sizes }) {
  for (let index = 0; index < sizes.length; index += 2) values[sizes[index]] = sizes[index + 1];
  return values;
}

/** @param {Float64Array} values By leaf. */
function sumsByLine(values) {
  const sums = new Float64Array(lines.length);
  for (let leaf = 0; leaf < LEAVES; leaf++) sums[leaves[2 * leaf + 1]] += values[leaf];
  return sums;
}

/**
 * @param {Measure[]} measures The one that is wanted, after those that it differs from.
 */
function figuresOf(measures) {
  const [blocks, errors] = [new Float64Array(lines.length), new Float64Array(lines.length)];
  const own = measures.at(-1)?.lines ?? [];
  for (let index = 0; index < own.length; index += 3) [blocks[own[index]], errors[own[index]]] = [own[index + 1], own[index + 2]];
  return { values: measures.reduce(applied, new Float64Array(LEAVES)), blocks, errors };
}

/**
 * By chance, a line's samples can add up to more than the exact total. It is then scaled down to that, as `top` does.
 * @param {Measure[]} measures
 */
function fittedFiguresOf(measures) {
  const [{ values, blocks, errors }, whole] = [figuresOf(measures), measures.at(-1)?.whole ?? Infinity];
  const scales = sumsByLine(values).map((sum, line) => (errors[line] && sum > whole ? whole / sum : 1));
  const scaled = (/** @type {number} */ figure, /** @type {number} */ line) => figure * scales[line];
  return { values: values.map((value, leaf) => scaled(value, leaves[2 * leaf + 1])), blocks: blocks.map(scaled), errors: errors.map(scaled) };
}

/** The live bytes of each line, at each moment. */
const liveByLine = moments.map((_, index) => sumsByLine(fittedFiguresOf(moments.slice(0, index + 1)).values));

function isComparison() {
  return state.view === "live" && state.from >= 0;
}

/** @param {number} index */
function whyTaken(index) {
  const reasons = { periodic: "", peak: "", limit: "at the limit", request: "on request", exit: "as the program exited" };
  return reasons[moments[index].kind] || (index === PEAK ? "at the peak" : "");
}

/** @returns {Figures} */
function currentFigures() {
  const view = views.find((view) => view.id === state.view);
  if (view) {
    const format = view.id === "allocated" || view.id === "external" ? bytes : count;
    const meaning = view.id === "temporaries" ? ". A temporary is freed or reallocated in its thread's very next call to the allocator" : "";
    return { ...fittedFiguresOf([view]), format, note: view.note + meaning };
  }
  const later = moments[state.at];
  if (!isComparison()) {
    const when = [`${duration(later.ms)} into the run`, whyTaken(state.at)].filter((part) => part && page.series);
    return { ...fittedFiguresOf(moments.slice(0, state.at + 1)), format: bytes, note: [`${bytes(later.whole)} live`, ...when].join(", ") };
  }
  const [before, after] = [state.from, state.at].map((index) => figuresOf(moments.slice(0, index + 1)));
  const [earlier, values] = [moments[state.from], after.values.map((value, leaf) => value - before.values[leaf])];
  return {
    values,
    blocks: after.blocks.map((blocks, line) => blocks - before.blocks[line]),
    errors: after.errors.map((error, line) => Math.max(error, before.errors[line])),
    format: bytes,
    note: `What ${state.side} from ${duration(earlier.ms)} to ${duration(later.ms)}, while the heap changed by ${signed(later.whole - earlier.whole, bytes)}`,
  };
}

/**
 * The state in which the flame graph shows what these lines allocated, if they have anything in it at any time.
 * @param {string[]} keys
 * @param {number} [ms] The time that is preferred.
 * @param {string} [viewId] The view that is preferred.
 * @returns {Partial<State> | undefined}
 */
function stateOfLines(keys, ms, viewId) {
  const known = keys.flatMap((key) => lineByKey.get(key) ?? []);
  const held = (/** @type {Float64Array} */ sums) => known.reduce((sum, line) => sum + sums[line], 0);
  const has = (/** @type {View} */ view) => view.lines.some((line, index) => index % 3 === 0 && known.includes(line));
  const at = [...(ms === undefined ? [] : [momentNear(ms)]), cheapest(liveByLine, (sums, index) => -held(sums) - Number(index === PEAK))].find((it) => held(liveByLine[it]) > 0);
  const view = views.find((view) => (viewId ? view.id === viewId : at === undefined) && has(view));
  const search = AT + known.map((line) => lines[line].key).join(AND);
  return view || at !== undefined ? { view: view?.id ?? "live", at: at ?? PEAK, from: -1, zoom: 0, frames: "library", search } : undefined;
}

/** A search that starts so finds what some lines allocated themselves, without what their callees did. */
const [AT, AND] = ["at ", " | "];
