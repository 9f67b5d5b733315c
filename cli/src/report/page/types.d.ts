// The data that `report/data.rs` puts in the page, and the state that the page keeps in its URL.

type Kind = "user" | "library" | "runtime" | "label";
type Frame = [name: string, place: string, fullName: string, kind: Kind];

interface Table {
  title: string;
  columns: string[];
  /** How many columns hold text. The next has the size. */
  text: number;
  rows: [size: number, cells: (string | Node)[]][];
  hidden: number;
  /** A last row, which stays in sight. */
  total?: string[];
}

interface Bins {
  title: string;
  unit: "bytes" | "blocks";
  bins: [label: string, size: number][];
}

interface Series {
  ms: number[];
  live: number[];
  committed: (number | null)[];
  resident: (number | null)[];
  parts: [name: string, sizes: (number | null)[]][] | null;
  limit: number | null;
}

interface Suspect {
  rate: number;
  about: boolean;
  name: string;
  place: string;
  /** The keys of the lines that grow. */
  lines: string[];
  /** The part of resident memory, unless the buffers are outside the heap. */
  heap: string | null;
  type: string | null;
  /** The bytes of the stacks that grow, and the same in words. */
  held: number;
  holding: string;
  /** The C function that the line called. */
  callee: string | null;
  holder: string | null;
  source: { lines: [number: number, text: string][]; culprit: number; isNewer: boolean } | null;
  parts: string[];
  stack: string[];
}

interface Measure {
  /** A leaf and its figure, in turn. A moment lists only those that differ from the moment before. */
  sizes: number[];
  /** A line, its blocks and the standard error of its figure, in turn. */
  lines: number[];
  /** The exact total, which the figures cannot exceed. */
  whole?: number | null;
}

interface Moment extends Measure {
  ms: number;
  kind: "periodic" | "limit" | "request" | "exit" | "peak";
  whole: number;
}

/** A measure that is of no one moment. */
interface View extends Measure {
  id: "allocated" | "allocations" | "temporaries" | "reallocs" | "external";
  name: string;
  note: string;
}

interface Line {
  key: string;
  name: string;
  place: string;
  churn: { allocations: string; bytes: string; copied: string | null; life: string | null; advice: string | null } | null;
}

interface Stacks {
  frames: Frame[];
  /** From node 1 on: how far back its parent is, and its frame, in turn. */
  nodes: number[];
}

interface Heap {
  tree: Stacks;
  /** For each leaf, which is where a stack ends: its node and its line, in turn. */
  leaves: number[];
  lines: Line[];
  moments: Moment[];
  views: View[];
}

interface Retained {
  text: string;
  bytes: number;
  blocks: number;
  mostly: string | null;
  remarks?: string[];
  places?: string[];
  group?: string;
  children: Retained[];
}

interface Scan {
  ms: number;
  sections: Retained[];
  notes: string[];
}

interface Page {
  title: string;
  subtitle: string;
  facts: [name: string, value: string][];
  verdict: { state: "bad" | "good" | "unknown"; text: string; notes?: string[]; suspects: Suspect[] };
  resident?: Table | null;
  series?: Series;
  /** The times of a snapshot from the middle of the run, and of the one that the verdict's sizes are from. */
  growth?: [number, number] | null;
  scans?: [title: string, scan: Scan][];
  heap: Heap;
  histograms: Bins[];
  tables: Table[];
  notes: string[];
  lacks: string[];
}

interface State {
  /** `live`, or the id of a view. */
  view: string;
  /** The moment that is shown, and the one that it is compared with or -1. */
  at: number;
  from: number;
  side: string;
  frames: string;
  zoom: number;
  search: string;
  chart: string;
  owner: string;
}

/** What the flame graph and the table show. */
interface Figures {
  /** By leaf. In a comparison these are signed. */
  values: Float64Array;
  /** By line. */
  blocks: Float64Array;
  errors: Float64Array;
  format: (value: number) => string;
  note: string;
}
