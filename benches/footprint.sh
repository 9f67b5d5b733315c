#!/usr/bin/env bash
# What heaptally adds to a small axum service: crates, CPU time of a cold release build, and stripped size.
# Usage: benches/footprint.sh [ROUNDS]. The builds take turns, so that a noisy machine slows them alike.
# It fails if the lean features add more than 1.1 MB.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
service=$(mktemp -d)
trap 'rm -rf "$service"' EXIT
cd "$service"
mkdir src
cp "$checkout/Cargo.lock" .
cat >Cargo.toml <<END
[package]
name = "service"
version = "0.1.0"
edition = "2024"

[features]
bare = []
lean = ["heaptally/mimalloc", "heaptally/record-lean"]
defaults = ["heaptally/default"]

[dependencies]
axum = "0.8"
tokio = { version = "1", features = ["macros", "net", "rt-multi-thread"] }
heaptally = { path = "$checkout", optional = true, default-features = false }

[profile.release]
debug = "line-tables-only"
END
cat >src/main.rs <<'END'
#[cfg(feature = "heaptally")]
heaptally::install!();

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let app = axum::Router::new().route("/", axum::routing::get(|| async { "hello" }));
    axum::serve(tokio::net::TcpListener::bind("127.0.0.1:0").await?, app).await
}
END
cargo fetch --quiet

declare -A bytes
echo "| Features | Crates | User s | System s | Stripped bytes |"
for _ in $(seq "${1:-1}"); do
    for features in bare lean defaults; do
        rm -rf target
        crates=$(cargo tree --features "$features" --edges normal,build --prefix none | cut -d' ' -f1,2 | sort -u | wc -l)
        TIMEFORMAT='%0U | %0S'
        seconds=$({ time cargo build --quiet --release --target-dir target --features "$features" 2>&3; } 3>&2 2>&1)
        strip target/release/service -o stripped
        bytes[$features]=$(wc -c <stripped)
        echo "| $features | $crates | $seconds | ${bytes[$features]} |"
    done
done
added=$((bytes[lean] - bytes[bare]))
((added <= 1100000)) || { echo "the lean features add $added bytes, which is over 1.1 MB" >&2 && exit 1; }
