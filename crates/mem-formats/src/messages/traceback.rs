//! The Python traceback that leads to a message.

use mem_trace::Origin;

use super::squeezed::Squeezed;

/// Of a message that repeats, this many copies are searched.
pub(super) const MAX_TRIES: usize = 8;
/// A traceback's frames, and the last of them and its message, lie within this many lines of one rank.
const MAX_GAP_LINES: usize = 6;
/// With the lines of other ranks among them.
const MAX_LINES: usize = 2000;
const MAX_LINE_BYTES: usize = 1024;

/// `place` is the message's, in the squeezed text.
pub(super) fn before(log: &Squeezed<'_>, place: usize) -> Option<Origin> {
    let index = log.line_index(place);
    let rank = log.lines[index].rank();
    let earlier = log.lines[..index].iter().rev().take(MAX_LINES);
    let mut frames = Vec::new();
    let mut gap = 0;
    for line in earlier.filter(|line| line.rank() == rank) {
        let text = &line.whole[..line.whole.floor_char_boundary(MAX_LINE_BYTES)];
        gap += 1;
        if let Some(frame) = frame(text) {
            frames.push(frame);
            gap = 0;
        } else if gap == MAX_GAP_LINES || text.contains("Traceback (") || text.contains("Error: ") {
            break;
        }
    }
    (!frames.is_empty()).then(|| Origin::of_python(frames, None, None, None))
}

/// `File "train.py", line 7, in step`.
fn frame(line: &str) -> Option<(&str, u64, &str)> {
    let (file, rest) = line.split_once("File \"")?.1.split_once("\", line ")?;
    let (number, function) = rest.split_once(", in ")?;
    Some((
        file,
        number.parse().ok()?,
        function.split_whitespace().next()?,
    ))
}
