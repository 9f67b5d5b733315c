// Builds the page's elements and formats its figures. Text only ever becomes a text node, never markup.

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

/**
 * Text that wraps well: names and paths after their separators and not within a word, and sizes and dates not at all.
 * @param {string} text
 */
function breakable(text) {
  const pieces = (/** @type {string} */ words) =>
    words.split(/(?<=::|\w[<(/\\]|\)\.)/).flatMap((piece, index) => (index ? [element("wbr", ""), piece] : [piece]));
  const parts = text.split(/(\d[\d.]* (?:[KMGTPE]i)?B\b(?:\/s)?|\d{4}-\d\d-\d\dT[\d:]+Z)/);
  const made = document.createDocumentFragment();
  made.append(...parts.flatMap((part, index) => (index % 2 ? [element("span", "whole", part)] : pieces(part))));
  return made;
}

/**
 * A sentence with code between backticks.
 * @param {string} text
 */
function withCode(text) {
  return text.split("`").map((piece, index) => (index % 2 ? element("code", "", breakable(piece)) : breakable(piece)));
}

/** @param {string} text */
function capitalised(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

// These print as the library does, since the page has its text too.

const tenths = new Intl.NumberFormat("en", { minimumFractionDigits: 1, maximumFractionDigits: 1, roundingMode: "halfEven", useGrouping: false });

/** @param {number} size */
function bytes(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, size)) / 10));
  return `${power ? tenths.format(size / 1024 ** power) : count(size)} ${units[power]}`;
}

/** @param {number} value */
function count(value) {
  return value.toFixed(0);
}

/** @param {number} ms */
function duration(ms) {
  /** @type {[number, string][]} */
  const units = [[864e5, "d"], [36e5, "h"], [6e4, "min"], [1e3, "s"], [1, "ms"]];
  const [size, unit] = units.find(([size]) => ms >= size) ?? (ms ? [1e-3, "µs"] : [1, "s"]);
  const steps = ms / size < 100 ? 10 : 1;
  return `${Math.round((ms * steps) / size) / steps}${unit}`;
}

/**
 * @param {number} change
 * @param {(value: number) => string} format
 */
function signed(change, format) {
  return (change < 0 ? "-" : "+") + format(Math.abs(change));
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
 * A table that shows its first rows, and the rest on request. On a narrow screen each row becomes a card.
 * @param {Table} table
 */
function tableOf(table) {
  const FIRST_ROWS = 8;
  const kind = (/** @type {number} */ column) => (column < table.text ? "text" : "");
  const cellOf = (/** @type {string | Node} */ content, /** @type {number} */ column) => {
    const cell = element("td", kind(column), typeof content === "string" && kind(column) ? breakable(content) : content);
    cell.dataset.title = table.columns[column];
    return cell;
  };
  const rowOf = (/** @type {Table["rows"][0]} */ [size, contents]) => {
    const cells = contents.map(cellOf);
    cells[table.text].className = "sized";
    cells[table.text].style.setProperty("--share", percent(size, table.rows[0][0]));
    return element("tr", "", ...cells);
  };
  const head = element("tr", "", ...table.columns.map((name, column) => element("th", kind(column), name)));
  const body = element("tbody", "", ...table.rows.slice(0, FIRST_ROWS).map(rowOf));
  const foot = table.total ? [element("tfoot", "", element("tr", "", ...table.total.map(cellOf)))] : [];
  const made = element("div", "table", element("table", "", element("thead", "", head), body, ...foot));
  if (table.rows.length > FIRST_ROWS) {
    const more = button("link more", `Show ${table.rows.length - FIRST_ROWS} more`, () => {
      body.append(...table.rows.slice(FIRST_ROWS).map(rowOf));
      more.replaceWith(element("p", "quiet more", table.hidden ? `And ${table.hidden} smaller ones.` : ""));
      Object.assign(/** @type {HTMLElement} */ (body.children[FIRST_ROWS]), { tabIndex: -1 }).focus();
    });
    made.append(more);
  }
  return made;
}

/** @param {Bins} histogram */
function binsOf({ unit, bins }) {
  const most = Math.max(...bins.map(([, size]) => size));
  const cells = bins.flatMap(([label, size]) => {
    const bar = element("div", "");
    bar.style.setProperty("--share", percent(size, most));
    return [element("span", "quiet", label), bar, element("span", "", unit === "bytes" ? bytes(size) : count(size))];
  });
  return element("div", "bins", ...cells);
}
