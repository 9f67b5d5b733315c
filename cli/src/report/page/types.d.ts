// The data that `report/data.rs` puts in the page.

type Kind = "user" | "library" | "runtime" | "label";
type Frame = [name: string, place: string, fullName: string, kind: Kind];

interface Table {
  title: string;
  columns: string[];
  /** How many columns hold text. The next has the size. */
  text: number;
  rows: [size: number, cells: string[]][];
  hidden: number;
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
  limit: number | null;
  peak: [ms: number, bytes: number];
}

interface Suspect {
  rate: number;
  about: boolean;
  name: string;
  place: string;
  holding: string;
  /** The C function that the line called. */
  callee: string | null;
  holder: string | null;
  parts: string[];
  stack: string[];
}

interface View {
  name: string;
  note: string;
  /** A node and its own bytes, in turn. */
  sizes: number[];
  lines: Table | null;
}

interface Stacks {
  frames: Frame[];
  /** From node 1 on: how far back its parent is, and its frame, in turn. */
  nodes: number[];
}

interface Retained {
  text: string;
  bytes: number;
  blocks: number;
  mostly: string | null;
  remarks?: string[];
  children: Retained[];
}

interface Scan {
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
  scans?: [title: string, scan: Scan][];
  views: View[];
  tree: Stacks;
  histograms: Bins[];
  tables: Table[];
  notes: string[];
}
