//! Reads the baseline file. People edit and merge it, so every fault is reported with its line.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, io};

use toml_edit::{Document, DocumentMut, Item, TableLike, Value};

use super::error::{BenchError, Problem};
use super::figures::{Build, Figures, Metric, PerMetric, SiteKey, Spread};
use super::growth::Growth;

/// The baselines of one build.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Section {
    pub(super) cases: BTreeMap<String, Figures>,
    pub(super) growth: BTreeMap<String, Growth>,
}

pub(super) struct Baseline {
    pub(super) path: PathBuf,
    /// `None` if there is no file.
    pub(super) document: Option<DocumentMut>,
    pub(super) sections: BTreeMap<Build, Section>,
    pub(super) has_crlf: bool,
}

/// What is wrong, and at which bytes of the text.
struct ParseError(Option<Range<usize>>, Problem);

impl Baseline {
    pub(super) fn read(path: &Path) -> Result<Self, BenchError> {
        let mut baseline = Self { path: path.to_owned(), document: None, sections: BTreeMap::new(), has_crlf: false };
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(baseline),
            result => result.map_err(|error| BenchError::Unreadable(path.to_owned(), error))?,
        };
        let at = |before: &[u8], cause: Problem| {
            BenchError::BadBaseline(path.to_owned(), before.split(|&byte| byte == b'\n').count(), cause)
        };
        let text = decode(&bytes).map_err(|valid| at(&bytes[..valid], Problem::NotText))?;
        baseline.has_crlf = text.contains("\r\n");
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let (document, sections) = parse(&text)
            .map_err(|ParseError(span, cause)| at(&text.as_bytes()[..span.map_or(0, |span| span.start)], cause))?;
        Ok(Self { document: Some(document), sections, ..baseline })
    }
}

/// Decodes UTF-8, or the UTF-16 that Windows tools write. The error is the position of the first bad byte.
fn decode(bytes: &[u8]) -> Result<String, usize> {
    let wide = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<u16>>()).map_err(|_| 0_usize)
    };
    let text = match bytes {
        [0xff, 0xfe, ..] => wide(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] => wide(u16::from_be_bytes)?,
        _ => str::from_utf8(bytes).map_err(|error| error.valid_up_to())?.to_owned(),
    };
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn parse(text: &str) -> Result<(DocumentMut, BTreeMap<Build, Section>), ParseError> {
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        if ["<<<<<<<", "=======", ">>>>>>>", "|||||||"].iter().any(|marker| line.starts_with(marker)) {
            return Err(ParseError(Some(start..start), Problem::Conflict));
        }
        start += line.len();
    }
    let document = Document::parse(text).map_err(|error| {
        let line =
            text.get(..error.span().map_or(0, |span| span.start)).map_or(0, |before| before.matches('\n').count());
        let has_odd_space = text.lines().nth(line).is_some_and(|line| line.contains('\u{a0}'));
        ParseError(error.span(), Problem::NotToml(error.into(), has_odd_space))
    })?;
    let version = document.get("version").ok_or(ParseError(None, Problem::NoVersion))?;
    match version.as_value().map(|version| number(version, Metric::Allocs)) {
        Some(Ok(1)) => {}
        Some(Ok(newer @ 2..)) => return Err(ParseError(version.span(), Problem::Newer(newer))),
        _ => return Err(ParseError(version.span(), Problem::BadVersion)),
    }

    let mut sections = BTreeMap::new();
    for (target, profiles) in document.iter().filter(|(key, _)| *key != "version") {
        for (profile, cases) in table(target, profiles)?.iter() {
            let section: &mut Section =
                sections.entry(Build { target: target.to_owned(), profile: profile.to_owned() }).or_default();
            for (name, case) in table(profile, cases)?.iter() {
                read_case(section, name, case)?;
            }
        }
    }
    Ok((document.into_mut(), sections))
}

fn table<'a>(key: &str, item: &'a Item) -> Result<&'a dyn TableLike, ParseError> {
    item.as_table_like().ok_or_else(|| ParseError(item.span(), Problem::OutOfPlace(key.to_owned())))
}

fn read_case(section: &mut Section, name: &str, item: &Item) -> Result<(), ParseError> {
    let case = table(name, item)?;
    only_keys(case, &["sites", "growth"])?;
    if let Some(growth) = case.get("growth") {
        let class = Growth::ALL
            .into_iter()
            .find(|class| growth.as_str().is_some_and(|text| text.trim().eq_ignore_ascii_case(class.name())));

        section.growth.insert(name.to_owned(), class.ok_or(ParseError(growth.span(), Problem::BadGrowth))?);
        if case.len() == 1 {
            return Ok(());
        }
    }
    let mut figures = Figures::default();
    for metric in Metric::ALL {
        let value = case.get(metric.key()).and_then(Item::as_value);
        let span = item.span().or_else(|| case.iter().next()?.1.span());
        let missing = || ParseError(span, Problem::NoFigure(name.to_owned(), metric.key()));
        figures.totals[metric as usize] = spread(value.ok_or_else(missing)?, metric)?;
    }
    for (site, span) in case.get("sites").map(site_tables).transpose()?.unwrap_or_default() {
        let (key, shares) = read_site(site, span)?;
        figures.sites.insert(key, shares);
    }
    section.cases.insert(name.to_owned(), figures);
    Ok(())
}

