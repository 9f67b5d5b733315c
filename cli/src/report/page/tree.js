// The call tree of one view, in flat arrays. A parent's number is below its children's, and node 0 is the root.

class Tree {
  /**
   * @param {Stacks} stacks
   * @param {number[]} sizes
   * @param {(frame: Frame) => boolean} isShown A frame that is not gives its callees to its caller.
   */
  constructor(stacks, sizes, isShown) {
    const all = stacks.nodes.length / 2 + 1;
    const parentOf = (/** @type {number} */ node) => node - stacks.nodes[2 * node - 2];
    const totals = new Float64Array(all);
    for (let index = 0; index < sizes.length; index += 2) totals[sizes[index]] += sizes[index + 1];
    for (let node = all - 1; node > 0; node--) totals[parentOf(node)] += totals[node];

    this.frames = stacks.frames;
    this.parent = new Int32Array(all);
    this.frame = new Int32Array(all);
    this.total = new Float64Array(all);
    this.firstChild = new Int32Array(all);
    this.nextSibling = new Int32Array(all);
    this.count = 1;
    this.total[0] = totals[0];

    const shown = stacks.frames.map(isShown);
    const merged = new Int32Array(all);
    /** @type {Map<number, number>} */
    const known = new Map();
    for (let node = 1; node < all; node++) {
      const [parent, frame] = [merged[parentOf(node)], stacks.nodes[2 * node - 1]];
      merged[node] = parent;
      if (totals[node] === 0 || !shown[frame]) continue;
      // Most nodes are an only child, and need no entry in the map.
      const [first, key] = [this.firstChild[parent], parent * shown.length + frame];
      let child = first && this.frame[first] === frame ? first : known.get(key);
      if (child === undefined) {
        child = this.count++;
        if (first) known.set(parent * shown.length + this.frame[first], first);
        [this.parent[child], this.frame[child]] = [parent, frame];
        [this.nextSibling[child], this.firstChild[parent]] = [first, child];
      }
      this.total[child] += totals[node];
      merged[node] = child;
    }
  }

  /**
   * The children of at least `least` bytes, largest first.
   * @param {number} node
   * @param {number} least
   */
  children(node, least) {
    const children = [];
    for (let child = this.firstChild[node]; child; child = this.nextSibling[child]) {
      if (this.total[child] >= least) children.push(child);
    }
    return children.sort((a, b) => this.total[b] - this.total[a]);
  }

  /**
   * @param {number} node
   * @returns {Frame}
   */
  describe(node) {
    return node ? this.frames[this.frame[node]] : ["all", "", "", "runtime"];
  }

  /**
   * Which frames have `text` in them, and for each node how many of its bytes are under such a frame.
   * @param {string} text
   */
  search(text) {
    const wanted = text.toLowerCase();
    // `a.rs:4` is not `a.rs:41`.
    const isIn = (/** @type {string} */ part) => (/:\d+$/.test(wanted) ? part.endsWith(wanted) : part.includes(wanted));
    const frames = this.frames.map((frame) => wanted !== "" && frame.slice(0, 3).some((part) => isIn(part.toLowerCase())));
    const sizes = new Float64Array(this.count);
    for (let node = this.count - 1; node > 0; node--) {
      if (frames[this.frame[node]]) sizes[node] = this.total[node];
      sizes[this.parent[node]] += sizes[node];
    }
    return { frames, sizes };
  }
}
