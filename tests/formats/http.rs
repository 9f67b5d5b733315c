//! Metrics, and the server. All of it is on loopback.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};

use heaptally::export::Profile;
use heaptally::export::metrics::{self, Dialect};
use heaptally::http;
use serde_json::{Value, json};

use crate::common::project::{ROOT, scratch};
use crate::common::{Case, HOSTILE, Killed, eventually, output, program};
use crate::{block, cases, python};

pub const CASES: &[Case] = cases![
    both_routes_answer_and_change_no_figure,
    bad_and_silent_clients_hold_nobody_up,
    idle_connections_give_way_to_a_scrape,
    queries_are_answered_as_go_answers_them,
    go_pprof_reads_a_delta_the_text_and_the_allocations => needs("Go"),
    label_values_are_bounded_for_good,
    promtool_and_the_openmetrics_parser_accept_our_text => needs("promtool and the Python package prometheus-client"),
    prometheus_sums_two_processes => needs("Prometheus and Go"),
    program_serving => helper(),
];

fn ask(address: SocketAddr, request: &[u8]) -> std::io::Result<(String, Vec<u8>)> {
    let (mut stream, mut reply) = (TcpStream::connect(address)?, Vec::new());
    stream.write_all(request).and_then(|()| stream.read_to_end(&mut reply))?;
    let head = reply.windows(4).position(|it| it == b"\r\n\r\n").ok_or(std::io::ErrorKind::UnexpectedEof)?;
    Ok((String::from_utf8_lossy(&reply[..head]).into_owned(), reply[head + 4..].to_vec()))
}

