//! `heaptally report`: one HTML file with its data, style and code inside.

mod data;
mod flame;
mod measures;
mod tables;
mod verdict;

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::Value;

use crate::input::{Input, Sources};
use crate::source::Excerpts;
use crate::{output, progress};

const PAGE: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/style.css");
const CODE: &[&str] = &[
    include_str!("page/elements.js"),
    include_str!("page/state.js"),
    include_str!("page/measures.js"),
    include_str!("page/chart.js"),
    include_str!("page/tree.js"),
    include_str!("page/flame.js"),
    include_str!("page/lines.js"),
    include_str!("page/owners.js"),
    include_str!("page/verdict.js"),
    include_str!("page/main.js"),
];

#[derive(Args)]
pub struct Arguments {
    /// A recording, a folder of recordings, a snapshot or a pprof heap profile
    path: PathBuf,
    /// The file to write or replace, or `-` for standard output
    #[arg(short, long, value_name = "FILE", default_value = "heaptally-report.html")]
    out: PathBuf,
    #[command(flatten)]
    excerpts: Excerpts,
    #[command(flatten)]
    sources: Sources,
}

pub fn run(Arguments { path, out, excerpts, sources }: &Arguments) -> Result<()> {
    let symbols = &mut sources.symbols()?;
    let data = match sources.open(path, symbols)? {
        Input::Recording(recording) => data::of_recording(&recording, excerpts, symbols)?,
        Input::Heap(heap) => data::of_heap(&path.file_name().unwrap_or_default().to_string_lossy(), &heap),
    };
    symbols.symbolizer.check()?;
    output::write_file(out, path, page(&data).as_bytes())?;
    if out != "-" {
        progress::finish();
        output::note(format_args!("wrote {}", out.display()));
    }
    Ok(())
}

/// Users' text is only ever in the data, which goes in last. With no `<` there, nothing can end its element.
fn page(data: &Value) -> String {
    let page = PAGE.replacen("/*STYLE*/", STYLE, 1).replacen("/*CODE*/", &CODE.concat(), 1);
    page.replacen("/*DATA*/", &data.to_string().replace('<', r"\u003c"), 1)
}
