//! Files as people really have them.

use std::io::Write;

use fastrand::Rng;
use ryarn_storage::Location;

use super::{echo, run};
use crate::codec::Codec;

const CODECS: [Codec; 4] = [Codec::Gzip, Codec::Deflate, Codec::Bzip2, Codec::Zstd];

fn compressed(codec: Codec, bytes: &[u8]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let file = Location::local(folder.path().join("file")).unwrap();
    let mut encoder = codec.encoder(file.create().unwrap()).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.end().unwrap().finish().unwrap();
    file.read().unwrap()
}

fn echoed(name: &str, bytes: &[u8]) -> String {
    run(&echo(), &[(name, bytes)], &[("mapred.max.split.size", "5".into())]).unwrap().text()
}

/// What `echo` writes, if records end at the first of `delimiters` that matches.
fn model(text: &str, delimiters: &[&str]) -> String {
    let (mut echoed, mut start, mut at) = (String::new(), 0, 0);
    while start < text.len() {
        match delimiters.iter().find(|delimiter| text[at..].starts_with(**delimiter)) {
            None if at < text.len() => at += 1,
            delimiter => {
                echoed += &format!("{start}\t{}\n", &text[start..at]);
                at += delimiter.map_or(0, |delimiter| delimiter.len());
                start = at;
            }
        }
    }
    echoed
}

#[test]
fn each_record_is_read_once_wherever_the_splits_fall() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let text: String =
            (0..random.usize(..40)).map(|_| ['a', 'b', '\n', '\r'][random.usize(..4)]).collect();
        let delimiter = [None, None, Some("b"), Some("ab\n"), Some("aa"), Some("aba")][random.usize(..6)];
        let mut settings = vec![("mapred.max.split.size", random.u8(1..12).to_string())];
        settings.extend(delimiter.map(|delimiter| ("textinputformat.record.delimiter", delimiter.into())));
        let delimiters = delimiter.map_or(vec!["\r\n", "\n", "\r"], |delimiter| vec![delimiter]);
        let echoed = run(&echo(), &[("in", text.as_bytes())], &settings).unwrap().text();
        assert_eq!(echoed, model(&text, &delimiters), "seed {seed}");
    }
}

#[test]
fn a_crlf_across_two_reads_ends_one_line() {
    for lead in ["", "a", "ab"] {
        let text = lead.to_owned() + &"x\r\n".repeat(100_000);
        assert_eq!(echo().test(text).unwrap().text().lines().count(), 100_000);
    }
}

#[test]
fn a_byte_order_mark_is_dropped_only_at_the_start() {
    assert_eq!(echoed("in", "\u{feff}ab\n\u{feff}c".as_bytes()), "0\tab\n6\t\u{feff}c\n");
    assert_eq!(echoed("in", "\u{feff}".as_bytes()), "");
    assert_eq!(echoed("in", "\u{feff}\n".as_bytes()), "0\t\n");
}

#[test]
fn utf16_gives_what_its_utf8_twin_gives() {
    let text = "grüße 𝄞\r\n\u{0a0d}\n\nend";
    for bytes_of in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<u8> = [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(bytes_of).collect();
        assert_eq!(echoed("in", &bytes), echoed("in", text.as_bytes()));
        assert_eq!(echoed("in", &bytes[..2]), "");
        assert_eq!(echoed("in.gz", &compressed(Codec::Gzip, &bytes)), echoed("in", text.as_bytes()));
    }
}

#[test]
fn all_members_of_a_compressed_file_are_read_whatever_its_name() {
    for codec in CODECS {
        let members = [&b"one\ntw"[..], b"", b"o\n"].map(|member| compressed(codec, member)).concat();
        for name in [format!("in{}", codec.suffix().to_uppercase()), "in".into()] {
            assert_eq!(echoed(&name, &members), "0\tone\n4\ttwo\n", "{codec:?} as {name}");
        }
    }
}

#[test]
fn a_truncated_file_fails_wherever_it_is_cut() {
    for codec in CODECS {
        let whole = compressed(codec, "some lines\n".repeat(50).as_bytes());
        let name = format!("cut{}", codec.suffix());
        for length in 1..whole.len() {
            let error =
                run(&echo(), &[(&name, &whole[..length])], &[]).expect_err(&format!("{codec:?} {length}"));
            let error = format!("{error:#}");
            assert!(
                error.contains(&name) && error.contains("at offset") && error.contains("truncated"),
                "{error}"
            );
        }
    }
}

#[test]
fn a_foreign_format_is_refused_inside_a_compressed_file_too() {
    let error = run(&echo(), &[("in.gz", &compressed(Codec::Gzip, b"PAR1\x15\x04\x15"))], &[]).unwrap_err();
    assert!(format!("{error:#}").contains("Parquet"), "{error:#}");
}

#[test]
fn compressed_output_reads_back() {
    for (codec, name) in
        CODECS.into_iter().zip(["org.apache.hadoop.io.compress.GzipCodec", "DefaultCodec", "bzip2", "ZSTD"])
    {
        let settings =
            [("mapred.output.compress", "true".into()), ("mapred.output.compression.codec", name.into())];
        let part = run(&echo(), &[("in", b"a\n")], &settings).unwrap().parts.concat();
        assert_eq!(std::io::read_to_string(codec.decoder(&*part).unwrap()).unwrap(), "0\ta\n");
    }
}

#[test]
fn a_line_past_the_limit_names_the_setting_to_raise() {
    let settings = [("mapreduce.map.memory.mb", "64".into()), ("mapreduce.job.maps", "1".into())];
    let error = format!("{:#}", run(&echo(), &[("in", &vec![b'x'; 17 << 20])], &settings).unwrap_err());
    assert!(error.contains("longer than 12 MiB") && error.contains("mapreduce.map.memory.mb"), "{error}");
}

#[test]
fn a_split_finds_the_end_of_a_long_record_wherever_its_reads_end() {
    for end in ["\r\n", "\r", "<end>"] {
        // The second split starts at 300,000 or so, and reads 128 KiB at a time.
        for length in (300_000 + (128 << 10) - 7..).take(10) {
            let first = "x".repeat(length) + end;
            let input = format!("{first}{}", "y".repeat(600_000 - first.len()));
            let mut settings = vec![("mapred.max.split.size", "300000".to_owned())];
            settings.extend((end == "<end>").then(|| ("textinputformat.record.delimiter", end.to_owned())));
            let text = run(&echo(), &[("in", input.as_bytes())], &settings).unwrap().text();
            let offsets: Vec<usize> =
                text.lines().filter_map(|line| line.split_once('\t')?.0.parse().ok()).collect();
            assert_eq!(offsets, [0, first.len()], "{end:?} at {length}");
        }
    }
}
