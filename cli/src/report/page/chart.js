// Memory over time, with the largest lines or the parts of resident memory stacked. Clicking picks a moment, and dragging two.

/**
 * @typedef {[ms: number, size: number][]} Curve
 * @typedef {{ name: string, style: string, curve: Curve, search?: string }} Band
 */

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {string} [text]
 */
function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, String(value)));
  made.append(text);
  return made;
}

/**
 * Round values from zero to `top`, at most about `most` of them.
 * @param {number} top
 * @param {number} most
 * @param {number[]} steps The round distances, rising.
 */
function ticks(top, most, steps) {
  const step = steps.find((step) => top / step <= most) ?? top / most;
  return Array.from({ length: Math.floor(top / step) + 1 }, (_, index) => index * step);
}

const BYTE_STEPS = Array.from({ length: 62 }, (_, power) => 2 ** power);
const TIME_STEPS = [1, 2, 5, 10, 20, 50, 100, 200, 500].concat(
  [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 172800, 604800].map((s) => s * 1000),
);
const [CHART_HEIGHT, CHART_TOP, CHART_LEFT, CHART_RIGHT, CHART_BOTTOM] = [240, 18, 72, 18, 28];
const MOST_BANDS = 7;

/** @param {number} index */
function momentName(index) {
  return [duration(moments[index].ms), bytes(moments[index].whole), whyTaken(index)].filter(Boolean).join(", ");
}

