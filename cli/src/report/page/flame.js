// The flame graph. Only frames of a pixel or more are laid out, so the cost does not grow with the tree.

const ROW = 20;
/** A canvas has a greatest height. Deeper frames show once their caller is zoomed into. */
const MOST_ROWS = 300;

class Flame {
  /** @param {Tree} tree */
  constructor(tree) {
    this.canvas = /** @type {HTMLCanvasElement} */ (byId("flame"));
    this.tree = tree;
    this.note = "";
    this.query = "";
    this.found = tree.search("");
    this.focus = 0;
    /** @type {{ node: number, x: number, width: number, row: number, isAbove: boolean }[]} */
    this.boxes = [];
    this.canvas.addEventListener("click", (event) => this.zoom(this.nodeAt(event) ?? this.focus));
    this.canvas.addEventListener("pointermove", (event) => showTip(event, this.tip(this.nodeAt(event))));
    this.canvas.addEventListener("pointerleave", (event) => showTip(event, []));
  }

  /**
   * @param {Tree} tree
   * @param {string} note
   */
  show(tree, note) {
    [this.tree, this.note, this.focus] = [tree, note, 0];
    this.search(this.query);
  }

  /** @param {string} query */
  search(query) {
    [this.query, this.found] = [query, this.tree.search(query)];
    this.draw();
  }

  /** @param {number} node */
  zoom(node) {
    this.focus = node;
    this.draw();
  }

  /** @param {MouseEvent} event */
  nodeAt(event) {
    const row = Math.floor(event.offsetY / ROW);
    return this.boxes.find((box) => box.row === row && event.offsetX >= box.x && event.offsetX < box.x + box.width)?.node;
  }

  /** @param {number | undefined} node */
  tip(node) {
    if (node === undefined) return [];
    const [[name, place, fullName], size] = [this.tree.describe(node), this.tree.total[node]];
    return [
      element("b", "", name),
      element("p", "", `${bytes(size)}, ${percent(size, this.tree.total[0])} of all`),
      ...[place, fullName].filter((text) => text && text !== name).map((text) => element("p", "stack quiet", text)),
    ];
  }

  /** @param {number} width */
  layOut(width) {
    const { tree, focus } = this;
    const above = [];
    for (let node = focus; node && above.length < MOST_ROWS / 2; ) above.unshift((node = tree.parent[node]));
    const boxes = above.map((node, row) => ({ node, x: 0, width, row, isAbove: true }));
    const scale = width / tree.total[focus];
    const pending = tree.total[focus] > 0 ? [{ node: focus, x: 0, width, row: above.length, isAbove: false }] : [];
    for (let box = pending.pop(); box; box = pending.pop()) {
      boxes.push(box);
      let x = box.x;
      for (const node of box.row + 1 < MOST_ROWS ? tree.children(box.node, 1 / scale) : []) {
        pending.push({ node, x, width: tree.total[node] * scale, row: box.row + 1, isAbove: false });
        x += tree.total[node] * scale;
      }
    }
    return boxes;
  }

  draw() {
    const { canvas, tree, found, focus } = this;
    const width = canvas.clientWidth;
    this.boxes = this.layOut(width);
    const height = ROW * this.boxes.reduce((rows, box) => Math.max(rows, box.row + 1), 1);
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    canvas.style.height = `${height}px`;
    const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    const style = getComputedStyle(canvas);
    const names = ["user", "library", "runtime", "label", "match", "ink"];
    const colours = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `12px ${style.fontFamily}`;
    for (const { node, x, width, row, isAbove } of this.boxes) {
      const [name, place, , kind] = tree.describe(node);
      const isMatch = node > 0 && found.frames[tree.frame[node]];
      pen.globalAlpha = isAbove || (this.query && !found.sizes[node]) ? 0.5 : 1;
      pen.fillStyle = colours[isMatch ? "match" : kind];
      pen.fillRect(x, row * ROW, Math.max(width - 1, 0.5), ROW - 1);
      if (width < 28) continue;
      pen.save();
      pen.beginPath();
      pen.rect(x, row * ROW, width - 4, ROW);
      pen.clip();
      pen.fillStyle = colours.ink;
      pen.fillText(name, x + 5, row * ROW + 14);
      pen.globalAlpha *= 0.7;
      pen.fillText(`${bytes(tree.total[node])}   ${place}`, x + 15 + pen.measureText(name).width, row * ROW + 14);
      pen.restore();
    }
    const zoomed = `Zoomed to ${tree.describe(focus)[0]}: ${bytes(tree.total[focus])}, ${percent(tree.total[focus], tree.total[0])} of all`;
    byId("status").textContent = focus ? zoomed : this.note + (tree.total[0] ? "" : ". No tracked block is in this view.");
    byId("matched").textContent = this.query && `Matched ${bytes(found.sizes[0])}, ${percent(found.sizes[0], tree.total[0])}`;
    byId("reset").toggleAttribute("disabled", !focus);
  }
}
