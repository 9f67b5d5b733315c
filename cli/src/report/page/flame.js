// The flame graph. Only frames of a pixel or more are laid out, so the cost does not grow with the tree.

const ROW = 20;
/** A canvas has a greatest height. Deeper frames show once their caller is zoomed into. */
const MOST_ROWS = 300;

/**
 * @typedef {{ node: number, x: number, width: number, row: number }} Box
 * @typedef {object} Picture
 * @property {Tree} tree
 * @property {number} focus The node that is zoomed to.
 * @property {Float64Array} totals
 * @property {{ frames: boolean[], totals: Float64Array } | null} found What the search found, if there is one.
 * @property {(node: number) => string} figure
 */

/**
 * The start of a name that fits, never cut within a number.
 * @param {CanvasRenderingContext2D} pen
 * @param {string} name
 * @param {number} room
 */
function shortened(pen, name, room) {
  let length = Math.min(name.length, Math.floor(room / 3));
  const text = () => (length === name.length ? name : `${name.slice(0, length)}…`);
  while (length > 0 && (/^[\d.]{2}/.test(name.slice(length - 1)) || pen.measureText(text()).width > room)) length--;
  return length > 0 ? text() : "";
}

class Flame {
  /** @param {Picture} picture */
  constructor(picture) {
    this.canvas = /** @type {HTMLCanvasElement} */ (byId("flame"));
    this.picture = picture;
    /** The node that the keyboard is on. */
    this.cursor = 0;
    /** @type {Box[]} */
    this.boxes = [];
    this.canvas.addEventListener("click", (event) => go({ zoom: this.nodeAt(event) ?? state.zoom }));
    this.canvas.addEventListener("pointermove", (event) => showTip(event, this.tip(this.nodeAt(event))));
    this.canvas.addEventListener("pointerleave", (event) => showTip(event, []));
    this.canvas.addEventListener("keydown", (event) => this.press(event));
    ["focus", "blur"].forEach((name) => this.canvas.addEventListener(name, () => this.draw()));
  }

  /** @param {Picture} picture */
  show(picture) {
    if (picture.tree !== this.picture.tree || picture.focus !== this.picture.focus) this.cursor = picture.focus;
    this.picture = picture;
    this.draw();
  }

  /** @param {MouseEvent} event */
  nodeAt(event) {
    const row = Math.floor(event.offsetY / ROW);
    return this.boxes.find((box) => box.row === row && event.offsetX >= box.x && event.offsetX < box.x + box.width)?.node;
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const { tree } = this.picture;
    const own = this.boxes.find((box) => box.node === this.cursor);
    if (!own || event.altKey || event.ctrlKey || event.metaKey) return;
    const inRow = (/** @type {number} */ row) => this.boxes.filter((box) => box.row === row).sort((a, b) => a.x - b.x);
    /** @type {Record<string, Box | undefined>} */
    const moves = {
      ArrowUp: inRow(own.row - 1).find((box) => box.node === tree.parent[own.node]),
      ArrowDown: inRow(own.row + 1).find((box) => tree.parent[box.node] === own.node),
      ArrowLeft: inRow(own.row).filter((box) => box.x < own.x).at(-1),
      ArrowRight: inRow(own.row).find((box) => box.x > own.x),
    };
    if (event.key === "Enter" || event.key === " ") {
      go({ zoom: own.node });
    } else if (event.key in moves) {
      const [next, scroller] = [moves[event.key] ?? own, byId("scroller")];
      this.cursor = next.node;
      scroller.scrollTop = Math.min(next.row * ROW, Math.max(scroller.scrollTop, (next.row + 1) * ROW - scroller.clientHeight));
      this.draw();
    } else return;
    event.preventDefault();
  }

  /** @param {number} node */
  share(node) {
    const { totals, figure } = this.picture;
    return `${figure(node)}, ${percent(totals[node], totals[0])} of all`;
  }

  /** @param {number | undefined} node */
  tip(node) {
    if (node === undefined) return [];
    const [name, place, fullName] = this.picture.tree.describe(node);
    return [
      element("b", "", breakable(name)),
      element("p", "", this.share(node)),
      ...[place, fullName].filter((text) => text && text !== name).map((text) => element("p", "stack quiet", breakable(text))),
    ];
  }

  /** @param {number} width */
  layOut(width) {
    const { tree, focus, totals } = this.picture;
    const above = [];
    for (let node = focus; node && above.length < MOST_ROWS / 2; ) above.unshift((node = tree.parent[node]));
    const boxes = above.map((node, row) => ({ node, x: 0, width, row }));
    const scale = width / totals[focus];
    const pending = totals[focus] > 0 ? [{ node: focus, x: 0, width, row: above.length }] : [];
    for (let box = pending.pop(); box; box = pending.pop()) {
      boxes.push(box);
      let x = box.x;
      for (const node of box.row + 1 < MOST_ROWS ? tree.children(box.node, totals, 1 / scale) : []) {
        pending.push({ node, x, width: totals[node] * scale, row: box.row + 1 });
        x += totals[node] * scale;
      }
    }
    return boxes;
  }

  draw() {
    const { canvas } = this;
    const { tree, found, figure, focus } = this.picture;
    const width = canvas.clientWidth;
    this.boxes = this.layOut(width);
    const height = ROW * this.boxes.reduce((rows, box) => Math.max(rows, box.row + 1), 1);
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    canvas.style.height = `${height}px`;
    const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    const style = getComputedStyle(canvas);
    const names = ["user", "library", "runtime", "label", "match", "passed", "ink"];
    const colours = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `12px ${style.fontFamily}`;
    for (const { node, x, width, row } of this.boxes) {
      const [name, place, , kind] = tree.describe(node);
      // A frame that the search passes over loses its colour, and its text keeps its contrast.
      pen.fillStyle = colours[found && !found.totals[node] ? "passed" : node && found?.frames[tree.frame[node]] ? "match" : kind];
      pen.fillRect(x, row * ROW, Math.max(width - 1, 0.5), ROW - 1);
      if (width < 28) continue;
      const labels = [[name, figure(node), place], [name, figure(node)]].map((parts) => parts.join("   ").trimEnd());
      pen.fillStyle = colours.ink;
      pen.fillText(labels.find((it) => pen.measureText(it).width <= width - 9) ?? shortened(pen, name, width - 9), x + 5, row * ROW + 14);
    }

    const own = this.boxes.find((box) => box.node === this.cursor) ?? this.boxes.find((box) => box.node === focus);
    const isShown = own && canvas.matches(":focus-visible");
    this.cursor = own?.node ?? 0;
    byId("cursor").replaceChildren(isShown ? breakable(`${tree.describe(own.node).slice(0, 2).join(" ").trim()}: ${this.share(own.node)}`) : "");
    if (isShown) Object.assign(pen, { strokeStyle: colours.ink, lineWidth: 2 }).strokeRect(own.x + 1, own.row * ROW + 1, own.width - 3, ROW - 3);
  }
}
