//! A tokio server under load, with its clients in the same process.

use std::io;
use std::net::SocketAddr;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::workloads::Batch;

const CLIENTS: usize = 16;
const REQUESTS: usize = 25;

/// Answers each line of JSON from a task of its own.
async fn serve(stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (reader, mut writer) = stream.into_split();
    let mut lines = BufReader::new(reader).lines();
    while let Some(line) = lines.next_line().await? {
        let answer = tokio::spawn(async move {
            let request: Value = serde_json::from_str(&line)?;
            let items =
                (0..4).map(|index| json!({ "id": index, "name": format!("item {index} of {}", request["user"]) }));
            io::Result::Ok(format!("{}\n", json!({ "request": request, "items": Value::from_iter(items) })))
        });
        writer.write_all(answer.await??.as_bytes()).await?;
    }
    Ok(())
}

async fn ask(mut stream: BufReader<TcpStream>) -> io::Result<BufReader<TcpStream>> {
    for page in 0..REQUESTS {
        stream.write_all(format!("{}\n", json!({ "user": "someone", "page": page })).as_bytes()).await?;
        let mut answer = String::new();
        stream.read_line(&mut answer).await?;
        assert_eq!(serde_json::from_str::<Value>(&answer)?["request"]["page"], page);
    }
    Ok(stream)
}

async fn connect(address: SocketAddr) -> io::Result<BufReader<TcpStream>> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true).map(|()| BufReader::new(stream))
}

/// Each of the clients makes its requests in turn, on two worker threads.
pub fn workload() -> io::Result<Batch> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_io().build()?;
    let (listener, mut clients) = (runtime.block_on(TcpListener::bind("127.0.0.1:0"))?, Vec::new());
    for _ in 0..CLIENTS {
        clients.push(runtime.block_on(connect(listener.local_addr()?))?);
        runtime.spawn(serve(runtime.block_on(listener.accept())?.0));
    }
    Ok(Box::new(move || {
        let done = runtime.block_on(async { JoinSet::from_iter(clients.drain(..).map(ask)).join_all().await });
        clients.extend(done.into_iter().map(|client| client.expect("the server answers")));
        1
    }))
}
