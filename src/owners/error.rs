//! Why a scan can fail.

use std::io;

use crate::error::error_type;

error_type! {
    ScanError {
        NotTracking => InvalidInput,
            "retainers are not tracked: call `heaptally::track_retainers()` before the blocks of interest are \
             allocated, or set HEAPTALLY_RETAINERS=1";
        Unreadable(cause: io::Error) => cause.kind(),
            "cannot scan for retainers, since memory cannot be read through the kernel: {cause}";
        NoProc => NotFound, "/proc is not mounted, or no file can be opened";
        TooLarge => OutOfMemory, "the heap has more than two billion blocks or pointers";
    }
}
