//! Chooses the dialect of `/metrics` by a request's `Accept` header.

use crate::export::metrics::Dialect;

/// OpenMetrics if the header names it, and gives the older text no higher a q-value. A wildcard means the older text.
pub(super) fn dialect(accept: &str) -> Dialect {
    let accept = accept.to_ascii_lowercase();
    let quality = |media_type: &str| {
        let of_range = |range: &str| {
            let mut parts = range.split(';').map(str::trim);
            let is_it = parts.next() == Some(media_type);
            is_it.then(|| parts.find_map(|part| part.strip_prefix("q=")?.parse::<f32>().ok()).unwrap_or(1.0))
        };
        accept.split(',').filter_map(of_range).reduce(f32::max)
    };
    let open = quality("application/openmetrics-text").unwrap_or(0.0);
    // The most specific range that fits decides.
    let text = ["text/plain", "text/*", "*/*"].into_iter().find_map(quality).unwrap_or(0.0);
    if open > 0.0 && open >= text { Dialect::OpenMetrics } else { Dialect::Prometheus }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_higher_q_value_wins() {
        let prometheus = "application/openmetrics-text;version=1.0.0;q=0.5,text/plain;version=0.0.4;q=0.4,*/*;q=0.1";
        for open in
            [prometheus, "Application/OpenMetrics-Text", "text/plain;q=0, */*, application/openmetrics-text;q=0.2"]
        {
            assert_eq!(dialect(open), Dialect::OpenMetrics, "{open}");
        }
        for text in ["", "*/*", "application/openmetrics-text; q=0", "application/openmetrics-text;q=0.3, text/*;q=0.9"]
        {
            assert_eq!(dialect(text), Dialect::Prometheus, "{text}");
        }
    }
}
