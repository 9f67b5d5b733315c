// The call tree without the frames that are hidden, in flat arrays. A parent's number is below its children's, and node 0
// is the root.

const { frames: allFrames, nodes: allNodes } = page.heap.tree;
const NODES = allNodes.length / 2 + 1;

/**
 * Whether each frame is shown.
 * @param {string} innermost The last kind of frame to show.
 */
function shownFrames(innermost) {
  const kinds = ["label", "user", "library", "runtime"];
  return allFrames.map((frame) => kinds.indexOf(frame[3]) <= kinds.indexOf(innermost));
}

/**
 * Which frames and which leaves a search finds. It does not look in hidden frames.
 * @param {string} query
 * @param {boolean[]} shown
 */
function search(query, shown) {
  if (query.startsWith(AT)) {
    const keys = new Set(query.slice(AT.length).split(AND).map((key) => key.trim()));
    const isFound = lines.map((line) => keys.has(line.key));
    return {
      frames: allFrames.map(([name, place]) => keys.has(place) || keys.has(name)),
      leaves: Uint8Array.from({ length: LEAVES }, (_, leaf) => Number(isFound[leaves[2 * leaf + 1]])),
    };
  }
  const wanted = query.trim().toLowerCase();
  // `a.rs:4` is not `a.rs:41`.
  const isIn = (/** @type {string} */ part) => (/:\d+$/.test(wanted) ? part.endsWith(wanted) : part.includes(wanted));
  const frames = allFrames.map((frame, index) => shown[index] && wanted !== "" && frame.slice(0, 3).some((part) => isIn(part.toLowerCase())));
  const isUnder = new Uint8Array(NODES).fill(Number(wanted === ""), 0, 1);
  for (let node = 1; node < NODES; node++) isUnder[node] = isUnder[node - allNodes[2 * node - 2]] | Number(frames[allNodes[2 * node - 1]]);
  return { frames, leaves: Uint8Array.from({ length: LEAVES }, (_, leaf) => isUnder[leaves[2 * leaf]]) };
}

class Tree {
  /** @param {string} innermost The last kind of frame to show. A hidden frame gives its callees to its caller. */
  constructor(innermost) {
    this.parent = new Int32Array(NODES);
    this.frame = new Int32Array(NODES);
    this.firstChild = new Int32Array(NODES);
    this.nextSibling = new Int32Array(NODES);
    this.count = 1;

    const shown = shownFrames(innermost);
    const merged = new Int32Array(NODES);
    /** @type {Map<number, number>} */
    const known = new Map();
    for (let node = 1; node < NODES; node++) {
      const [parent, frame] = [merged[node - allNodes[2 * node - 2]], allNodes[2 * node - 1]];
      merged[node] = parent;
      if (!shown[frame]) continue;
      // Most nodes are an only child, and need no entry in the map.
      const [first, key] = [this.firstChild[parent], parent * shown.length + frame];
      let child = first && this.frame[first] === frame ? first : known.get(key);
      if (child === undefined) {
        child = this.count++;
        if (first) known.set(parent * shown.length + this.frame[first], first);
        [this.parent[child], this.frame[child]] = [parent, frame];
        [this.nextSibling[child], this.firstChild[parent]] = [first, child];
      }
      merged[node] = child;
    }
    this.nodeOfLeaf = Int32Array.from({ length: LEAVES }, (_, leaf) => merged[leaves[2 * leaf]]);
  }

  /**
   * The sum under each node.
   * @param {Float64Array} values By leaf.
   */
  totals(values) {
    const totals = new Float64Array(this.count);
    for (let leaf = 0; leaf < LEAVES; leaf++) totals[this.nodeOfLeaf[leaf]] += values[leaf];
    for (let node = this.count - 1; node > 0; node--) totals[this.parent[node]] += totals[node];
    return totals;
  }

  /**
   * Whether each leaf is under a node.
   * @param {number} top
   */
  leavesUnder(top) {
    const isUnder = new Uint8Array(this.count).fill(1, top, top + 1);
    for (let node = top + 1; node < this.count; node++) isUnder[node] = isUnder[this.parent[node]];
    return this.nodeOfLeaf.map((node) => isUnder[node]);
  }

  /**
   * The children that have at least `least`, largest first.
   * @param {number} node
   * @param {Float64Array} totals
   * @param {number} least
   */
  children(node, totals, least) {
    const children = [];
    for (let child = this.firstChild[node]; child; child = this.nextSibling[child]) {
      if (totals[child] >= least) children.push(child);
    }
    return children.sort((a, b) => totals[b] - totals[a]);
  }

  /**
   * @param {number} node
   * @returns {Frame}
   */
  describe(node) {
    return node ? allFrames[this.frame[node]] : ["all", "", "", "runtime"];
  }
}
