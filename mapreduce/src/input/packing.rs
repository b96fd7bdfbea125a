//! Telling, from a file's name and first bytes, what stands between it and its records.

use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::Encoding;
use ryarn_storage::Status;

use crate::codec::Codec;

const HEAD_LENGTH: u64 = 512;
/// Where a tar file has its mark.
const TAR_MARK: Range<usize> = 257..263;

type Marks = &'static [&'static [u8]];

/// Formats that ryarn cannot read, by name, suffixes and first bytes.
const FOREIGN: &[(&str, &[&str], Marks)] = &[
    ("xz", &["xz", "txz"], &[b"\xfd7zXZ\0"]),
    ("LZMA", &["lzma"], &[b"\x5d\0\0"]),
    ("lzip", &["lz"], &[b"LZIP\x01"]),
    ("LZ4", &["lz4"], &[b"\x04\x22\x4d\x18", b"\x02\x21\x4c\x18"]),
    ("Snappy", &["snappy", "sz"], &[b"\xff\x06\0\0sNaPpY", b"\x82SNAPPY\0"]),
    ("LZO", &["lzo", "lzo_deflate"], &[b"\x89LZO\0"]),
    ("Brotli", &["br"], &[]),
    ("compress (.Z)", &[], &[b"\x1f\x9d"]),
    ("zip", &["zip"], &[b"PK\x03\x04", b"PK\x05\x06"]),
    ("7-Zip", &["7z"], &[b"7z\xbc\xaf\x27\x1c"]),
    ("RAR", &["rar"], &[b"Rar!\x1a\x07"]),
    ("Parquet", &["parquet"], &[b"PAR1", b"PARE"]),
    ("ORC", &["orc"], &[b"ORC"]),
    ("Avro", &["avro"], &[b"Obj\x01"]),
    ("Arrow", &["arrow", "feather"], &[b"ARROW1\0", b"FEA1"]),
    ("SequenceFile", &[], &[b"SEQ\x04", b"SEQ\x05", b"SEQ\x06"]),
    ("RCFile", &[], &[b"RCF\x01"]),
    ("UTF-32", &[], &[b"\xff\xfe\0\0", b"\0\0\xfe\xff"]),
];

/// How a file is wrapped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Packing {
    None,
    Utf16(&'static Encoding),
    Compressed(Codec),
}

impl Packing {
    /// Looks at a file that `is_text` or not, and refuses one that cannot be read.
    pub fn of_file(file: &Status, is_text: bool) -> Result<Self> {
        let head = read_head(file.location.open_version(file.version, 0..HEAD_LENGTH)?);
        head.map_err(Into::into)
            .and_then(|head| Self::of(Some(file.location.path()), &head, is_text))
            .with_context(|| format!("cannot read {}", file.location))
    }

    pub fn of(path: Option<&Path>, head: &[u8], is_text: bool) -> Result<Self> {
        let suffix = path.and_then(Path::extension).unwrap_or_default().to_string_lossy().to_lowercase();
        let head = if is_text { head } else { &[] };
        // Some of the marks are letters, which text may start with too. Hive separates fields with 1 to 3.
        let is_binary = head.iter().any(|byte| matches!(byte, 0 | 4..=8 | 0x0e..=0x1a | 0x1c..=0x1f));
        let is_utf8 = str::from_utf8(head).err().is_none_or(|error| error.error_len().is_none());
        let is_zlib = |first: u8, second: u8| {
            first & 0x8f == 8 && second & 0x20 == 0 && u16::from_be_bytes([first, second]).is_multiple_of(31)
        };
        let codec = match (head, suffix.as_str()) {
            ([0x1f, 0x8b, ..], _) => Some(Codec::Gzip),
            ([0x28, 0xb5, 0x2f, 0xfd, ..], _) => Some(Codec::Zstd),
            ([0x50..=0x5f, 0x2a, 0x4d, 0x18, ..], _) => Some(Codec::Zstd),
            ([b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', b'S', b'Y', ..], _) => Some(Codec::Bzip2),
            ([b'B', b'Z', b'h', _, 0x17, ..], _) => Some(Codec::Bzip2),
            (&[first, second, ..], _) if is_binary && !is_utf8 && is_zlib(first, second) => {
                Some(Codec::Deflate)
            }
            (_, "gz" | "gzip") => Some(Codec::Gzip),
            (_, "deflate") => Some(Codec::Deflate),
            (_, "bz2") => Some(Codec::Bzip2),
            (_, "zst" | "zstd") => Some(Codec::Zstd),
            _ => None,
        };
        let by_mark =
            FOREIGN.iter().find(|(.., marks)| is_binary && marks.iter().any(|mark| head.starts_with(mark)));
        let by_suffix = || {
            FOREIGN.iter().find(|(_, suffixes, _)| {
                (!is_text || is_binary || !is_utf8) && suffixes.contains(&suffix.as_str())
            })
        };
        if let Some((name, ..)) = by_mark.or_else(by_suffix) {
            ensure!(
                *name != "SequenceFile",
                "it is a SequenceFile; read it with `ryarn mr streaming -inputformat SequenceFileAsTextInputFormat`"
            );
            bail!(
                "it is in the {name} format; convert it to UTF-8 text, plain or in gzip, deflate, bzip2 or zstd"
            );
        }
        if matches!(head.get(TAR_MARK), Some(b"ustar\0" | b"ustar ")) && is_binary {
            bail!("it is a tar archive; unpack it, and name the folder");
        }
        Ok(match (codec, head) {
            (Some(codec), _) => Self::Compressed(codec),
            (None, [0xff, 0xfe, ..]) => Self::Utf16(encoding_rs::UTF_16LE),
            (None, [0xfe, 0xff, ..]) => Self::Utf16(encoding_rs::UTF_16BE),
            (None, _) => Self::None,
        })
    }
}

pub(super) fn read_head(input: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::with_capacity(HEAD_LENGTH as usize);
    input.take(HEAD_LENGTH).read_to_end(&mut head)?;
    Ok(head)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packing(name: &str, head: &[u8]) -> Result<Packing> {
        Packing::of(Some(Path::new(name)), head, true)
    }

    #[test]
    fn text_that_starts_like_a_format_is_text() {
        for head in ["ORCHESTRA\n", "PAR1 of 2\n", "SEQUENCE", "BZh9 hello world", "x^2 + 1\n", "ORCL\x01a"] {
            assert_eq!(packing("loja.com.br", head.as_bytes()).unwrap(), Packing::None, "{head}");
        }
    }

    #[test]
    fn foreign_formats_are_refused_by_name() {
        let cases: [(&str, &[u8], &str); 5] = [
            ("part-0", b"PAR1\x15\x04", "Parquet"),
            ("data", b"ORC\n\x06\x12\x04", "ORC"),
            ("a.SNAPPY", b"\0\0\0\x03", "Snappy"),
            ("a", &[&[0; 257][..], b"ustar  \0"].concat(), "tar archive"),
            ("misnamed.gz", b"\xfd7zXZ\0\0", "xz"),
        ];
        for (file, head, name) in cases {
            assert!(packing(file, head).unwrap_err().to_string().contains(name), "{file}");
        }
    }

    #[test]
    fn binary_records_may_start_with_any_bytes_so_their_suffix_decides() {
        assert!(Packing::of(Some(Path::new("part-m-0.xz")), b"", false).is_err());
        assert_eq!(Packing::of(Some(Path::new("part-m-0")), b"\x1f\x8b\x08", false).unwrap(), Packing::None);
    }
}
