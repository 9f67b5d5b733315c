//! A tokio service under load, with the logger, the recorder and scrapes on.
//!
//! ```text
//! cargo bench --bench soak -- [MINUTES]
//! ```
//!
//! It fails unless heaptally's own memory is flat and the counters come back to
//! where they started. All traffic is within this process, on loopback.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::{Path, State};
use heaptally::{Logger, Recorder};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

heaptally::install!();

const CLIENTS: u64 = 16;
const MIB: f64 = 1024.0 * 1024.0;

static REQUESTS: AtomicU64 = AtomicU64::new(0);
static SCRAPES: AtomicU64 = AtomicU64::new(0);

type Cache = Arc<Mutex<HashMap<u64, (Value, Vec<f32>)>>>;

/// Replaces one of 2,000 cached documents, each with a labelled buffer.
async fn answer(State(cache): State<Cache>, Path(id): Path<u64>) -> String {
    let entry = heaptally::tag("cache", || {
        let features = vec![0.5_f32; 1 + id as usize % 20_000];
        heaptally::tensor::label(&features, "features");
        ((0..id % 30).map(|index| json!({ "index": index, "name": id.to_string() })).collect::<Value>(), features)
    });
    let text = tokio::task::spawn_blocking(move || (entry.0.to_string(), entry));
    let (text, entry) = text.await.expect("the task ends");
    cache.lock().expect("no holder panics").insert(id % 2000, entry);
    text
}

async fn get(address: SocketAddr, path: &str) {
    let (mut stream, mut reply) = (tokio::net::TcpStream::connect(address).await.expect("it listens"), Vec::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.expect("it reads");
    stream.read_to_end(&mut reply).await.expect("it answers");
    assert_eq!(&reply[9..12], b"200");
}

/// Serves for `time`, and returns the median of heaptally's own bytes in each tenth of it.
fn serve(time: Duration, metrics: SocketAddr) -> [u64; 10] {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build().expect("a runtime");
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).expect("a port");
    let address = listener.local_addr().expect("an address");
    let app = axum::Router::new().route("/{id}", axum::routing::get(answer)).with_state(Cache::default());
    runtime.spawn(async { axum::serve(listener, app).await });
    let (end, mut tasks) = (Instant::now() + time, Vec::new());
    for seed in 0..CLIENTS {
        tasks.push(runtime.spawn(async move {
            let mut random = fastrand::Rng::with_seed(seed);
            while Instant::now() < end {
                get(address, &format!("/{}", random.u32(..))).await;
                REQUESTS.fetch_add(1, Ordering::Relaxed);
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }));
    }
    tasks.push(runtime.spawn(async move {
        for path in ["/metrics", "/debug/pprof/heap"].into_iter().cycle().take_while(|_| Instant::now() < end) {
            get(metrics, path).await;
            SCRAPES.fetch_add(1, Ordering::Relaxed);
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }));
    let own = [(); 10].map(|()| {
        let mut readings = [(); 21].map(|()| (std::thread::sleep(time / 210), heaptally::overhead().own_bytes).1);
        readings.sort_unstable();
        readings[10]
    });
    tasks.into_iter().for_each(|task| runtime.block_on(task).expect("a client ends"));
    own
}

fn main() {
    if !std::env::args().any(|arg| arg == "--bench") {
        return;
    }
    let minutes = std::env::args().find_map(|arg| arg.parse::<f64>().ok()).unwrap_or(10.0);
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("soak");
    let recorder = Recorder::new(folder).start().expect("a recorder");
    let logger = Logger::every(Duration::from_secs(2)).start(|report| drop(report.to_string())).expect("a logger");
    let metrics = heaptally::http::serve(0).expect("a server").address();
    // The first run leaves the libraries' lazy statics. The last threads to exit may lag.
    let at_rest = || (std::thread::sleep(Duration::from_millis(300)), heaptally::stats()).1;
    serve(Duration::from_secs(2), metrics);
    let (before, own, after) = (at_rest(), serve(Duration::from_secs_f64(60.0 * minutes), metrics), at_rest());
    logger.cancel();

    let files = std::fs::read_dir(recorder.path()).expect("a recording");
    let disk: u64 = files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum();
    println!(
        "{REQUESTS:?} requests, {SCRAPES:?} scrapes, {} allocations, {:.1} MiB recorded",
        after.num_allocs,
        disk as f64 / MIB
    );
    println!("own MiB in each tenth: {:.2?}", own.map(|bytes| bytes as f64 / MIB));
    let live = [before, after].map(|stats| (stats.bytes_in_use, stats.blocks_in_use));
    println!("live bytes and blocks before and after: {live:?}; peak {:.1} MiB", after.peak_bytes_in_use as f64 / MIB);
    assert!(own[9] <= own[4] + (1 << 20), "own memory grew in the second half");
    assert_eq!(live[0], live[1], "the counters did not come back");
}
