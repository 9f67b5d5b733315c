// Owners, tasks and types, as trees that can be searched. A row's children are made when it is first opened.

const MOST_CHILDREN = 12;

/**
 * Puts rows that have one group under a row for it.
 * @param {Retained[]} rows
 * @returns {Retained[]}
 */
function grouped(rows) {
  /** @type {Map<string | Retained, Retained[]>} */
  const groups = new Map();
  rows.forEach((row) => groups.set(row.group ?? row, [...(groups.get(row.group ?? row) ?? []), row]));
  const sum = (/** @type {Retained[]} */ children, /** @type {"bytes" | "blocks"} */ name) => children.reduce((sum, row) => sum + row[name], 0);
  const parent = (/** @type {Retained[]} */ children) =>
    ({ text: children[0].group ?? "", bytes: sum(children, "bytes"), blocks: sum(children, "blocks"), mostly: null, children });
  return [...groups.values()].map((children) => (children.length > 1 ? parent(children) : children[0])).sort((a, b) => b.bytes - a.bytes);
}

const scans = (page.scans ?? []).map(([title, scan]) => ({
  ...scan,
  title,
  sections: scan.sections.map((section) => ({ ...section, children: grouped(section.children) })),
}));

/**
 * @param {Retained} row
 * @param {string} wanted In lower case.
 */
function isMatch(row, wanted) {
  return wanted !== "" && [row.text, ...(row.remarks ?? []), ...(row.places ?? [])].some((text) => text.toLowerCase().includes(wanted));
}

/**
 * @param {Retained} row
 * @param {string} wanted
 * @returns {boolean}
 */
function hasMatch(row, wanted) {
  return isMatch(row, wanted) || row.children.some((child) => hasMatch(child, wanted));
}

/**
 * The name of the largest owner that has blocks from one of these lines.
 * @param {string[]} keys
 */
function ownerOfLines(keys) {
  const rows = scans.flatMap((scan) => scan.sections[0]?.children ?? []).filter((row) => row.places?.some((it) => keys.includes(it)));
  return rows[cheapest(rows, (row) => -row.bytes)]?.text;
}

/**
 * @param {Retained[]} rows
 * @param {{ whole: number, ms: number }} scan The bytes of a full bar, and the time of the scan.
 * @param {number} levels How many levels of the largest rows start open.
 * @param {string} wanted If this is not empty, only the rows that lead to it are listed.
 * @returns {HTMLElement}
 */
function retainedList(rows, scan, levels, wanted) {
  const listed = rows.filter((row) => !wanted || hasMatch(row, wanted));
  const items = (/** @type {Retained[]} */ rows) => rows.map((row) => retainedItem(row, scan, row.bytes > scan.whole / 10 ? levels : 0, wanted));
  const list = element("ul", "", ...items(listed.slice(0, MOST_CHILDREN)));
  if (listed.length > MOST_CHILDREN) {
    const more = element("li", "", button("link more", `Show ${listed.length - MOST_CHILDREN} more`, () => {
      more.replaceWith(...items(listed.slice(MOST_CHILDREN)));
      Object.assign(/** @type {HTMLElement} */ (list.children[MOST_CHILDREN]), { tabIndex: -1 }).focus();
    }));
    list.append(more);
  }
  return list;
}

/**
 * The arguments are as for `retainedList`.
 * @param {Retained} row
 * @param {{ whole: number, ms: number }} scan
 * @param {number} levels
 * @param {string} wanted
 */
function retainedItem(row, scan, levels, wanted) {
  const isFound = isMatch(row, wanted);
  const blocks = element("span", "quiet", ` in ${count(row.blocks)} block${row.blocks === 1 ? "" : "s"}`);
  const remarks = (row.remarks ?? []).flatMap((remark) => withCode(`; ${remark}`));
  const target = row.places ? stateOfLines(row.places, scan.ms) : undefined;
  const text = element("code", "", breakable(row.text), blocks, ...remarks, ...(target ? [" ", link("stacks", target, "flame")] : []));
  const toggle = row.children.length ? button("toggle", "", () => open(toggle.ariaExpanded !== "true")) : element("span", "toggle");
  const line = element("div", `retained${isFound ? " found" : ""}`, toggle, element("b", "", bytes(row.bytes)), text);
  line.style.setProperty("--share", percent(row.bytes, scan.whole));
  const [below, item] = [element("div", "below"), element("li", "", line)];
  const open = (/** @type {boolean} */ isOpen) => {
    if (isOpen && !below.hasChildNodes()) {
      below.append(retainedList(row.children, scan, levels - 1, isFound ? "" : wanted));
      if (row.mostly) below.append(element("p", "stack quiet", breakable(`Largest part: ${row.mostly}`)));
    }
    [toggle.ariaExpanded, toggle.ariaLabel, below.hidden] = [String(isOpen), row.text, !isOpen];
    item.append(below);
  };
  if (row.children.length) open(wanted ? !isFound || levels > 0 : levels > 0);
  return item;
}

function showOwners() {
  const wanted = state.owner.trim().toLowerCase();
  const parts = scans.filter((scan) => !wanted || scan.sections.some((row) => hasMatch(row, wanted))).flatMap(({ title, sections, notes, ms }) => [
    element("h3", "", title),
    element("div", "", ...sections.map((row) => retainedList([row], { whole: Math.max(...sections.map((it) => it.bytes)), ms }, 4, wanted))),
    ...notes.map((note) => element("p", "quiet", ...withCode(`Note: ${note}.`))),
  ]);
  byId("scans").replaceChildren(...(parts.length ? parts : [element("p", "quiet", "No owner, task or type matches.")]));
}
