//! Hadoop's variable-length numbers, which are not protobuf's, and byte strings that start with one.

/// Numbers from here to 127 take one byte. A lower byte gives the sign and length of what follows.
const LEAST_DIRECT: i8 = -112;

/// Appends a count or a size.
pub fn write_number(number: u64, out: &mut Vec<u8>) {
    let bytes = number.to_be_bytes();
    let significant = &bytes[number.leading_zeros() as usize / 8..];
    if number <= 127 {
        out.push(number as u8);
    } else {
        out.push((LEAST_DIRECT - significant.len() as i8) as u8);
        out.extend(significant);
    }
}

/// Takes a count or a size, and refuses a negative number.
pub fn read_number(rest: &mut &[u8]) -> Option<u64> {
    match *rest.split_off_first()? as i8 {
        direct @ 0.. => Some(direct as u64),
        marker @ -120..LEAST_DIRECT => {
            let bytes = rest.split_off(..(LEAST_DIRECT - marker) as usize)?;
            Some(bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
        }
        _ => None,
    }
}

/// Appends bytes, after their length.
pub fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_number(bytes.len() as u64, out);
    out.extend(bytes);
}

/// Takes what [`write_bytes`] wrote.
pub fn read_bytes(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let length = read_number(rest)?.try_into().ok()?;
    rest.split_off(..length).map(Vec::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_written_as_java_writes_them() {
        for (number, bytes) in
            [(0, &[0][..]), (127, &[127]), (128, &[0x8f, 128]), (70_000, &[0x8d, 1, 0x11, 0x70])]
        {
            let mut written = Vec::new();
            write_number(number, &mut written);
            assert_eq!((&*written, read_number(&mut &*written)), (bytes, Some(number)));
        }
        assert_eq!([&[0xff][..], &[0x87, 1], &[0x8e, 1]].map(|mut bad| read_number(&mut bad)), [None; 3]);
    }
}
