// The table of lines under the flame graph. It lists what the graph shows, within the zoom and the search.

const MOST_LINES = 200;

/** The columns that each view has after its own figure. */
const CHURN_COLUMNS = /** @type {const} */ ({
  allocated: ["Bytes", ["Allocations", "allocations"], ["Mean life", "life"]],
  allocations: ["Allocations", ["Bytes", "bytes"], ["Mean life", "life"]],
  temporaries: ["Temporaries", ["Allocations", "allocations"], ["Mean life", "life"]],
  reallocs: ["Reallocations", ["Copied", "copied"], ["Allocations", "allocations"]],
});

/**
 * @param {Line} line
 * @param {boolean} withAdvice
 */
function lineCell({ key, name, place, churn }, withAdvice) {
  const own = link(breakable(name), { search: AT + key, zoom: 0 }, "flame");
  const advice = withAdvice && churn?.advice ? [element("p", "try", ...withCode(capitalised(churn.advice)))] : [];
  return element("div", "", own, " ", element("span", "quiet", breakable(place)), ...advice);
}

/**
 * @param {Figures} figures
 * @param {Float64Array} kept The figures of the leaves that are within the zoom and the search.
 */
function linesTable({ values, blocks, errors, format }, kept) {
  const sign = isComparison() && state.side === "shrank" ? -1 : 1;
  const [shown, opposite] = [sign, -sign].map((sign) => sumsByLine(kept.map((value) => Math.max(0, sign * value))));
  const all = sumsByLine(values.map(Math.abs));
  const listed = lines.map((_, line) => line).filter((line) => shown[line] + opposite[line] > 0);
  listed.sort((a, b) => shown[b] - shown[a] || opposite[b] - opposite[a]);
  const sum = (/** @type {Float64Array} */ sums) => sums.reduce((total, own) => total + own, 0);
  const aboutAll = listed.some((line) => errors[line] && shown[line]) ? "~" : "";

  const churn = Object.entries(CHURN_COLUMNS).find(([id]) => id === state.view)?.[1];
  const [title, ...extras] = churn ?? ["Bytes"];
  const changes = (/** @type {string} */ about, /** @type {number} */ own, /** @type {number} */ other) =>
    [format(own), format(other), signed(sign * (own - other), format)].map((text, column) => ([own, other, own - other][column] ? about : "") + text);
  const cells = (/** @type {number} */ line) => {
    // Blocks, errors and churn are known for a whole line, and not for the part of it that a zoom or a search keeps.
    const [isWhole, about] = [shown[line] + opposite[line] >= all[line] * (1 - 1e-9), errors[line] ? "~" : ""];
    const ifWhole = (/** @type {string | null | undefined} */ text) => (isWhole && text) || "–";
    if (isComparison()) return [...changes(about, shown[line], opposite[line]), ifWhole(about + signed(blocks[line], count))];
    const error = about && isWhole ? ` ±${count(Math.min(999, Math.max(1, (100 * errors[line]) / shown[line])))}%` : "";
    const others = churn ? extras.map(([, name]) => lines[line].churn?.[name]) : [about + count(blocks[line])];
    return [about + format(shown[line]) + error, ...others.map(ifWhole)];
  };
  const sides = sign > 0 ? ["Grew", "Shrank"] : ["Shrank", "Grew"];
  const columns = ["Line", ...(isComparison() ? [...sides, "Net", "Blocks"] : [title, ...(churn ? extras.map(([name]) => name) : ["Blocks"])])];
  const total = ["Total", ...(isComparison() ? changes(aboutAll, sum(shown), sum(opposite)) : [aboutAll + format(sum(shown))])];
  /** @type {Table} */
  const table = {
    title: "Lines",
    columns,
    text: 1,
    rows: listed.slice(0, MOST_LINES).map((line) => [shown[line], [lineCell(lines[line], Boolean(churn)), ...cells(line)]]),
    hidden: Math.max(0, listed.length - MOST_LINES),
    total: columns.map((_, column) => total[column] ?? ""),
  };
  return { table: listed.length ? tableOf(table) : "", total: sum(shown), text: total[1] };
}
