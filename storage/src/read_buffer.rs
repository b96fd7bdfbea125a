//! A buffer for reading files from start to end.

use std::io::{self, ErrorKind, Read};

/// It starts on a page. On AMD's processors, the kernel copies a file four times slower into a buffer that starts
/// a few bytes after one, as the allocator's large blocks do.
#[repr(align(4096))]
pub struct ReadBuffer([u8; 128 << 10]);

impl ReadBuffer {
    /// Makes one, which is worth keeping for many files.
    pub fn new() -> Box<Self> {
        Box::new(Self([0; _]))
    }

    /// The next bytes of a stream, or `None` at its end.
    pub fn next_of(&mut self, stream: &mut impl Read) -> io::Result<Option<&[u8]>> {
        loop {
            match stream.read(&mut self.0) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                count => return count.map(|count| (count > 0).then(|| &self.0[..count])),
            }
        }
    }
}