class Chart {
  /** @param {Series} series */
  constructor(series) {
    this.series = series;
    this.box = byId("chart");
    this.end = Math.max(1, series.ms.at(-1) ?? 0, moments.at(-1)?.ms ?? 0);
    this.width = 1;
    this.top = 1;
    /** @type {Band[]} */
    this.keys = [];
    /** What the chart was last drawn for. */
    this.drawn = "";
    /** @type {{ x: number, moment: number } | null} Where a drag began. */
    this.pressed = null;
    this.selection = shape("g", {});
    this.box.setAttribute("aria-valuemax", String(moments.length - 1));

    this.box.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      this.pressed = { x: event.clientX, moment: this.momentAt(event) };
      this.box.setPointerCapture(event.pointerId);
    });
    this.box.addEventListener("pointermove", (event) => {
      if (this.pressed) this.select(this.dragged(event));
      showTip(event, this.tip(event));
    });
    this.box.addEventListener("pointerup", (event) => this.pressed && go({ view: "live", ...this.dragged(event) }));
    this.box.addEventListener("lostpointercapture", () => {
      this.pressed = null;
      this.show();
    });
    this.box.addEventListener("pointerleave", (event) => showTip(event, []));
    this.box.addEventListener("keydown", (event) => this.press(event));
  }

  /** @param {number} ms */
  x(ms) {
    return CHART_LEFT + (ms / this.end) * (this.width - CHART_LEFT - CHART_RIGHT);
  }

  /** @param {number} size */
  y(size) {
    return CHART_TOP + (CHART_HEIGHT - CHART_TOP - CHART_BOTTOM) * (1 - size / this.top);
  }

  /**
   * The moment that the pointer means. Among several within a few pixels, as at a narrow spike, the pointer's height decides.
   * Otherwise it is one of the two on either side, and within a spike the one that saw it.
   * @param {MouseEvent} event
   */
  momentAt(event) {
    const { left, top } = this.box.getBoundingClientRect();
    const offset = (/** @type {number} */ ms) => this.x(ms) + left - event.clientX;
    const live = this.y(this.series.live[cheapest(this.series.ms, (ms) => Math.abs(offset(ms)))]);
    const next = moments.filter(({ ms }) => offset(ms) < 0).length;
    return cheapest(moments, ({ ms, whole }, index) => {
      const across = Math.abs(offset(ms));
      if (across < 8) return Math.hypot(across, this.y(whole) + top - event.clientY);
      return index === next || index === next - 1 ? CHART_HEIGHT + 8 + across + 4 * Math.abs(this.y(whole) - live) : Infinity;
    });
  }

  /** @param {MouseEvent} event */
  dragged(event) {
    const { x, moment } = this.pressed ?? { x: 0, moment: 0 };
    const other = Math.abs(event.clientX - x) < 5 ? moment : this.momentAt(event);
    return { at: Math.max(moment, other), from: other === moment ? -1 : Math.min(moment, other) };
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    /** @type {Record<string, number>} */
    const steps = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -5, PageUp: 5, Home: -Infinity, End: Infinity };
    if (event.key === "Escape") go({ from: -1 });
    if (!(event.key in steps) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const moved = (/** @type {number} */ index) => Math.max(0, Math.min(moments.length - 1, index + steps[event.key]));
    // With Shift the selection widens, at its earlier end by going left and at its later end by going right.
    const earlier = isComparison() ? state.from : state.at;
    const [from, at] = !event.shiftKey ? [-1, moved(state.at)] : steps[event.key] < 0 ? [moved(earlier), state.at] : [earlier, moved(state.at)];
    go({ view: "live", at, from: from === at ? -1 : from }, event.shiftKey ? "from" : "at");
  }

  /** @param {MouseEvent} event */
  tip(event) {
    const at = event.clientX - this.box.getBoundingClientRect().left;
    const sizeOf = (/** @type {Curve} */ curve) => curve[cheapest(curve, ([ms]) => Math.abs(this.x(ms) - at))][1];
    const rows = this.keys.map(({ name, style, curve }) => ({ name, style, size: sizeOf(curve) })).filter((row) => row.size > 0);
    const ms = Math.max(0, Math.min(1, (at - this.x(0)) / (this.x(this.end) - this.x(0)))) * this.end;
    return [
      element("b", "", duration(ms)),
      ...rows.map(({ name, style, size }) => element("p", `key ${style}`, breakable(`${name}: ${bytes(size)}`))),
      element("p", "quiet", `Nearest snapshot: ${momentName(this.momentAt(event))}`),
    ];
  }

  /** @param {(number | null)[]} sizes */
  curve(sizes) {
    return /** @type {Curve} */ (sizes.map((size, index) => [this.series.ms[index], size]).filter(([, size]) => size !== null));
  }

  /** @returns {Band[]} */
  bands() {
    if (state.chart === "parts") {
      return (this.series.parts ?? []).map(([name, sizes], index) => ({ name, style: `band-${index}`, curve: this.curve(sizes) }));
    }
    const most = lines.map((_, line) => Math.max(...liveByLine.map((sums) => sums[line])));
    const largest = lines.map((_, line) => line).filter((line) => most[line] > moments[PEAK].whole / 500).sort((a, b) => most[b] - most[a]).slice(0, MOST_BANDS);
    // Steady lines go at the bottom, where they do not ride on the others' spikes.
    const usual = (/** @type {number} */ line) => liveByLine.reduce((sum, sums) => sum + sums[line], 0) / most[line];
    return largest.sort((a, b) => usual(b) - usual(a)).map((line, index) => ({
      name: `${lines[line].name} ${lines[line].place.split(/[/\\]/).at(-1)}`.trim(),
      style: `band-${index}`,
      curve: moments.map(({ ms }, at) => [ms, liveByLine[at][line]]),
      search: lines[line].key,
    }));
  }

  /** @returns {Band[]} */
  curves() {
    // A snapshot may have seen a spike that fell between two points.
    const live = this.curve(this.series.live).concat(moments.map(({ ms, whole }) => [ms, whole])).sort((a, b) => a[0] - b[0]);
    const all = [
      { name: "Live", style: "live", curve: live },
      { name: "Committed by the allocator", style: "committed", curve: state.chart === "parts" ? [] : this.curve(this.series.committed) },
      { name: "Resident", style: "resident", curve: this.curve(this.series.resident) },
    ];
    return all.filter(({ curve }) => curve.length > 0);
  }

  show() {
    const wanted = `${state.chart} ${this.box.clientWidth}`;
    if (wanted !== this.drawn) this.draw();
    this.drawn = wanted;
    this.select(state.view === "live" ? state : null);
    this.box.setAttribute("aria-valuenow", String(state.at));
    this.box.setAttribute("aria-valuetext", (isComparison() ? `from ${duration(moments[state.from].ms)} to ` : "") + momentName(state.at));
  }

  /** @param {{ at: number, from: number } | null} chosen */
  select(chosen) {
    const xs = (chosen ? [chosen.from, chosen.at] : []).filter((index) => index >= 0).map((index) => this.x(moments[index].ms));
    const range = xs.length > 1 ? [shape("path", { class: "range", d: `M${xs[0]},${CHART_TOP}H${xs[1]}V${this.y(0)}H${xs[0]}Z` })] : [];
    this.selection.replaceChildren(...range, ...xs.map((x) => shape("path", { class: "chosen", d: `M${x},${CHART_TOP}V${this.y(0) + 7}` })));
  }

  draw() {
    const [bands, curves] = [this.bands(), this.curves()];
    const sizes = curves.flatMap(({ curve }) => curve.map(([, size]) => size));
    const highest = sizes.reduce((a, b) => Math.max(a, b), 1);
    // A limit far above the run would flatten it.
    const limit = this.series.limit !== null && this.series.limit < 2 * highest ? this.series.limit : 0;
    [this.width, this.top, this.keys] = [this.box.clientWidth, 1.04 * Math.max(highest, limit), [...curves, ...bands]];
    const path = (/** @type {Curve} */ curve) => `M${curve.map(([ms, size]) => `${this.x(ms)},${this.y(size)}`).join("L")}`;
    const area = (/** @type {Curve} */ curve) => `${path(curve)}V${this.y(0)}H${this.x(curve[0][0])}Z`;
    const level = (/** @type {number} */ size) => `M${CHART_LEFT},${this.y(size)}H${this.width - CHART_RIGHT}`;

    const chart = shape("svg", { viewBox: `0 0 ${this.width} ${CHART_HEIGHT}`, "aria-hidden": "true" });
    for (const size of ticks(this.top, 5, BYTE_STEPS)) {
      chart.append(shape("path", { class: "grid", d: level(size) }));
      chart.append(shape("text", { x: CHART_LEFT - 8, y: this.y(size) + 4, "text-anchor": "end" }, bytes(size)));
    }
    for (const ms of ticks(this.end, this.width / 110, TIME_STEPS)) {
      chart.append(shape("text", { x: this.x(ms), y: CHART_HEIGHT - 5, "text-anchor": "middle" }, duration(ms)));
    }
    // Lines are known only at the snapshots, and are drawn straight between them. The exact total cuts off what would be too much.
    const stack = shape("g", state.chart === "lines" ? { "clip-path": "url(#live)" } : {});
    chart.appendChild(shape("clipPath", { id: "live" })).append(shape("path", { d: area(curves[0].curve) }));
    if (state.chart === "lines") chart.append(shape("path", { class: "area", d: area(curves[0].curve) }));
    bands.forEach(({ style, curve }, index) => {
      const top = /** @type {Curve} */ (curve.map(([ms], at) => [ms, bands.slice(0, index + 1).reduce((sum, band) => sum + band.curve[at][1], 0)]));
      stack.prepend(shape("path", { class: `band ${style}`, d: area(top) }));
    });
    chart.append(stack, ...curves.map(({ style, curve }) => shape("path", { class: `curve ${style}`, d: path(curve) })));
    if (limit) chart.append(shape("path", { class: "curve limit", d: level(limit) }));
    chart.append(this.selection, ...this.marks());
    this.box.replaceChildren(chart);

    const key = (/** @type {Band} */ { name, style, search }) => {
      const target = search ? stateOfLines([search]) : undefined;
      return element("span", `key ${style}`, target ? link(breakable(name), target, "flame") : name);
    };
    const others = [...(state.chart === "lines" ? [["area", "Other or unknown lines"]] : []), ...(limit ? [["limit", "Limit"]] : [])];
    byId("legend").replaceChildren(...[...bands, ...curves].map(key), ...others.map(([style, name]) => element("span", `key ${style}`, name)));
  }

  /** A tick for each snapshot, and a mark for the peak and for those that were taken at the limit or on request. */
  marks() {
    let free = 0;
    return moments.flatMap(({ ms, kind, whole }, index) => {
      const [x, word] = [this.x(ms), kind === "limit" || kind === "request" ? kind : index === PEAK ? "peak" : ""];
      const made = [shape("path", { class: "tick", d: `M${x},${this.y(0)}v5` })];
      if (!word) return made;
      made.push(shape("path", { class: "pin", d: `M${x},${CHART_TOP - 4}V${this.y(whole)}` }));
      made.push(shape("circle", { class: `mark ${word}`, cx: x, cy: this.y(whole), r: 4.5 }));
      // A word that would run into the one before is left to the tip.
      const middle = Math.min(x, this.width - 4 * word.length);
      if (middle - 4 * word.length < free) return made;
      free = middle + 4 * word.length;
      return [...made, shape("text", { x: middle, y: 10, "text-anchor": "middle" }, word)];
    });
  }
}
