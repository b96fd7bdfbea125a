//! What must hold of this crate's parsers for any bytes.

use std::fs;
use std::io::{self, Seek};
use std::os::unix::fs::MetadataExt;

use prost::Message;
use ryarn_fuzzing::{Parser, texts};
use ryarn_proto::ArchiveFormat;
use tar::EntryType;

use crate::keeper::protocol::{Greeting, Inbox, News, Order, Run};
use crate::localize::archive::unpack;
use crate::remove_tree;

/// For `fuzz/`.
pub const PARSERS: &[Parser] = &[
    Parser { name: "keeper", check: keeper, samples: orders },
    Parser {
        name: "archive",
        check: archive,
        samples: || texts(&["5 a\n0 a/b\n1 c a/b\n2 a/d ../../decoy"]),
    },
];

/// The messages before the first that is damaged, if the stream comes in pieces of this size.
fn received<M: Message + Default>(stream: &[u8], piece_bytes: usize) -> Vec<Vec<u8>> {
    let (mut inbox, mut messages) = (Inbox::default(), Vec::new());
    let _ = stream.chunks(piece_bytes).try_for_each(|piece| {
        inbox.room()[..piece.len()].copy_from_slice(piece);
        inbox.filled(piece.len())?;
        while let Some(message) = inbox.take::<M>()? {
            messages.push(message.encode_to_vec());
        }
        io::Result::Ok(())
    });
    messages
}

fn keeper(stream: &[u8]) -> bool {
    let _ = (received::<Greeting>(stream, 4096), received::<News>(stream, 4096));
    let orders = received::<Order>(stream, 4096);
    assert_eq!(orders, received::<Order>(stream, 23));
    !orders.is_empty()
}

fn orders() -> Vec<Vec<u8>> {
    let run = Run { argv: vec!["true".into()], env: [("A".into(), vec![1])].into(), ..Run::default() };
    vec![Order { run: Some(run), ..Order::default() }.encode_length_delimited_to_vec().repeat(2)]
}

/// Each line is a tar member's kind, name and target, since no change to a real header would pass its checksum.
fn archive(lines: &[u8]) -> bool {
    let mut builder = tar::Builder::new(tempfile::tempfile().unwrap());
    for line in lines.split(|&byte| byte == b'\n') {
        let (mut words, mut header) = (line.split(|&byte| byte == b' '), tar::Header::new_gnu());
        header.set_entry_type(EntryType::new(*words.next().and_then(<[u8]>::first).unwrap_or(&0)));
        let tar::OldHeader { name, linkname, .. } = header.as_old_mut();
        for (field, word) in [name, linkname].into_iter().zip(words) {
            field.iter_mut().zip(word).for_each(|(place, byte)| *place = *byte);
        }
        header.set_size(0);
        header.set_cksum();
        builder.append(&header, io::empty()).unwrap();
    }
    let mut file = builder.into_inner().unwrap();
    file.rewind().unwrap();

    let root = tempfile::tempdir().unwrap();
    let (target, decoy) = (root.path().join("target"), root.path().join("decoy"));
    fs::write(&decoy, "decoy").unwrap();
    let facts = || decoy.metadata().map(|found| (found.len(), found.nlink(), found.mode())).unwrap();
    let (before, unpacked) = (facts(), unpack(file, ArchiveFormat::Tar, &target, 1 << 20));
    assert_eq!(facts(), before);
    remove_tree(&target).unwrap();
    assert_eq!(fs::read_dir(&root).unwrap().count(), 1);
    unpacked.is_ok()
}

#[test]
fn damaged_input_causes_no_panic() {
    ryarn_fuzzing::damage(PARSERS);
}
