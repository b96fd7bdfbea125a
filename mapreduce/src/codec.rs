//! The compression formats of input and output files.

use std::io::{self, BufRead, Read, Write};
use std::str::FromStr;

use ryarn_storage::Writer;

const PACKAGE: &str = "org.apache.hadoop.io.compress.";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Codec {
    Gzip,
    /// A zlib stream, which Hadoop calls deflate.
    Deflate,
    Bzip2,
    Zstd,
}

impl Codec {
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Gzip => ".gz",
            Self::Deflate => ".deflate",
            Self::Bzip2 => ".bz2",
            Self::Zstd => ".zst",
        }
    }

    /// Hadoop's name for it.
    pub fn class(self) -> String {
        let name = match self {
            Self::Gzip => "Gzip",
            Self::Deflate => "Default",
            Self::Bzip2 => "BZip2",
            Self::Zstd => "ZStandard",
        };
        format!("{PACKAGE}{name}Codec")
    }

    /// Reads all the concatenated members of `input`.
    pub fn decoder<'a>(self, input: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            Self::Deflate => Box::new(MultiZlibDecoder(Some(flate2::bufread::ZlibDecoder::new(input)))),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input)?),
        })
    }

    pub fn encoder(self, file: Writer) -> io::Result<Box<dyn Encoder>> {
        Ok(match self {
            Self::Gzip => Box::new(flate2::write::GzEncoder::new(file, Default::default())),
            Self::Deflate => Box::new(flate2::write::ZlibEncoder::new(file, Default::default())),
            Self::Bzip2 => Box::new(bzip2::write::BzEncoder::new(file, bzip2::Compression::best())),
            Self::Zstd => {
                let mut encoder = zstd::Encoder::new(file, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                Box::new(encoder)
            }
        })
    }
}

/// Takes Hadoop's class names, and plain ones.
impl FromStr for Codec {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let name = name.trim_start_matches(PACKAGE).to_lowercase();
        match name.trim_end_matches("codec") {
            "gzip" => Ok(Self::Gzip),
            "default" | "deflate" => Ok(Self::Deflate),
            "bzip2" => Ok(Self::Bzip2),
            "zstd" | "zstandard" => Ok(Self::Zstd),
            _ => Err("ryarn has no such codec; give gzip, deflate, bzip2 or zstd"),
        }
    }
}

/// Compresses many small pieces, each by itself.
pub(crate) struct Compressor {
    codec: Codec,
    /// Kept, since making one takes longer than compressing a short piece.
    zlib: flate2::Compress,
    compressed: Vec<u8>,
}

impl Compressor {
    pub fn new(codec: Codec) -> Self {
        Self { codec, zlib: flate2::Compress::new(Default::default(), true), compressed: Vec::new() }
    }

    pub fn compress(&mut self, mut bytes: &[u8]) -> io::Result<&[u8]> {
        let out = &mut self.compressed;
        out.clear();
        match self.codec {
            Codec::Gzip => _ = flate2::bufread::GzEncoder::new(bytes, Default::default()).read_to_end(out)?,
            Codec::Bzip2 => {
                _ = bzip2::bufread::BzEncoder::new(bytes, bzip2::Compression::best()).read_to_end(out)?
            }
            Codec::Zstd => zstd::stream::copy_encode(&mut bytes, &mut *out, zstd::DEFAULT_COMPRESSION_LEVEL)?,
            Codec::Deflate => {
                self.zlib.reset();
                let mut status = flate2::Status::Ok;
                while status != flate2::Status::StreamEnd {
                    out.reserve(bytes.len() / 2 + 64);
                    let rest = &bytes[self.zlib.total_in() as usize..];
                    status = self.zlib.compress_vec(rest, out, flate2::FlushCompress::Finish)?;
                }
            }
        }
        Ok(out)
    }
}

/// A writer that must be told of the end of its data.
pub(crate) trait Encoder: Write {
    fn end(self: Box<Self>) -> io::Result<Writer>;
}

impl Encoder for Writer {
    fn end(self: Box<Self>) -> io::Result<Writer> {
        Ok(*self)
    }
}

macro_rules! encoder {
    ($($encoder:ty),*) => {$(
        impl Encoder for $encoder {
            fn end(self: Box<Self>) -> io::Result<Writer> {
                self.finish()
            }
        }
    )*};
}
encoder!(
    flate2::write::GzEncoder<Writer>,
    flate2::write::ZlibEncoder<Writer>,
    bzip2::write::BzEncoder<Writer>,
    zstd::Encoder<'static, Writer>
);

/// flate2 reads concatenated members of gzip only.
struct MultiZlibDecoder<R>(Option<flate2::bufread::ZlibDecoder<R>>);

impl<R: BufRead> Read for MultiZlibDecoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() || member.get_mut().fill_buf()?.is_empty() {
                return Ok(count);
            }
            self.0 = self.0.take().map(|ended| flate2::bufread::ZlibDecoder::new(ended.into_inner()));
        }
        Ok(0)
    }
}
