// The verdict: for each suspect, what grows, how fast, how much it held and when, its line, and who holds it.

/** @param {NonNullable<Suspect["source"]>} source */
function sourceOf({ lines, culprit, isNewer }) {
  const rows = lines.map(([number, text]) => element("div", number === culprit ? "culprit" : "", element("span", "", count(number)), element("code", "", breakable(text))));
  const warning = isNewer ? [element("p", "quiet", "This file has changed since the run, so its lines may have moved.")] : [];
  return element("div", "source", ...rows, ...warning);
}

/** @param {Suspect} suspect */
function suspectOf({ rate, about, name, place, lines: keys, heap, type, held, holding, callee, holder, source, parts, stack }) {
  const [ms, code] = [page.growth?.[1], (/** @type {string} */ text) => element("code", "", breakable(text))];
  const texts = (/** @type {string[]} */ all) => all.map((text) => element("p", "stack", breakable(text)));
  const [target, owner] = [stateOfLines(keys, ms, heap ? undefined : "external"), holder ?? (heap && ownerOfLines(keys))];
  const [size, labels] = holding.split(/ {2}(.*)/s);
  const what = labels ?? type;
  // A suspect has only the stacks that grow, and the link shows all of its lines' stacks.
  const external = views.find((view) => view.id === "external");
  const sums = heap ? liveByLine[momentNear(ms ?? 0)] : sumsByLine(figuresOf(external ? [external] : []).values);
  const inAll = keys.reduce((sum, key) => sum + (sums[lineByKey.get(key) ?? -1] ?? 0), 0);
  const others = inAll > held && bytes(inAll) !== bytes(held) ? `; ${bytes(inAll)} with the ${keys.length > 1 ? "lines'" : "line's"} other stacks` : "";
  const cure = heap && !scans.length ? "Not recorded. `heaptally run --owners` asks for it" : "Not known";
  /** @type {[string, (Node | string)[]][]} */
  const facts = [
    ["Grows", [...(what ? [code(what), ", "] : []), heap ? `in the ${heap}` : "outside the heap"]],
    ["Held", [breakable(size + (ms === undefined ? "" : `, ${duration(ms)} into the run`) + others)]],
    ["Allocated at", [element("b", "", breakable(name)), " ", target ? link(code(place || "its stacks"), target, "flame") : code(place), ...(callee ? [", in ", code(callee)] : [])]],
    ["Held by", owner ? [link(code(owner), { owner }, "owner")] : [element("span", "quiet", ...withCode(cure))]],
  ];
  const pace = [element("p", "rate", `${about ? "~" : "+"}${bytes(rate)}/s`), element("p", "quiet", `${bytes(rate * 3600)} an hour`)];
  const story = [
    element("dl", "", ...facts.flatMap(([title, content]) => [element("dt", "", title), element("dd", "", ...content)])),
    ...texts(parts),
    element("details", "", element("summary", "", "Stack"), ...texts(stack)),
  ];
  return element("div", "suspect", element("div", "pace", ...pace), element("div", "story", ...story), ...(source ? [sourceOf(source)] : []));
}

function showVerdict() {
  const { state: kind, text, notes = [], suspects } = page.verdict;
  // Advice is indented.
  const noteOf = (/** @type {string} */ line) => element("p", line.startsWith(" ") ? "quiet advice" : "", ...withCode(line.trim()));
  byId("verdict").className = kind;
  byId("verdict").append(element("h2", "", ...withCode(text)), ...notes.map(noteOf), ...suspects.map(suspectOf));
}