fn only_keys(table: &dyn TableLike, others: &[&'static str]) -> Result<(), ParseError> {
    let known: Vec<&str> = Metric::ALL.into_iter().map(Metric::key).chain(others.iter().copied()).collect();
    match table.iter().find(|(key, _)| !known.contains(key)) {
        Some((key, item)) => Err(ParseError(item.span(), Problem::UnknownKey(key.to_owned(), known))),
        None => Ok(()),
    }
}

type SiteTable<'a> = (&'a dyn TableLike, Option<Range<usize>>);

fn site_tables(sites: &Item) -> Result<Vec<SiteTable<'_>>, ParseError> {
    let tables = match sites {
        Item::ArrayOfTables(tables) => {
            Some(tables.iter().map(|table| (table as &dyn TableLike, table.span())).collect())
        }
        _ => sites.as_array().and_then(|array| {
            array.iter().map(|site| Some((site.as_inline_table()? as &dyn TableLike, site.span()))).collect()
        }),
    };
    tables.ok_or(ParseError(sites.span(), Problem::BadSites))
}

pub(super) fn site_key(site: &dyn TableLike) -> Option<SiteKey> {
    let text = |key: &str| site.get(key)?.as_str().map(str::to_owned);
    Some(SiteKey { file: text("file")?, code: text("code")? })
}

fn read_site(site: &dyn TableLike, span: Option<Range<usize>>) -> Result<(SiteKey, PerMetric<u64>), ParseError> {
    only_keys(site, &["file", "code"])?;
    let key = site_key(site).ok_or(ParseError(span, Problem::BadSite))?;
    let mut shares = PerMetric::default();
    for metric in Metric::ALL {
        shares[metric as usize] =
            site.get(metric.key()).and_then(Item::as_value).map_or(Ok(0), |value| number(value, metric))?;
    }
    Ok((key, shares))
}

pub(super) fn same_spread(value: &Value, metric: Metric, other: Spread) -> bool {
    spread(value, metric).is_ok_and(|spread| spread == other)
}

fn spread(value: &Value, metric: Metric) -> Result<Spread, ParseError> {
    let ends = match value.as_array() {
        Some(ends) => ends.iter().map(|end| number(end, metric)).collect::<Result<Vec<u64>, ParseError>>()?,
        None => vec![number(value, metric)?; 2],
    };
    match ends[..] {
        [low, high] if low <= high => Ok(Spread { low, high }),
        _ => Err(ParseError(value.span(), Problem::BadSpread)),
    }
}

fn number(value: &Value, metric: Metric) -> Result<u64, ParseError> {
    let number = match value {
        Value::Integer(number) => u64::try_from(*number.value()).ok(),
        Value::Float(number) => Some(*number.value() as u64).filter(|&whole| whole as f64 == *number.value()),
        // A count such as "1.234" is refused, since the dot may be a thousands separator.
        Value::String(text) if metric == Metric::Allocs => text.value().trim().parse().ok(),
        Value::String(text) => text.value().trim().parse::<bytesize::ByteSize>().ok().map(|size| size.0),
        _ => None,
    };
    let problem = if metric == Metric::Allocs { Problem::BadCount } else { Problem::BadSize };
    number.ok_or_else(|| ParseError(value.span(), problem(value.clone().decorated("", "").to_string())))
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = include_str!("../../../tests/fixtures/baseline-v1.toml");

    #[test]
    fn version_1_is_read_whole() {
        let (_, sections) = parse(VERSION_1).ok().unwrap();
        let section = &sections[&Build { target: "x86_64-linux-gnu".into(), profile: "debug".into() }];
        assert_eq!(section.cases.keys().collect::<Vec<_>>(), ["fixed", "noisy", "sized/10"]);
        assert_eq!(
            section.cases["noisy"].totals.map(|spread| (spread.low, spread.high)),
            [(3, 5), (1000, 2400), (800, 800), (0, 16)]
        );
        let site = SiteKey { file: "benches/memory.rs".into(), code: "vec![0_u8; 12 << 20]".into() };
        assert_eq!(section.cases["fixed"].sites[&site], [1, 12 << 20, 12 << 20, 0]);
        assert_eq!(section.growth["sized"], Growth::Linear);
    }

    #[test]
    fn damage_never_panics_and_is_placed_inside_the_file() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut refused = 0;
        for _ in 0..3000 {
            let mut text = VERSION_1.to_owned();
            let at = random.usize(..text.len() - 9);
            text.replace_range(
                at..at + random.usize(..9),
                random.choice(["", "\n", "[", "\"", "-1", "=", "9e99", "{}", "."]).unwrap(),
            );
            if let Err(ParseError(span, cause)) = parse(&text) {
                assert!(!cause.to_string().is_empty() && span.is_none_or(|span| span.start <= text.len()));
                refused += 1;
            }
        }
        assert!(refused > 1500);
    }
}
