//! Files named by path or URL: finding them, and publishing a folder of them whole. Knows nothing of the
//! cluster.

mod listing;
mod location;
mod publish;

pub use listing::{FileInfo, list_files};
pub use location::locate;
pub use publish::{publish_folder, sync_folder};

use std::io;
use std::path::Path;

/// Puts the path, and what was being done to it, into an error's message.
pub fn failed_to(action: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("cannot {action} {}: {cause}", path.display()))
}
