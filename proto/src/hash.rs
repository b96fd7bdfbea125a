//! Content hashes, which name uploads.
//!
//! XXH3-128 is not collision-resistant, and need not be: uploads and caches are kept apart by user, so a
//! crafted collision harms only its author. Every submission hashes an executable, so speed counts.

use std::io::{self, Read};

use xxhash_rust::xxh3::Xxh3Default;

/// Hashes content that arrives in pieces.
#[derive(Default)]
pub struct ContentHasher(Box<Xxh3Default>);

impl ContentHasher {
    /// Takes the next piece.
    pub fn update(&mut self, piece: &[u8]) {
        self.0.update(piece);
    }

    /// The hash of the pieces so far.
    pub fn finish(&self) -> String {
        format!("{:032x}", self.0.digest128())
    }
}

/// Hashes all that `reader` holds.
pub fn hash_reader(mut reader: impl Read) -> io::Result<String> {
    let mut hasher = ContentHasher::default();
    let mut buffer = vec![0; 64 << 10];
    loop {
        match reader.read(&mut buffer)? {
            0 => return Ok(hasher.finish()),
            count => hasher.update(&buffer[..count]),
        }
    }
}

/// Whether `text` has the form of a content hash, and so is safe as a file name.
pub fn is_hash(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
