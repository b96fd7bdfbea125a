//! Making whole lines of logs that arrive cut anywhere.

/// An unfinished line is held back up to this many bytes.
const LONGEST_LINE: usize = 16 << 20;

/// Returns the lines that `more` completes, and leaves what follows the last of them in `held`.
pub(crate) fn take_whole_lines(held: &mut Vec<u8>, more: &[u8]) -> Vec<u8> {
    let end = match more.iter().rposition(|&byte| byte == b'\n') {
        Some(newline) => newline + 1,
        None if held.len() + more.len() > LONGEST_LINE => more.len(),
        None => {
            held.extend_from_slice(more);
            return Vec::new();
        }
    };
    let mut lines = std::mem::replace(held, more[end..].to_vec());
    lines.extend_from_slice(&more[..end]);
    lines
}
