//! Content that a launch needs, named by its hash.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use ryarn_proto::hash::ContentHasher;
use ryarn_proto::{ArchiveFormat, Chunk, LaunchFile, launch_file};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::mpsc;

use crate::Error;
use crate::known_hashes::hash_file;

const CHUNK_SIZE: usize = 512 << 10;

/// A file or some bytes, to be sent to the cluster unless it has them already.
///
/// ```
/// use ryarn_client::Upload;
/// use ryarn_proto::launch_file::Source;
///
/// let table = Upload::bytes(b"nl\tNetherlands\n".into());
/// let file = table.launch_file("countries.tsv");
/// assert_eq!(file.source, Some(Source::Upload(table.hash().into())));
/// ```
#[derive(Clone)]
pub struct Upload {
    pub(crate) hash: String,
    content: Content,
    /// The nameless file that the content's path leads to, if it is a copy.
    _copy: Option<Arc<File>>,
}

#[derive(Clone)]
enum Content {
    File(PathBuf),
    Bytes(Bytes),
}

impl Upload {
    /// Hashes a file. It is read again only if it must be sent.
    pub fn file(path: &Path) -> io::Result<Self> {
        let hash = File::open(path).and_then(hash_file).map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot read {}: {cause}", path.display()))
        })?;
        Ok(Self { hash, content: Content::File(path.into()), _copy: None })
    }

    /// Keeps what `source` gives in a temporary file, which goes however the process ends.
    pub(crate) fn copy_of(mut source: impl Read) -> io::Result<Self> {
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut source, &mut copy)?;
        let upload = Self::file(Path::new(&format!("/proc/self/fd/{}", copy.as_raw_fd())))?;
        Ok(Self { _copy: Some(copy.into()), ..upload })
    }

    /// Hashes bytes.
    pub fn bytes(bytes: Vec<u8>) -> Self {
        let mut hasher = ContentHasher::default();
        hasher.update(&bytes);
        Self { hash: hasher.finish(), content: Content::Bytes(bytes.into()), _copy: None }
    }

    /// The name by which the cluster knows the content.
    pub fn hash(&self) -> &str {
        &self.hash
    }

    /// Makes the content appear as `name` in a container's working folder.
    pub fn launch_file(&self, name: &str) -> LaunchFile {
        let source = Some(launch_file::Source::Upload(self.hash.clone()));
        LaunchFile { name: name.into(), source, ..LaunchFile::default() }
    }

    /// What to call the content in an error.
    pub(crate) fn name(&self) -> String {
        match &self.content {
            Content::File(path) => path.display().to_string(),
            Content::Bytes(bytes) => format!("a file of {} bytes", bytes.len()),
        }
    }

    /// Zero for a file that has gone, which is reported when it is sent.
    fn length(&self) -> u64 {
        match &self.content {
            Content::File(path) => path.metadata().map_or(0, |metadata| metadata.len()),
            Content::Bytes(bytes) => bytes.len() as u64,
        }
    }

    /// Sends the content, until its end or until nobody listens.
    pub(crate) async fn send(&self, chunks: mpsc::Sender<Chunk>) -> io::Result<()> {
        let mut reader: Box<dyn AsyncRead + Send + Unpin> = match &self.content {
            Content::File(path) => Box::new(tokio::fs::File::open(path).await?),
            Content::Bytes(bytes) => Box::new(Cursor::new(bytes.clone())),
        };
        while let Ok(room) = chunks.reserve().await {
            let mut data = Vec::with_capacity(CHUNK_SIZE);
            if reader.read_buf(&mut data).await? == 0 {
                break;
            }
            room.send(Chunk { data: data.into() });
        }
        Ok(())
    }
}

/// Spares the sending of files that the cluster would refuse only once it had a whole quota of them.
pub(crate) fn refuse_over_quota(uploads: &[&Upload], quota: u64) -> Result<(), Error> {
    let total = uploads.iter().fold(0u64, |total, upload| total.saturating_add(upload.length()));
    let Some(largest) = uploads.iter().max_by_key(|upload| upload.length()).filter(|_| total > quota) else {
        return Ok(());
    };
    Err(Error::Refused(format!(
        "the files to send, of which {} is the largest, have {total} bytes, and a user's uploads may have {quota}; \
         send less, or raise `upload_quota` in resourcemanager.toml",
        largest.name()
    )))
}

/// The format of an archive, by the end of its name.
pub fn archive_format(path: &Path) -> io::Result<ArchiveFormat> {
    let name = path.to_string_lossy().to_lowercase();
    match name.rsplit('.').next() {
        Some("zip" | "jar") => Ok(ArchiveFormat::Zip),
        Some("tar") => Ok(ArchiveFormat::Tar),
        _ if name.ends_with(".tgz") || name.ends_with(".tar.gz") => Ok(ArchiveFormat::TarGzip),
        _ => Err(io::Error::other(format!(
            "the archive {} must end in .zip, .jar, .tar, .tar.gz or .tgz",
            path.display()
        ))),
    }
}
