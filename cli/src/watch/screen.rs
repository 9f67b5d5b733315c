//! Draws the live view. All text that is drawn has had its control characters escaped.

use std::time::Duration;

use heaptally::Part;
use heaptally::export::recording::Point;
use heaptally::text::{Bytes, Elapsed};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::symbols::Marker;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Axis, Block, Borders, Chart, Dataset, GraphType, Paragraph, Row, Sparkline, Table, Wrap};

use super::analysis::Order;
use super::app::App;
use crate::recording;

const KEYS: &str = "q quit  s snapshot  o owners  ↑↓ select  l g a t sort  PgUp PgDn scroll";
/// A narrower terminal shows only the column that is sorted by, and not the parts.
const WIDE: u16 = 76;

fn panel<'a>(title: impl Into<Line<'a>>) -> Block<'a> {
    Block::new().borders(Borders::TOP).border_style(Style::new().dim()).title(title.into().not_dim())
}

/// The text, cut after a whole word if it is too wide, since half of a number would be a wrong one.
fn fitted(text: &str, width: u16) -> String {
    let fits = |text: &str| Span::raw(text).width() <= usize::from(width);
    let shorter = text.rmatch_indices(' ').map(|(end, _)| format!("{} …", &text[..end]));
    [text.to_owned()].into_iter().chain(shorter).find(|text| fits(text)).unwrap_or_else(|| text.to_owned())
}

pub fn draw(frame: &mut Frame<'_>, app: &mut App) {
    let area = frame.area();
    let charts = if area.height < 22 { 0 } else { 1 + Part::ALL.len() as u16 };
    let verdict = app.analysis.verdict.lines().count().clamp(1, 1 + usize::from(area.height / 14)) as u16;
    let status = u16::from(!app.status.is_empty());
    let heights = [Length(2), Length(verdict), Length(charts), Fill(1), Fill(1), Length(status), Length(1)];
    let [head, verdict, charts, lines, details, status, keys] = Layout::vertical(heights).areas(area);

    let line = |text: &str| Line::from(fitted(text, area.width));
    let heading = vec![line(&recording::headline(&app.recording)).bold(), line(&super::totals(&app.recording))];
    frame.render_widget(Paragraph::new(heading), head);
    let colour = if app.analysis.has_growth { Color::Red } else { Color::Reset };
    frame.render_widget(Paragraph::new(Vec::from_iter(app.analysis.verdict.lines().map(line))).fg(colour), verdict);
    let [memory, parts] = Layout::horizontal([Fill(1), Fill((area.width >= WIDE).into())]).spacing(2).areas(charts);
    draw_memory(frame, memory, &app.recording.points);
    draw_parts(frame, parts, &app.recording.points);
    draw_lines(frame, lines, app);
    draw_details(frame, details, app);
    frame.render_widget(app.status.as_str().yellow(), status);
    frame.render_widget(Line::from(KEYS).reversed(), keys);
}

fn draw_memory(frame: &mut Frame<'_>, area: Rect, points: &[Point]) {
    let curve = |size: fn(&Point) -> Option<u64>| {
        Vec::from_iter(points.iter().filter_map(|it| Some((it.ms as f64, size(it)? as f64))))
    };
    let curves = [(curve(|it| it.resident), Color::Magenta), (curve(|it| Some(it.live)), Color::Cyan)];
    let top = curves.iter().flat_map(|(curve, _)| curve).fold(1.0, |top, point| point.1.max(top));
    let end = points.last().map_or(0, |last| last.ms).max(1);
    let datasets = curves.iter().map(|(curve, colour)| {
        Dataset::default().data(curve).marker(Marker::Braille).graph_type(GraphType::Line).fg(*colour)
    });
    let title = Line::from_iter(["Memory: ".into(), "live".cyan(), " and ".into(), "resident ".magenta()]);
    let chart = Chart::new(datasets.collect())
        .block(panel(title))
        .x_axis(
            Axis::default()
                .bounds([0.0, end as f64])
                .labels(["0s".into(), Elapsed(Duration::from_millis(end)).to_string()]),
        )
        .y_axis(Axis::default().bounds([0.0, top]).labels([Bytes(0).to_string(), Bytes(top as u64).to_string()]));
    frame.render_widget(chart, area);
}

