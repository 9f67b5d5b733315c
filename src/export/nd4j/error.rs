//! Why a log cannot be read, or a value cannot be written.

use crate::error::error_type;

error_type! {
    ReadError {
        PastEnd(offset: u64, length: u64) => InvalidData, "offset {offset} is past the end of the log, at {length}";
        BadFrame(offset: u64, cause: FrameError) => InvalidData, "no valid ND4J frame at offset {offset}: {cause}";
    }
}

error_type! {
    /// `Unsupported` is not damage: the reader keeps such content as bytes.
    FrameError {
        HeaderLength(bytes: usize) => InvalidData, "its header's length is {bytes} bytes";
        ContentLength(bytes: usize) => InvalidData, "its content's length is {bytes} bytes, and the limit is 1 GiB";
        BadOffset => InvalidData, "an offset points outside the frame";
        Expands => InvalidData, "the frame expands to more than 32 times its size";
        BadShape(bytes: usize) => InvalidData, "an array's shape does not fit its {bytes} bytes";
        BadEdges(bins: usize, edges: usize) => InvalidData, "a histogram has {bins} bins and {edges} edges";
        Unsupported => Unsupported, "unsupported";
    }
}

error_type! {
    WriteError {
        AfterMarker => InvalidInput, "the log has its marker already, and only events can follow it";
        BeforeMarker => InvalidInput, "events come after the marker: call `start_events`";
        NameAsEvent => InvalidInput, "only `register_name` writes a name";
        Unregistered(name: String) => InvalidInput, "the name {name:?} is not registered: call `register_name`";
        TooLarge => InvalidInput, "a frame's header cannot be more than 64 KiB, nor its content more than 1 GiB";
        Unreadable(cause: FrameError) => InvalidInput, "{cause}";
        BadShape(shape: Vec<usize>, len: usize) => InvalidInput, "an array of shape {shape:?} cannot have {len} elements";
        NotScalar(len: usize) => InvalidInput, "a scalar cannot have {len} elements";
        BadLabels(bins: usize, labels: usize) => InvalidInput, "{bins} bins cannot have {labels} labels";
        BadRange(min: f64, max: f64) => InvalidInput, "a histogram's max, {max}, is not above its min, {min}";
        BadEdges(bins: usize, lower: usize, upper: usize) => InvalidInput,
            "{bins} bins cannot have {lower} lower and {upper} upper edges";
    }
}

pub(super) type Decoded<T> = Result<T, FrameError>;
pub(super) type Built<T> = Result<T, WriteError>;
