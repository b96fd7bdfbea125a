//! Permission bits as text.

const STICKY: u32 = 0o1000;

/// `rwxr-xr-x`.
pub fn symbolic(mode: u32) -> String {
    let letter = |(index, letter): (usize, char)| match (
        mode & (0o400 >> index) != 0,
        index == 8 && mode & STICKY != 0,
    ) {
        (true, true) => 't',
        (false, true) => 'T',
        (true, false) => letter,
        (false, false) => '-',
    };
    "rwxrwxrwx".chars().enumerate().map(letter).collect()
}

/// The mode that `chmod`'s argument makes of `old`, or `None` if the argument is malformed.
pub fn changed(change: &str, old: u32, is_folder: bool) -> Option<u32> {
    let octal = change.trim().trim_start_matches('+');
    if matches!(octal.len(), 3 | 4) && octal.bytes().all(|digit| digit.is_ascii_digit()) {
        return u32::from_str_radix(octal, 8).ok().filter(|&mode| mode <= 0o1777);
    }
    change.trim_end_matches(',').split(',').try_fold(old & 0o1777, |mode, clause| {
        let clause = clause.trim();
        let (who, rest) = clause.split_at(clause.find(['+', '-', '='])?);
        let (operator, rights) = rest.split_at(1);
        let scope = who.chars().try_fold(if who.is_empty() { 0o1777 } else { 0 }, |scope, letter| {
            Some(scope | [0o700, 0o70, STICKY | 0o7, 0o1777]["ugoa".find(letter)?])
        })?;
        let search = if is_folder || old & 0o111 != 0 { 0o111 } else { 0 };
        let bits = rights.chars().try_fold(0, |bits, letter| {
            Some(bits | [0o444, 0o222, 0o111, search, STICKY]["rwxXt".find(letter)?])
        })?;
        (!rights.is_empty()).then_some(match operator {
            "+" => mode | bits & scope,
            "-" => mode & !(bits & scope),
            _ => mode & !scope | bits & scope,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modes_are_octal_or_symbolic() {
        let on_file = |change| changed(change, 0o640, false).map(symbolic);
        for (change, text) in [
            ("1777", "rwxrwxrwt"),
            ("u+x,go=r", "rwxr--r--"),
            ("a+X", "rw-r-----"),
            ("-w", "r--r-----"),
            ("+t", "rw-r----T"),
        ] {
            assert_eq!(on_file(change).unwrap(), text, "{change}");
        }
        assert_eq!(changed("o+X", 0o700, true), Some(0o701));
        for malformed in ["", "77", "888", "4755", "u", "u+", "z+x", "u+é", "é"] {
            assert_eq!(on_file(malformed), None, "{malformed}");
        }
    }
}
