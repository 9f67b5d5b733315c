//! Why a process cannot be asked.

use std::io;
use std::path::PathBuf;

use crate::error::error_type;

const RECORD: &str = "or start it with HEAPTALLY_OUT=FOLDER, and it can be asked without them";

error_type! {
    ControlError {
        NoProcess(pid: u32) => NotFound, "there is no process {pid}";
        Stopped(pid: u32) => ResourceBusy, "process {pid} is stopped, and cannot answer until it is continued";
        NoRights(pid: u32) => PermissionDenied,
            "attaching to process {pid} takes the rights of a debugger: use sudo, {RECORD}";
        NoLine(pid: u32) => Unsupported, "process {pid} lacks the line `heaptally::install!();`, and was left untouched";
        OlderRelease(pid: u32) => Unsupported,
            "process {pid} has an older release of heaptally, which cannot be asked, and was left untouched";
        OtherRelease => Unsupported, "the process has a release of heaptally that this one does not know: upgrade the command";
        NoRecorder(pid: u32) => Unsupported, "process {pid} was built without heaptally's feature `record`, so it cannot answer";
        TurnedOff(pid: u32) => PermissionDenied, "process {pid} refuses, since it was started with HEAPTALLY_ATTACH=off";
        Privileged(pid: u32) => PermissionDenied, "process {pid} refuses, since it is setuid or has special rights";
        Idle(pid: u32, seconds: u64) => TimedOut,
            "process {pid} did not answer within {seconds} s, and the request is withdrawn. It answers when it next \
             allocates: give it some work, and ask again";
        Unreachable(pid: u32) => TimedOut, "process {pid} took the request, but its socket cannot be reached from here";
        NoThread(pid: u32, cause: io::Error) => cause.kind(), "process {pid} cannot start a thread or a socket: {cause}";
        Filtered => PermissionDenied,
            "the process has a seccomp filter, which might kill it for a new thread, socket or child; --force goes ahead";
        NotListening(folder: PathBuf, cause: io::Error) => cause.kind(),
            "no process answers in {}: {cause}. It has ended, is of an older release, or is another user's", folder.display();
        Refused(why: String) => Other, "the process refuses: {why}";
        Silent => TimedOut, "the process has not answered for five minutes";
        Broken(cause: io::Error) => ConnectionAborted, "the process stopped answering: {cause}";
    }
}
