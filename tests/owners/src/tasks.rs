//! Owners in async programs.

use std::collections::HashMap;
use std::hint::black_box;
use std::sync::{Arc, RwLock};

use axum::extract::State;
use tokio::sync::Notify;

use crate::roots::App;
use crate::{Session, count, payload, report, session, wait};

pub const CASES: &[(&str, fn())] =
    &[("axum", behind_axum), ("cloned_state", cloned_state), ("async_main", async_main), ("tasks", parked_tasks)];

struct AppState {
    sessions: RwLock<HashMap<u64, Session>>,
    names: Vec<String>,
}

async fn handle(State(state): State<Arc<AppState>>) -> String {
    format!("{} of {}", state.sessions.read().unwrap().len(), state.names.len())
}

async fn wait_for_line() -> u64 {
    tokio::task::spawn_blocking(wait).await.unwrap()
}

#[tokio::main(worker_threads = 2)]
async fn behind_axum() {
    // The future keeps a stale copy of this map after it is moved.
    let mut sessions = HashMap::new();
    sessions.insert(0, session(0));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let state = Arc::new(AppState { sessions: RwLock::new(sessions), names: vec!["a name".repeat(9); 5000] });
    state.sessions.write().unwrap().extend((1..count()).map(|id| (id, session(id))));
    let weak = Arc::downgrade(&state);
    tokio::spawn(async move {
        let before = wait_for_line().await;
        *weak.upgrade().unwrap().sessions.write().unwrap() = HashMap::new();
        report(before);
        std::process::exit(0);
    });
    axum::serve(listener, axum::Router::new().route("/", axum::routing::get(handle)).with_state(state)).await.unwrap();
}

/// The other usual form of a service's state: each task has a clone, and the fields are shared.
#[derive(Clone)]
struct Handles {
    sessions: Arc<RwLock<HashMap<u64, Session>>>,
}

#[tokio::main(worker_threads = 2)]
async fn cloned_state() {
    let handles = Handles { sessions: Arc::new(RwLock::new((0..count()).map(|id| (id, session(id))).collect())) };
    for handles in vec![handles.clone(); 20] {
        tokio::spawn(async move {
            std::future::pending::<()>().await;
            drop(handles);
        });
    }
    let before = wait_for_line().await;
    *black_box(&handles).sessions.write().unwrap() = HashMap::new();
    report(before);
}

#[tokio::main(worker_threads = 2)]
async fn async_main() {
    let mut app = App::filled();
    let before = wait_for_line().await;
    app.sessions = HashMap::new();
    report(before);
    assert!(!app.recent.is_empty());
}

async fn serve(id: u64, done: Arc<Notify>) {
    let request = payload(id);
    wait_for_reply(&done).await;
    black_box(request);
}

async fn wait_for_reply(done: &Notify) {
    tokio::select! { () = done.notified() => {}, () = std::future::pending() => {} } // parked
}

#[tokio::main(worker_threads = 2)]
async fn parked_tasks() {
    let done = Arc::new(Notify::new());
    // The headers of these tasks stay in blocks that are reused.
    for id in 0..2000 {
        tokio::spawn(async move { drop(black_box(payload(id))) }).await.unwrap();
    }
    let mut tasks: Vec<_> = (0..count()).map(|id| tokio::spawn(serve(id, done.clone()))).collect();
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    let before = wait_for_line().await;
    done.notify_waiters();
    for task in tasks.drain(..) {
        task.await.unwrap();
    }
    report(before);
}
