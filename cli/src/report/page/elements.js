// Builds the page's elements. Text only ever becomes a text node, never markup.

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} tag
 * @param {string} classes
 * @param {...(Node | string)} children
 */
function element(tag, classes, ...children) {
  const made = document.createElement(tag);
  made.className = classes;
  made.append(...children);
  return made;
}

/**
 * @param {string} classes
 * @param {string} text
 * @param {() => void} action
 */
function button(classes, text, action) {
  const made = element("button", classes, text);
  made.addEventListener("click", action);
  return made;
}

/** @param {number} count */
function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, count)) / 10));
  return `${(count / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

/**
 * @param {number} part
 * @param {number} whole
 */
function percent(part, whole) {
  return `${(whole > 0 ? (100 * part) / whole : 0).toFixed(1)}%`;
}

/**
 * Shows these lines beside the pointer. With none, it hides them.
 * @param {MouseEvent} pointer
 * @param {HTMLElement[]} lines
 */
function showTip(pointer, lines) {
  const tip = byId("tip");
  tip.hidden = lines.length === 0;
  tip.replaceChildren(...lines);
  tip.style.left = "0";
  const [width, height] = [tip.offsetWidth, tip.offsetHeight];
  const below = pointer.clientY + 16;
  tip.style.left = `${Math.max(4, Math.min(pointer.clientX + 14, innerWidth - width - 20))}px`;
  tip.style.top = `${below + height < innerHeight ? below : Math.max(4, pointer.clientY - height - 10)}px`;
}

/**
 * A table that shows its first rows, and the rest on request.
 * @param {Table} table
 * @param {(cells: string[]) => void} [pick] Called when the first cell of a row is clicked.
 */
function tableOf(table, pick) {
  const FIRST_ROWS = 8;
  const kind = (/** @type {number} */ column) => (column < table.text ? "text" : "");
  const rows = table.rows.map(([size, texts], index) => {
    const cells = texts.map((text, column) => element("td", kind(column), text));
    cells[table.text].className = "sized";
    cells[table.text].style.setProperty("--share", percent(size, table.rows[0][0]));
    if (pick) cells[0].replaceChildren(button("link", texts[0], () => pick(texts)));
    return Object.assign(element("tr", "", ...cells), { hidden: index >= FIRST_ROWS });
  });
  const head = element("tr", "", ...table.columns.map((name, column) => element("th", kind(column), name)));
  const made = element("div", "table", element("table", "", element("thead", "", head), element("tbody", "", ...rows)));
  if (rows.length > FIRST_ROWS) {
    const more = button("link more", `Show ${rows.length - FIRST_ROWS} more`, () => {
      rows.forEach((row) => (row.hidden = false));
      more.replaceWith(element("p", "quiet more", table.hidden ? `And ${table.hidden} smaller ones.` : ""));
    });
    made.append(more);
  }
  return made;
}

/**
 * An owner, and under it what it keeps alive. Those rows are made when it is first opened.
 * @param {Retained} row
 * @param {number} whole The bytes of a full bar.
 * @param {number} levels How many levels of the largest rows start open.
 * @returns {HTMLElement}
 */
function retainedOf(row, whole, levels) {
  const blocks = element("span", "quiet", ` in ${row.blocks.toLocaleString("en")} block${row.blocks === 1 ? "" : "s"}`);
  const remarks = (row.remarks ?? []).map((remark) => `; ${remark}`).join("");
  const parts = [element("b", "", bytes(row.bytes)), element("code", "", row.text, blocks, remarks)];
  const line = element(row.children.length ? "summary" : "p", "retained", ...parts);
  line.style.setProperty("--share", percent(row.bytes, whole));
  if (!row.children.length) return line;
  const [below, made] = [element("div", "below"), element("details", "", line)];
  const fill = () => {
    if (below.isConnected || below.hasChildNodes()) return;
    below.append(...row.children.map((child) => retainedOf(child, whole, child.bytes > whole / 10 ? levels - 1 : 0)));
    if (row.mostly) below.append(element("p", "stack quiet below", `Largest part: ${row.mostly}`));
    made.append(below);
  };
  made.addEventListener("toggle", fill);
  if (made.toggleAttribute("open", levels > 0)) fill();
  return made;
}
