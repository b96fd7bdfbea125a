//! Settings and credentials, and the stores that they lead to.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use crate::hdfs::Hdfs;
use crate::local::Local;
use crate::remote::Allowance;
use crate::site::{self, Keys};
use crate::status::user_name;
use crate::store::Store;
use crate::url::{Url, from_root};
use crate::{Location, failed_to, invalid, s3};

/// The name of the launch secret that holds [`Storage::secret`].
pub const SECRET: &str = "storage";
/// The setting that says what `hdfs:///` stands for.
pub const DEFAULT_FS: &str = "fs.defaultFS";
/// For [`Storage::from_environment`], where there is no `-D`.
pub const NO_SETTINGS: [(&str, &str); 0] = [];
const OLDER_DEFAULT_FS: &str = "fs.default.name";
const USER: &str = "user.name";
/// The client has reached the store, so a container waits for it to come back.
const CONTAINERS_PATIENCE: Duration = Duration::from_secs(180);

/// Whether a store is a bucket, and its name or address.
type StoreName = (bool, String);

/// Whether a setting holds a credential, which must stay out of plans, environments, logs and pages.
pub fn is_secret(key: &str) -> bool {
    let key = key.to_lowercase();
    let marks =
        ["secret", "password", "accesskey", "access.key", "session.token", "encryption.key", "account.key"];
    key.starts_with("fs.") && marks.iter().any(|mark| key.contains(mark))
}

/// Where files are, and the right to use them. The default knows local files alone.
#[derive(Default)]
pub struct Storage {
    /// They take precedence over the site's.
    defines: Keys,
    environment: Keys,
    site: OnceLock<Keys>,
    /// What a container needs to reach the stores that were used so far.
    used: Mutex<Keys>,
    stores: Mutex<HashMap<StoreName, Arc<dyn Store>>>,
    allowance: Allowance,
}

impl Storage {
    /// For a client: its environment, AWS profiles and `HADOOP_CONF_DIR`, under its `-D` settings.
    pub fn from_environment(
        defines: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self::new(
            defines.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
            variables.collect(),
        )
    }

    pub(crate) fn new(defines: Keys, environment: Keys) -> Self {
        Self { defines, environment, ..Self::default() }
    }

