//! Linux: what the standard library lacks for Unix sockets. Allocates.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

/// Calls `action` with a path to the file `name` in `folder` that is short enough for a socket's address.
pub(crate) fn with_short_path<R>(
    folder: &Path,
    name: &str,
    action: impl FnOnce(String) -> io::Result<R>,
) -> io::Result<R> {
    let folder = File::open(folder.join("."))?;
    action(format!("/proc/thread-self/fd/{}/{name}", folder.as_raw_fd()))
}

/// The process id and the user at the other end. The id is zero if that process is outside our namespace.
pub(crate) fn peer(stream: &UnixStream) -> io::Result<(u32, u32)> {
    let (mut peer, mut len) = (libc::ucred { pid: 0, uid: u32::MAX, gid: 0 }, size_of::<libc::ucred>() as u32);
    // SAFETY: the kernel writes at most `len` bytes into `peer`, and both are locals.
    let result = unsafe {
        libc::getsockopt(stream.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
    };
    if result == 0 { Ok((peer.pid as u32, peer.uid)) } else { Err(io::Error::last_os_error()) }
}

/// Whether `user` may read this process's memory. That is root, and the process's own user unless the process has
/// barred debuggers, as one that changes its user does.
pub(crate) fn may_inspect(user: u32) -> bool {
    // SAFETY: these calls only return numbers.
    user == 0 || unsafe { user == libc::geteuid() && libc::prctl(libc::PR_GET_DUMPABLE) == 1 }
}

/// Waits until a listener has a connection to accept, and returns whether it has.
pub(crate) fn has_connection(listener: &impl AsFd, timeout: Duration) -> bool {
    poll(listener, libc::POLLIN, timeout)
}

/// Waits until the other end has closed, and returns whether it has.
pub(crate) fn is_hung_up(stream: &UnixStream, timeout: Duration) -> bool {
    poll(stream, libc::POLLRDHUP, timeout)
}

fn poll(socket: &impl AsFd, events: i16, timeout: Duration) -> bool {
    let mut entry = libc::pollfd { fd: socket.as_fd().as_raw_fd(), events, revents: 0 };
    // SAFETY: the pointer is to one local entry.
    unsafe { libc::poll(&mut entry, 1, timeout.as_millis() as i32) > 0 }
}

/// Sends `words` with a file, and returns how many bytes went. This allocates nothing and takes no lock.
pub(super) fn send_with_file(socket: RawFd, words: &[usize], file: OwnedFd) -> usize {
    let mut data = libc::iovec { iov_base: words.as_ptr().cast_mut().cast(), iov_len: size_of_val(words) };
    // SAFETY: all zeros is valid for both structures. The second header is room for the descriptor, which follows the
    // first. The kernel only reads the locals and `words`.
    unsafe {
        let (mut message, mut control): (libc::msghdr, [libc::cmsghdr; 2]) = std::mem::zeroed();
        (control[0].cmsg_level, control[0].cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
        control[0].cmsg_len = libc::CMSG_LEN(size_of::<RawFd>() as u32) as _;
        (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
        (message.msg_controllen, message.msg_control) = (control[0].cmsg_len as _, control.as_mut_ptr().cast());
        libc::CMSG_DATA(message.msg_control.cast()).cast::<RawFd>().write_unaligned(file.as_raw_fd());
        libc::sendmsg(socket, &message, libc::MSG_NOSIGNAL).max(0) as usize
    }
}

/// A socket of ours. Some programs close the descriptors that they do not know, and reuse their numbers. This one is then
/// neither used nor closed again.
pub(crate) struct Descriptor<T: AsFd> {
    socket: Option<T>,
    inode: Option<u64>,
}

impl<T: AsFd> Descriptor<T> {
    pub(crate) fn new(socket: T) -> Self {
        Self { inode: inode(&socket), socket: Some(socket) }
    }

    pub(crate) fn get(&self) -> io::Result<&T> {
        self.socket.as_ref().filter(|socket| inode(socket) == self.inode).ok_or(io::ErrorKind::NotConnected.into())
    }
}

impl<T: AsFd> Drop for Descriptor<T> {
    fn drop(&mut self) {
        if self.get().is_err() {
            std::mem::forget(self.socket.take());
        }
    }
}

fn inode(socket: &impl AsFd) -> Option<u64> {
    // SAFETY: all zeros is a valid `stat`, and the pointer is to that local.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        (libc::fstat(socket.as_fd().as_raw_fd(), &mut status) == 0).then_some(status.st_ino as _)
    }
}

/// How many seccomp filters a thread has, given its folder in `/proc`. `None` if that cannot be read.
pub(crate) fn seccomp_filters(thread: &Path) -> Option<u32> {
    let status = std::fs::read(thread.join("status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = |row: &str| status.lines().find_map(|line| line.strip_prefix(row)?.trim().parse::<u32>().ok());
    // Kernels before 5.9 do not count them.
    Some(if value("Seccomp:").unwrap_or(0) == 0 { 0 } else { value("Seccomp_filters:").unwrap_or(u32::MAX).max(1) })
}
