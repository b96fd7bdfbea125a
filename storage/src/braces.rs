//! The patterns that a glob's `{a,b}` stand for.

const MAX_ALTERNATIVES: usize = 100_000;
/// Of all patterns, the half-expanded ones included, which bounds the time too.
const MAX_BYTES: usize = 32 << 20;
/// Marks, in a pattern, where a choice within one name was made. No path holds it.
const CHOSEN: u8 = 0;

/// The error says which limit the pattern is over.
pub(crate) fn expand(pattern: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let (mut open, mut done, mut bytes) = (vec![pattern.to_vec()], Vec::new(), 0);
    while let Some(pattern) = open.pop() {
        let Some(alternatives) = alternatives(&pattern) else {
            done.push(pattern);
            continue;
        };
        for alternative in alternatives {
            bytes += alternative.len();
            open.push(alternative);
            if open.len() + done.len() > MAX_ALTERNATIVES || bytes > MAX_BYTES {
                return Err(format!(
                    "over {MAX_ALTERNATIVES} alternatives, or {} MiB of them",
                    MAX_BYTES >> 20
                ));
            }
        }
    }
    Ok(done.into_iter().filter_map(without_marks).collect())
}

/// The patterns that the first innermost `{a,b}` stands for, if there is one. `[,]` is a plain comma.
fn alternatives(pattern: &[u8]) -> Option<impl Iterator<Item = Vec<u8>>> {
    let is_plain = |at: usize| pattern[..at].ends_with(b"[") && pattern[at + 1..].starts_with(b"]");
    let mut cuts = Vec::new();
    for (at, byte) in pattern.iter().enumerate() {
        match (byte, cuts.first()) {
            (b'{' | b',' | b'}', _) if is_plain(at) => {}
            (b'{', _) => cuts = vec![at],
            (b',', Some(_)) => cuts.push(at),
            (b'}', Some(&start)) => {
                cuts.push(at);
                let mark: &[u8] = if pattern[start..at].contains(&b'/') { &[] } else { &[CHOSEN] };
                let choices = (1..cuts.len()).map(move |end| &pattern[cuts[end - 1] + 1..cuts[end]]);
                return Some(
                    choices.map(move |choice| [&pattern[..start], choice, mark, &pattern[at + 1..]].concat()),
                );
            }
            _ => {}
        }
    }
    None
}

/// `None` if choices have left a name that no file has. As in Hadoop, `data/{a,}` is not `data` too.
fn without_marks(mut pattern: Vec<u8>) -> Option<Vec<u8>> {
    let is_no_name = |name: &[u8]| {
        let left: Vec<_> = name.iter().copied().filter(|&byte| byte != CHOSEN).collect();
        left.len() < name.len() && matches!(&left[..], b"" | b"." | b"..")
    };
    let is_possible = !pattern.split(|&byte| byte == b'/').any(is_no_name);
    pattern.retain(|&byte| byte != CHOSEN);
    is_possible.then_some(pattern)
}
