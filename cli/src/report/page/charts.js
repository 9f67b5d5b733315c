// Memory over time, and histograms.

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

/** @param {number} ms */
function duration(ms) {
  /** @type {[number, string][]} */
  const units = [[864e5, "d"], [36e5, "h"], [6e4, "min"], [1e3, "s"]];
  const [size, unit] = units.find(([size]) => ms >= size) ?? [1, "ms"];
  return `${Number((ms / size).toFixed(2))} ${unit}`;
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

/** @param {Series} series */
function drawSeries(series) {
  const names = /** @type {const} */ (["resident", "committed", "live"]);
  const shown = names.filter((name) => series[name].some((value) => value !== null));
  const [width, height, left, right, bottom] = [byId("chart").clientWidth, 210, 66, 18, 22];
  const highest = Math.max(1, series.peak[1], ...shown.flatMap((name) => series[name].map((value) => value ?? 0)));
  // A limit far above the run would flatten it.
  const limit = series.limit !== null && series.limit < 2 * highest ? series.limit : 0;
  const [end, top] = [Math.max(1, series.ms.at(-1) ?? 0), 1.06 * Math.max(highest, limit)];
  const x = (/** @type {number} */ ms) => left + (Math.min(ms, end) / end) * (width - left - right);
  const y = (/** @type {number} */ size) => (height - bottom) * (1 - size / top);
  const path = (/** @type {(number | null)[]} */ sizes) =>
    `M${sizes.flatMap((size, index) => (size === null ? [] : `${x(series.ms[index])},${y(size)}`)).join("L")}`;

  const chart = shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Memory over time" });
  for (const size of ticks(top, 5, BYTE_STEPS)) {
    chart.append(shape("path", { class: "grid", d: `M${left},${y(size)}H${width - right}` }));
    chart.append(shape("text", { x: left - 8, y: Math.max(10, y(size) + 4), "text-anchor": "end" }, bytes(size).replace(".0", "")));
  }
  for (const ms of ticks(end, width / 110, TIME_STEPS)) {
    chart.append(shape("text", { x: x(ms), y: height - 5, "text-anchor": "middle" }, ms ? duration(ms) : "0"));
  }
  chart.append(shape("path", { class: "area", d: `${path(series.live)}V${y(0)}H${x(series.ms[0])}Z` }));
  chart.append(...shown.map((name) => shape("path", { class: `curve ${name}`, d: path(series[name]) })));
  if (limit) chart.append(shape("path", { class: "curve limit", d: `M${left},${y(limit)}H${width - right}` }));
  const [peakX, peakY] = [x(series.peak[0]), y(series.peak[1])];
  const side = peakX > width / 2 ? -1 : 1;
  chart.append(shape("circle", { cx: peakX, cy: peakY, r: 5 }));
  chart.append(shape("text", { x: peakX + 9 * side, y: Math.min(peakY + 22, y(0) - 5), "text-anchor": side < 0 ? "end" : "start" }, "peak"));

  const cursor = chart.appendChild(shape("path", { class: "cursor" }));
  const rows = [...shown].reverse();
  chart.addEventListener("pointermove", (event) => {
    const at = event.clientX - chart.getBoundingClientRect().left;
    const distances = series.ms.map((ms) => Math.abs(x(ms) - at));
    const index = distances.indexOf(Math.min(...distances));
    cursor.setAttribute("d", `M${x(series.ms[index])},0V${y(0)}`);
    const figures = rows.map((name) => element("p", `key ${name}`, `${name} ${bytes(series[name][index] ?? 0)}`));
    showTip(event, [element("b", "", duration(series.ms[index])), ...figures]);
  });
  chart.addEventListener("pointerleave", (event) => {
    cursor.removeAttribute("d");
    showTip(event, []);
  });
  const meanings = { live: "Live", committed: "Committed by the allocator", resident: "Resident" };
  const keys = rows.map((name) => element("span", `key ${name}`, meanings[name]));
  byId("legend").replaceChildren(...keys, ...(limit ? [element("span", "key limit", "Limit")] : []));
  byId("chart").replaceChildren(chart);
}

/** @param {Bins} histogram */
function binsOf({ unit, bins }) {
  const most = Math.max(...bins.map(([, size]) => size));
  const cells = bins.flatMap(([label, size]) => {
    const bar = element("div", "");
    bar.style.setProperty("--share", percent(size, most));
    const figure = unit === "bytes" ? bytes(size) : Math.round(size).toLocaleString("en");
    return [element("span", "quiet", label), bar, element("span", "", figure)];
  });
  return element("div", "bins", ...cells);
}
