//! The files that go with a run: side files, archives, and the command's program if it is a local one.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use ryarn_proto::{ArchiveFormat, Launch, LaunchFile, Platform, launch_file};
use ryarn_storage::{Storage, failed_to};

use super::Options;
use crate::{Error, Upload, archive_format, platform_of};

/// As much of a `#!` line as Linux reads.
const HEAD_BYTES: u64 = 256;

#[derive(Default)]
pub(super) struct Files {
    pub launch: Launch,
    pub uploads: Vec<Upload>,
    /// What the program needs, if it is a local executable.
    pub platform: Option<Platform>,
}

impl Files {
    pub fn gather(options: &Options) -> Result<Self, Error> {
        let gather = || -> io::Result<Self> {
            let mut files = Self::default();
            files.launch.argv.clone_from(&options.command);
            options.files.iter().try_for_each(|file| files.add_option(file, false))?;
            options.archives.iter().try_for_each(|archive| files.add_option(archive, true))?;
            files.add_program()?;
            Ok(files)
        };
        gather().map_err(|cause| Error::Refused(cause.to_string()))
    }

    fn add_option(&mut self, text: &str, is_archive: bool) -> io::Result<()> {
        let renamed = text.rsplit_once('#').filter(|_| !Path::new(text).exists());
        let (source, name) = renamed.unwrap_or((text, last_part(text)));
        let format = if is_archive { archive_format(Path::new(source))? } else { ArchiveFormat::None };
        self.add(source, name, format)
    }

    fn add(&mut self, source: &str, name: &str, format: ArchiveFormat) -> io::Result<()> {
        let file = if source.starts_with("file://") {
            let source = Some(launch_file::Source::Url(source.into()));
            LaunchFile { name: name.into(), source, ..LaunchFile::default() }
        } else {
            self.uploads.push_mut(upload(source)?).launch_file(name)
        };
        let file = LaunchFile { archive: format.into(), ..file };
        if name.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err(io::Error::other(format!(
                "{source} needs a relative name without . or .., not {name:?}"
            )));
        }
        let clashes = |other: &&LaunchFile| {
            Path::new(&other.name).starts_with(name) || Path::new(name).starts_with(&other.name)
        };
        match self.launch.files.iter().find(clashes) {
            None => self.launch.files.push(file),
            Some(same) if *same == file => {}
            Some(other) => {
                return Err(io::Error::other(format!(
                    "two files would be at {:?}; rename one with PATH#NAME",
                    other.name
                )));
            }
        }
        Ok(())
    }

    fn add_program(&mut self) -> io::Result<()> {
        let program = self.launch.argv.first().filter(|program| !program.is_empty()).cloned();
        let program = program.ok_or_else(|| io::Error::other("the command is empty"))?;
        let path = Path::new(&program);
        let inside = path.strip_prefix(".").unwrap_or(path);
        let is_sent = self.launch.files.iter().any(|file| inside.starts_with(&file.name));
        let is_searched = !program.contains('/') && (is_on_path(&program) || !(is_sent || path.is_file()));
        if is_searched || (path.is_absolute() && !path.exists()) {
            return Ok(());
        }
        if is_sent {
            self.launch.argv[0] = format!("./{}", inside.display());
            return if path.is_file() { self.examine(path) } else { Ok(()) };
        }
        if is_installed(path) {
            self.launch.argv[0] = std::path::absolute(path)?.to_string_lossy().into();
            return Ok(());
        }
        self.add(&program, last_part(&program), ArchiveFormat::None)?;
        self.launch.argv[0] = format!("./{}", last_part(&program));
        self.examine(path)
    }

    /// Does for a program what a shell would, and names what would stop it on the node.
    fn examine(&mut self, path: &Path) -> io::Result<()> {
        let mut head = Vec::new();
        File::open(path)?.take(HEAD_BYTES).read_to_end(&mut head)?;
        let first_line = head.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let fault = |fault: &str| Err(io::Error::other(format!("the script {} {fault}", path.display())));
        if head.starts_with(b"\x7fELF") {
            self.platform = Some(platform_of(path)?);
        } else if head.starts_with("\u{feff}".as_bytes()) {
            return fault("starts with a byte order mark, which hides its first line; save it without one");
        } else if first_line.ends_with(b"\r") {
            return fault("has Windows line ends (CRLF), which Linux cannot run; save it with LF");
        } else if first_line.contains(&0) {
            return fault(
                "is neither UTF-8 text nor a Linux executable; save it as UTF-8, or build it for Linux",
            );
        } else if !head.starts_with(b"#!") {
            self.launch.argv.insert(0, "/bin/sh".into());
        }
        Ok(())
    }
}

fn upload(source: &str) -> io::Result<Upload> {
    let path = Path::new(source);
    if source.contains("://") {
        // Nodes have no credentials for a store, so the client fetches the file.
        let location = Storage::from_environment(None::<(&str, &str)>).locate(source)?;
        return location.open(0).and_then(Upload::copy_of).map_err(failed_to("fetch", path));
    }
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other(format!("{source} is not a file; send a folder with --archive")));
    }
    Upload::file(path)
}

fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_on_path(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.is_absolute() && folder.join(program).is_file())
}

/// An installed program, such as `/usr/bin/python3` or the link `.venv/bin/python`, finds its other parts
/// by its own path, so a copy of it would not work.
fn is_installed(path: &Path) -> bool {
    let is_in_bin = path.parent().is_some_and(|folder| folder.ends_with("bin") || folder.ends_with("sbin"));
    is_in_bin && (path.is_absolute() || path.is_symlink())
}