    /// For a container: the secret [`SECRET`] in the folder of its secrets, if there is one, and nothing else.
    pub fn from_secrets(folder: Option<impl AsRef<Path>>) -> io::Result<Self> {
        let Some(file) = folder.map(|folder| folder.as_ref().join(SECRET)) else {
            return Ok(Self::default());
        };
        match std::fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            secret => secret.and_then(|secret| Self::from_secret(&secret)).map_err(failed_to("read", &file)),
        }
    }

    /// Reads what [`Self::secret`] gave.
    pub fn from_secret(secret: &[u8]) -> io::Result<Self> {
        // The parser's own message may quote the secret.
        let keys: Keys = serde_json::from_slice(secret)
            .map_err(|_| invalid("it is not a JSON object of strings".into()))?;
        let allowance = Allowance { patience: CONTAINERS_PATIENCE, ..Allowance::default() };
        Ok(Self { used: Mutex::new(keys.clone()), allowance, ..Self::new(keys, Keys::new()) })
    }

    /// Fits the buffers of each open remote file to a process that has this much memory.
    pub fn within_memory(mut self, mib: u64) -> Self {
        self.allowance.buffer_bytes = ((mib / 32).clamp(2, 64) << 20) as usize;
        self
    }

    /// The settings and credentials of the stores that this value has located something in, and of no others.
    pub fn secret(&self) -> Option<Vec<u8>> {
        let used = lock(&self.used);
        if used.is_empty() { None } else { serde_json::to_vec(&*used).ok() }
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The folder of the Hadoop configuration that is in force.
    pub fn site_folder(&self) -> Option<PathBuf> {
        let in_home = || {
            Some(Path::new(self.variable("HADOOP_HOME")?).join("etc/hadoop")).filter(|folder| folder.exists())
        };
        self.variable("HADOOP_CONF_DIR").map(PathBuf::from).or_else(in_home)
    }

    fn site(&self) -> io::Result<&Keys> {
        if let Some(site) = self.site.get() {
            return Ok(site);
        }
        let site = self.site_folder().as_deref().map(site::read).transpose()?.unwrap_or_default();
        Ok(self.site.get_or_init(|| site))
    }

    /// A `-D` setting, or else a key of the site's `core-site.xml` or `hdfs-site.xml`. Empty means unset.
    pub fn setting(&self, key: &str) -> io::Result<Option<String>> {
        let site = self.site()?;
        let plain = |key: &str| self.defines.get(key).or_else(|| site.get(key));
        let look_up = |name: &str| match name.strip_prefix("env.") {
            Some(name) => self.variable(name).map(String::from),
            None if name == USER => Some(self.user()),
            None => plain(name).map(|value| value.trim().into()),
        };
        Ok(plain(key).map(|value| site::expand(value.trim(), look_up)).filter(|value| !value.is_empty()))
    }

    pub(crate) fn settings_below(&self, prefixes: &[&str]) -> io::Result<Keys> {
        let keys = self.site()?.keys().chain(self.defines.keys());
        let keys = keys.filter(|key| prefixes.iter().any(|prefix| key.starts_with(prefix)));
        keys.filter_map(|key| self.setting(key).map(|value| Some((key.clone(), value?))).transpose())
            .collect()
    }

    /// The name under which HDFS is used: `HADOOP_USER_NAME`, or that of the client's account.
    pub fn user(&self) -> String {
        let named = self.variable("HADOOP_USER_NAME").or(self.defines.get(USER).map(String::as_str));
        named.map_or_else(|| user_name(nix::unistd::geteuid().as_raw()), String::from)
    }

    /// Reads a URL, or a local path.
    pub fn locate(&self, written: impl AsRef<OsStr>) -> io::Result<Location> {
        let written = written.as_ref();
        let before =
            |path: &Path| OsStr::from_bytes(&written.as_bytes()[..written.len() - path.as_os_str().len()]);
        match Url::parse(written)? {
            Url::Plain(path) => Location::local(path),
            Url::File(path) => {
                let store = Arc::new(Local { root: "/".into() });
                Ok(Location::new(store, String::new(), path.components().collect(), before(path), path))
            }
            Url::Other { scheme, authority: "", path } if scheme == "hdfs" => {
                let default = self.default_fs()?.ok_or_else(|| {
                    invalid(format!(
                        "{written:?} means the default file system, and none is configured; set HADOOP_CONF_DIR to \
                         a folder whose core-site.xml has {DEFAULT_FS}, or write hdfs://HOST:PORT/path"
                    ))
                })?;
                self.in_default(&default, from_root(path)?, before(path), path)
            }
            Url::Other { scheme, authority, path } => {
                self.remote(&scheme, authority, from_root(path)?, before(path), path)
            }
        }
    }

    /// Reads a URL or a path as Hadoop's commands do: a path is on the default file system, if one is
    /// configured, and a relative one is below `/user/NAME` there.
    pub fn locate_as_hadoop(&self, written: impl AsRef<OsStr>) -> io::Result<Location> {
        let Url::Plain(path) = Url::parse(written.as_ref())? else { return self.locate(written) };
        match self.default_fs()? {
            Some(default) => {
                let absolute = from_root(&Path::new("/user").join(self.user()).join(path))?;
                self.in_default(&default, absolute, "".as_ref(), path)
            }
            None => Location::local(path),
        }
    }

    /// [`Self::locate`], for what [`Location::to_bytes`] gave.
    pub fn locate_bytes(&self, url: &[u8]) -> io::Result<Location> {
        self.locate(OsStr::from_bytes(url))
    }

    /// The URL that `hdfs:///` stands for. Hadoop's own default, `file:///`, is none: `hdfs:///tmp` must never
    /// be this machine's `/tmp`.
    pub fn default_fs(&self) -> io::Result<Option<String>> {
        let mut keys = [DEFAULT_FS, OLDER_DEFAULT_FS];
        keys.sort_by_key(|key| !self.defines.contains_key(*key));
        let is_this_machine = |url: &String| crate::locate(url).is_ok_and(|root| root == Path::new("/"));
        Ok(self.setting(keys[0])?.or(self.setting(keys[1])?).filter(|url| !is_this_machine(url)))
    }

    fn in_default(
        &self,
        default: &str,
        path: PathBuf,
        before: &OsStr,
        written: &Path,
    ) -> io::Result<Location> {
        let location = match Url::parse(default.as_ref())? {
            Url::File(root) => {
                Location::new(Arc::new(Local { root: root.into() }), "hdfs://".into(), path, before, written)
            }
            Url::Other { scheme, authority, .. } if !authority.is_empty() => {
                self.remote(&scheme, authority, path, before, written)?
            }
            _ => {
                return Err(invalid(format!(
                    "{DEFAULT_FS} is {default:?}; give a URL, such as hdfs://HOST:PORT"
                )));
            }
        };
        lock(&self.used).extend([(DEFAULT_FS.into(), default.into()), (USER.into(), self.user())]);
        Ok(location)
    }

    fn remote(
        &self,
        scheme: &str,
        authority: &str,
        path: PathBuf,
        before: &OsStr,
        written: &Path,
    ) -> io::Result<Location> {
        let prefix = format!("{scheme}://{authority}");
        let url = format!("{prefix}{}", path.display());
        let store = self.store(scheme, authority).map_err(failed_to("use", url.as_ref()))?;
        Ok(Location::new(store, prefix, path, before, written))
    }

    fn store(&self, scheme: &str, authority: &str) -> io::Result<Arc<dyn Store>> {
        let is_bucket = match scheme {
            "s3" | "s3a" if authority.is_empty() => {
                return Err(invalid("it names no bucket; write s3://BUCKET/path".into()));
            }
            "s3" | "s3a" => true,
            "hdfs" => false,
            _ => {
                return Err(io::Error::new(
                    ErrorKind::Unsupported,
                    "give a path, or a URL with file://, s3://, s3a:// or hdfs://",
                ));
            }
        };
        let (mut stores, name) = (lock(&self.stores), (is_bucket, authority.to_owned()));
        if let Some(store) = stores.get(&name) {
            return Ok(store.clone());
        }
        let (store, used): (Arc<dyn Store>, _) = if is_bucket {
            let settings = s3::Settings::resolve(self, authority)?;
            let used = settings.to_keys();
            (Arc::new(s3::Client::new(settings, self.allowance)?), used)
        } else {
            let (hdfs, mut used) = Hdfs::new(self, authority, self.allowance)?;
            used.insert(USER.into(), self.user());
            (Arc::new(hdfs), used)
        };
        lock(&self.used).extend(used);
        Ok(stores.entry(name).or_insert(store).clone())
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn rooted(root: &Path) -> Storage {
        let defines = [(DEFAULT_FS, format!("file://{}", root.display())), (USER, "ann".into())];
        Storage::new(defines.map(|(key, value)| (key.into(), value)).into(), Keys::new())
    }

    #[test]
    fn the_default_file_system_may_be_a_folder_that_paths_cannot_leave() {
        let storage = rooted("/some/root".as_ref());
        let real = |location: io::Result<Location>| location.unwrap().local_path().unwrap();
        assert_eq!(real(storage.locate("hdfs:///a/../b/")), Path::new("/some/root/b"));
        assert_eq!(real(storage.locate_as_hadoop("b")), Path::new("/some/root/user/ann/b"));
        assert_eq!(real(storage.locate("/b")), Path::new("/b"));
        assert_eq!(real(storage.locate("hdfs:///a").map(|a| a.join("../../b"))), Path::new("/some/root/b"));
        assert!(storage.locate("hdfs:///a/../../b").is_err() && storage.locate_as_hadoop("/..").is_err());
        assert!(
            Storage::default().locate("hdfs:///a").unwrap_err().to_string().contains("none is configured")
        );
    }

    #[test]
    fn a_container_gets_only_what_was_used() {
        let storage = rooted("/some/root".as_ref());
        storage.locate("/local").unwrap();
        assert_eq!(storage.secret(), None);
        let url = storage.locate_as_hadoop("a").unwrap().to_bytes();
        let found = Storage::from_secret(&storage.secret().unwrap()).unwrap().locate_bytes(&url).unwrap();
        assert_eq!(found.local_path().unwrap(), Path::new("/some/root/user/ann/a"));
    }

    #[test]
    fn locations_are_shown_as_they_were_written() {
        let storage = rooted("/some/root".as_ref());
        for written in ["hdfs:///a", "hdfs:/a", "file:///a", "/a", "a", "./a", "../a"] {
            let location = storage.locate_as_hadoop(written).unwrap();
            assert_eq!(location.as_written().as_os_str(), written);
            let sibling = location.parent().unwrap().join("b/c").as_written();
            assert_eq!(sibling.as_os_str(), &*written.replace("a", "b/c"));
        }
    }

    #[test]
    fn nothing_is_replaced_and_the_root_stays() {
        let folder = tempfile::tempdir().unwrap();
        let root = rooted(folder.path()).locate("hdfs:///").unwrap();
        let [a, b] = ["d/a", "d/b"].map(|name| root.join(name));
        assert_eq!(a.create().err().unwrap().kind(), ErrorKind::NotFound);
        root.join("d").make_folders().unwrap();
        for file in [&a, &b] {
            let mut writer = file.create().unwrap();
            writer.write_all(file.name().as_bytes()).and_then(|()| writer.finish()).unwrap();
        }
        assert_eq!(
            [a.rename(&b).unwrap_err().kind(), a.create().err().unwrap().kind()],
            [ErrorKind::AlreadyExists; 2]
        );
        assert!(root.remove_all().is_err() && root.join("d").remove().is_err());
        assert_eq!(b.read().unwrap(), b"b");
        root.join("d").remove_all().unwrap();
        assert!(root.list().unwrap().is_empty());
    }
}