/// Each part's history is scaled to its own highest size.
fn draw_parts(frame: &mut Frame<'_>, area: Rect, points: &[Point]) {
    let block = panel("Parts of resident memory ");
    let (inner, known) =
        (block.inner(area), Vec::from_iter(points.iter().filter(|it| it.resident_in(Part::ALL[0]).is_some())));
    frame.render_widget(block, area);
    let Some(last) = known.last() else { return frame.render_widget("This recording lacks them", inner) };
    for (&part, row) in Part::ALL.iter().zip(inner.rows()) {
        let [name, size, history] = Layout::horizontal([Length(22), Length(10), Fill(1)]).spacing(1).areas(row);
        let bytes_in_column = |column: u64| {
            let ms = last.ms.saturating_mul(column) / u64::from(history.width);
            known[known.partition_point(|it| it.ms <= ms).saturating_sub(1)].resident_in(part).unwrap_or(0)
        };
        frame.render_widget(part.name(), name);
        frame.render_widget(Line::from(Bytes(last.resident_in(part).unwrap_or(0)).to_string()).right_aligned(), size);
        frame.render_widget(
            Sparkline::default().data((1..=history.width.into()).map(bytes_in_column)).magenta(),
            history,
        );
    }
}

fn draw_lines(frame: &mut Frame<'_>, area: Rect, app: &mut App) {
    let all = [
        (Order::Live, "Live", 16),
        (Order::Growth, "Growth", 14),
        (Order::Allocations, "Allocations", 12),
        (Order::Temporaries, "Temporaries", 12),
    ];
    // The line's name needs room too, so temporaries share a column with allocations until there is plenty.
    let spare = if app.order == Order::Temporaries { Order::Allocations } else { Order::Temporaries };
    let is_shown = |order: Order| order == app.order || area.width >= if order == spare { 100 } else { WIDE };
    let columns = Vec::from_iter(all.into_iter().filter(|(order, ..)| is_shown(*order)));
    let heading = |&(order, name, _): &(Order, &str, u16)| {
        Line::from(format!("{}{name}", if order == app.order { "▾" } else { "" })).right_aligned()
    };
    let room = area.width.saturating_sub(columns.iter().map(|(.., width)| width + 1).sum());
    let rows = app.analysis.rows.iter().map(|row| {
        let cells = row.cells();
        let figures = columns.iter().map(|(order, ..)| Line::from(cells[*order as usize].clone()).right_aligned());
        let mark = if row.is_suspect { "[grows] " } else { "" };
        let name = Line::from_iter([mark.red(), fitted(&cells[4], room.saturating_sub(mark.len() as u16)).into()]);
        Row::new(figures.chain([name]))
    });
    let [from, to] = app.analysis.times.map(Elapsed);
    let table = Table::new(rows, columns.iter().map(|&(.., width)| Length(width)).chain([Fill(1)]))
        .header(Row::new(columns.iter().map(heading).chain(["Line".into()])).bold())
        .row_highlight_style(Style::new().reversed())
        .block(panel(format!("Lines at {to}, with rates since {from} ")));
    frame.render_stateful_widget(table, area, &mut app.table);
}

fn draw_details(frame: &mut Frame<'_>, area: Rect, app: &mut App) {
    let (title, text) = match &app.owners {
        Some(owners) => ("Owners (Esc closes) ", owners.clone()),
        None => ("Stack ", app.selected().map(|row| row.details()).unwrap_or_default()),
    };
    let rows: usize = text.lines().map(|line| 1 + line.chars().count() / usize::from(area.width.max(1))).sum();
    app.scroll = app.scroll.min(u16::try_from(rows.saturating_sub(1)).unwrap_or(u16::MAX));
    frame.render_widget(
        Paragraph::new(text).wrap(Wrap { trim: false }).scroll((app.scroll, 0)).block(panel(title)),
        area,
    );
}