fn get(address: SocketAddr, path: &str) -> Vec<u8> {
    ask(address, format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap().1
}

fn both_routes_answer_and_change_no_figure() {
    let (server, _kept) = (http::serve(0).unwrap(), block!(2 << 20));
    let address = server.address();
    assert!(
        address.ip().is_loopback() && http::serve(address.port()).unwrap_err().to_string().contains("cannot listen on")
    );
    let (before, (raw, usage)) =
        (heaptally::stats(), heaptally::measure(|| get(address, "/debug/pprof/heap?gc=1&symbols=later")));
    assert_eq!(
        (heaptally::stats().num_allocs - before.num_allocs, heaptally::overhead().symbol_bytes),
        (usage.num_allocs, 0)
    );
    for (body, has_names) in [(raw, false), (get(address, "/debug/pprof/heap"), true)] {
        let site = Profile::from_pprof(&body).unwrap().sites()[0].clone();
        assert_eq!((site.live_bytes().value, site.frames()[0].function().is_some()), (2097152.0, has_names));
    }
    let (head, body) =
        ask(address, b"GET /metrics HTTP/1.1\r\naccept: application/openmetrics-text;version=1.0.0\r\n\r\n").unwrap();
    assert!(head.contains("application/openmetrics-text") && body.ends_with(b"# EOF\n"), "{head}");
    assert!(
        String::from_utf8(get(address, "/metrics")).unwrap().contains("\nheaptally_largest_allocation_bytes 2097152\n")
    );
    server.stop();
    assert!(TcpStream::connect(address).is_err());
}

fn bad_and_silent_clients_hold_nobody_up() {
    let address = http::serve(0).unwrap().address();
    let _silent: Vec<TcpStream> = (0..8).map(|_| TcpStream::connect(address).unwrap()).collect();
    let long = format!("GET /{} HTTP/1.1\r\n\r\n", "x".repeat(20_000));
    let requests = [
        ("GET /other HTTP/1.1\r\n\r\n", 404),
        ("POST /metrics HTTP/1.1\r\n\r\nbody", 405),
        ("\0\0\r\n\r\n", 400),
        (&long, 431),
    ];
    for (request, status) in requests {
        assert!(ask(address, request.as_bytes()).unwrap().0.starts_with(&format!("HTTP/1.1 {status} ")), "{status}");
    }
    let (head, body) = ask(address, b"HEAD /metrics HTTP/1.1\r\n\r\n").unwrap();
    assert!(head.starts_with("HTTP/1.1 200 ") && body.is_empty(), "{head}");
}

/// If the scrape had waited for their time limits, nearly all would be closed by now.
fn idle_connections_give_way_to_a_scrape() {
    let address = http::serve(0).unwrap().address();
    let idle: Vec<TcpStream> = (0..50).map(|_| TcpStream::connect(address).unwrap()).collect();
    assert!(get(address, "/metrics").starts_with(b"# HELP"));
    let is_open = |stream: &&TcpStream| stream.set_nonblocking(true).and_then(|()| stream.peek(&mut [0])).is_err();
    assert!(idle.iter().filter(is_open).count() >= 8);
}

/// 8 MiB that are there from the start, and a thread that leaks from then on.
fn serve_a_leak() -> SocketAddr {
    block!(8 << 20).leak();
    fn leak_slowly() {
        loop {
            block!(1 << 16).leak();
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    }
    heaptally::set_sampling(heaptally::Sampling::Off);
    std::thread::spawn(leak_slowly);
    http::serve(0).unwrap().address()
}

fn queries_are_answered_as_go_answers_them() {
    let address = serve_a_leak();
    let largest = |path: &str| {
        let profile = Profile::from_pprof(&get(address, &format!("/debug/pprof/{path}"))).unwrap();
        profile.sites()[0].location().unwrap().short_function().unwrap()
    };
    assert_eq!(["heap", "heap?debug=1", "allocs?debug=0&gc=1"].map(largest), ["serve_a_leak"; 3]);
    assert!(largest("heap?seconds=1").ends_with("leak_slowly"));
    let (head, body) = ask(address, b"POST /debug/pprof/symbol HTTP/1.1\r\nContent-Length: 3\r\n\r\n0x1").unwrap();
    assert!(head.starts_with("HTTP/1.1 200 ") && body == b"num_symbols: 0\n", "{head}");
    assert!(get(address, "/debug/pprof/heap?debug=1").starts_with(b"heap profile: "));
    for query in ["seconds=0", "seconds=-1", "seconds=1s", "seconds=1&debug=1"] {
        let (head, _) = ask(address, format!("GET /debug/pprof/heap?{query} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        assert!(head.starts_with("HTTP/1.1 400 "), "{query}: {head}");
    }
    let refusing = "GET /metrics HTTP/1.1\r\nAccept: application/openmetrics-text;q=0, text/plain\r\n\r\n";
    assert!(ask(address, refusing.as_bytes()).unwrap().0.contains("text/plain"));
}

fn go_pprof_reads_a_delta_the_text_and_the_allocations() {
    let (address, folder) = (serve_a_leak(), scratch("go-routes"));
    for (path, heading, function) in [
        ("heap", "Type: inuse_space", "formats::http::serve_a_leak"),
        ("allocs", "Type: alloc_space", "formats::http::serve_a_leak"),
        ("heap?seconds=1", "Duration: 1s", "formats::http::serve_a_leak::leak_slowly"),
        ("heap?debug=1", "space", "serve_a_leak"),
        ("heap?symbols=later", "Type: inuse_space", ""),
    ] {
        let mut pprof = Command::new("go");
        pprof.args(["tool", "pprof", "-top", &format!("http://{address}/debug/pprof/{path}")]);
        let top = output(pprof.env("PPROF_TMPDIR", &folder)).ok().stdout;
        let (head, rows) = top.split_once("cum%\n").expect(&top);
        assert!(head.contains(heading) && rows.lines().next().unwrap().ends_with(function), "{path}: {top}");
    }
}

fn label_values_are_bounded_for_good() {
    let mut series = std::collections::HashSet::new();
    for round in 0..3 {
        let _kept: Vec<_> = (0..50)
            .map(|index| heaptally::tag(&format!("{round}-{index}{}", "é".repeat(200)), || block!(1 << 16)))
            .collect();
        let text = String::from_utf8(http::metrics(None).body).unwrap();
        let lines = text
            .lines()
            .filter(|line| line.starts_with("heaptally_tag_live_bytes"))
            .map(|line| line.split_once(' ').unwrap());
        assert_eq!(lines.clone().map(|(_, bytes)| bytes.parse::<u64>().unwrap()).sum::<u64>(), 50 << 16);
        series.extend(lines.map(|(name, _)| name.to_owned()));
    }
    assert!(series.len() == 33 && series.iter().all(|name| name.len() < 170), "{series:?}");
}

fn promtool_and_the_openmetrics_parser_accept_our_text() {
    let _kept = (heaptally::tag(HOSTILE, || block!(1 << 20)), heaptally::tensor::External::new(HOSTILE, 5, "x"));
    let file = scratch("metrics").join("metrics.txt");
    metrics::write(File::create(&file).unwrap(), Dialect::Prometheus).unwrap();
    assert!(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(File::open(&file).unwrap())
            .status()
            .unwrap()
            .success()
    );
    let (out, stats) = (File::create(&file).unwrap(), heaptally::stats());
    metrics::write(out, Dialect::OpenMetrics).unwrap();
    let read = python("open_metrics", &[&file]);
    for expected in [
        json!(["heaptally_live_bytes", "gauge", {}, stats.bytes_in_use]),
        json!(["heaptally_allocations_total", "counter", {}, stats.num_allocs]),
        json!(["heaptally_tag_live_bytes", "gauge", { "tag": HOSTILE }, 1 << 20]),
        json!(["heaptally_external_bytes", "gauge", { "device": HOSTILE }, 5]),
    ] {
        assert!(read.as_array().unwrap().contains(&expected), "{expected} in {read}");
    }
    output(Command::new("promtool").args(["test", "rules", &format!("{ROOT}/examples/prometheus/alerts.test.yml")]))
        .ok();
}

fn program_serving() {
    let _kept = heaptally::tag(HOSTILE, || block!(std::env::var("MIB").unwrap().parse::<usize>().unwrap() << 20));
    let mut line = String::with_capacity(9);
    let (mut input, _) = (std::io::stdin().lock(), std::io::stdout());
    println!("{}", heaptally::stats().bytes_in_use);
    input.read_line(&mut line).unwrap();
}

fn prometheus_sums_two_processes() {
    let first_line = |pipe: &mut dyn Read| BufReader::new(pipe).lines().next().unwrap().unwrap();
    let started = [3, 5].map(|mib| {
        let mut command = program("program_serving");
        command.env("MIB", mib.to_string()).env("HEAPTALLY_HTTP", "0");
        let mut child =
            Killed(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        let address = first_line(child.0.stderr.as_mut().unwrap()).replace("heaptally: serving on ", "");
        (first_line(child.0.stdout.as_mut().unwrap()).parse::<u64>().unwrap(), address, child)
    });
    let (folder, address) = (scratch("prometheus"), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let scrape = json!({ "job_name": "app", "scrape_interval": "200ms", "static_configs": [{ "targets": [started[0].1, started[1].1] }] });
    let config =
        json!({ "scrape_configs": [scrape], "rule_files": [format!("{ROOT}/examples/prometheus/alerts.yml")] });
    fs::write(folder.join("config.yml"), config.to_string()).unwrap();
    let mut prometheus = Command::new("prometheus");
    prometheus.args([
        "--config.file=config.yml",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address={address}"),
    ]);
    let _prometheus = Killed(prometheus.current_dir(&folder).stderr(Stdio::null()).spawn().unwrap());
    let query = |query: &str| {
        let (_, body) = ask(address, format!("GET /api/v1/query?query={query} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
        Some(serde_json::from_slice::<Value>(&body).ok()?["data"]["result"][0].clone())
    };
    eventually("two scrapes", || query("count(heaptally_live_bytes)").is_some_and(|result| result["value"][1] == "2"));
    assert_eq!(query("sum(heaptally_live_bytes)").unwrap()["value"][1], (started[0].0 + started[1].0).to_string());
    let by_tag = query("sum(heaptally_tag_live_bytes)by(tag)").unwrap();
    assert_eq!([&by_tag["metric"]["tag"], &by_tag["value"][1]], [HOSTILE, "8388608"]);

    let mut pprof = Command::new("go");
    pprof.args([
        "tool",
        "pprof",
        "-top",
        "-unit=B",
        "-tagfocus=script",
        &format!("http://{}/debug/pprof/heap", started[0].1),
    ]);
    let top = output(pprof.env("PPROF_TMPDIR", &folder)).ok().stdout;
    assert!(top.contains("accounting for 3145728B") && top.contains("program_serving"), "{top}");
}
