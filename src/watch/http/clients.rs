//! The server's open connections. They are few, so a client that keeps the server waiting gives way to a new one.

use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use crate::sys::lock;

const MAX_CLIENTS: usize = 16;
/// How many clients may wait for a profile of some `?seconds=`, so that they cannot take every place.
const MAX_WAITING: usize = MAX_CLIENTS / 2;

pub(super) struct Client {
    pub(super) stream: TcpStream,
    /// From when the connection may be closed to make room. `None` while it is the server's turn.
    expendable_from: Mutex<Option<Instant>>,
    /// Each client that waits holds a count of this.
    waiting: Weak<()>,
}

impl Client {
    /// Says that the server now waits for the client, which keeps its place for at least `grace`.
    pub(super) fn await_for(&self, grace: Duration) {
        *lock(&self.expendable_from) = Some(Instant::now() + grace);
    }

    /// Says that the server now works for the client.
    pub(super) fn serve(&self) {
        *lock(&self.expendable_from) = None;
    }

    /// A token that lets the client wait for a long time, unless too many do.
    pub(super) fn waiting_token(&self) -> Option<Arc<()>> {
        self.waiting.upgrade().filter(|token| Arc::strong_count(token) <= MAX_WAITING + 1)
    }
}

#[derive(Default)]
pub(super) struct Clients {
    open: Vec<Weak<Client>>,
    waiting: Arc<()>,
}

impl Clients {
    /// Waits until there is room for one more. Further clients wait in the kernel's queue.
    pub(super) fn admit(&mut self, stream: TcpStream) -> Arc<Client> {
        loop {
            self.open.retain(|client| client.strong_count() > 0);
            if self.open.len() < MAX_CLIENTS {
                break;
            }
            let is_idle =
                |client: &Arc<Client>| lock(&client.expendable_from).is_some_and(|from| from <= Instant::now());
            // Closing it ends its thread's read or write.
            if let Some(idle) = self.open.iter().filter_map(Weak::upgrade).find(is_idle) {
                let _ = idle.stream.shutdown(Shutdown::Both);
            }
            thread::sleep(Duration::from_millis(1));
        }
        let client = Arc::new(Client { stream, expendable_from: None.into(), waiting: Arc::downgrade(&self.waiting) });
        self.open.push(Arc::downgrade(&client));
        client
    }
}
