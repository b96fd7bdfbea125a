//! Turning a launch into something that a supervisor can run: an account, an environment and cached files.

pub(crate) mod archive;
mod cache;
mod source;
mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
pub use cache::{Cache, Lease, Wanted};
use ryarn_proto::launch_file::Source;
use ryarn_proto::{ArchiveFormat, Launch, LaunchFile, container_env};
use source::INTERRUPTED_DOWNLOAD;
pub use source::Sources;
use stored::{Stored, Stores};
use tokio::time::sleep;

use crate::account::{Account, Accounts};
use crate::gpus::{self, GpuLease, Gpus};
use crate::keeper::protocol::{Run, Tenant, path_bytes};
use crate::layout::{SECRETS, is_plain_name};
use crate::lifecycle::Start;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin";
const DOWNLOAD_RETRY_PAUSE: Duration = Duration::from_millis(250);

/// A container that is ready to run, and the leases that keep its files in the cache and its GPUs its own.
pub struct Localized {
    pub run: Run,
    pub leases: Vec<Lease>,
    pub gpus: GpuLease,
}

pub struct Localizer {
    pub node: String,
    pub host: String,
    pub hadoop_port: u32,
    pub accounts: Arc<Accounts>,
    pub gpus: Gpus,
    pub sources: Sources,
    pub cache: Cache,
}

impl Localizer {
    /// Prepares a container. It may be cancelled at any point, and leaves nothing half made.
    pub async fn localize(&self, start: Start) -> anyhow::Result<Localized> {
        check(&start.launch).context("the launch is not valid")?;
        let account = self.accounts.find(&start.user).await?;
        let (mut links, mut leases) = (BTreeMap::new(), Vec::new());
        let stores = Stores::new(start.launch.secrets.get(ryarn_storage::SECRET));
        for file in &start.launch.files {
            let leased = self.lease(file, &start.user, &account, &stores).await;
            for (name, lease) in leased.with_context(|| format!("cannot localize {:?}", file.name))? {
                links.insert(name, path_bytes(self.cache.content(&lease)));
                leases.push(lease);
            }
        }
        let gpus = self.gpus.lease(start.size.named.get(gpus::RESOURCE).copied().unwrap_or(0)).await?;
        let mut env = self.environment(&start, &account);
        if !self.gpus.is_empty() {
            env.insert(gpus::VARIABLE.into(), gpus.devices.join(",").into());
        }
        let Start { container, size, origin, launch: Launch { argv, secrets, .. }, .. } = start;
        let cached = leases.iter().map(|lease| lease.entry().into()).collect();
        let tenant =
            Tenant { container, size, cached, origin, gpus: gpus.devices.clone(), ..Tenant::default() };
        Ok(Localized {
            run: Run {
                tenant,
                account: Account::clone(&account),
                argv,
                env,
                links,
                secrets,
                ..Run::default()
            },
            leases,
            gpus,
        })
    }

    /// Gives each lease with the name of its link. A folder has one for each of its files.
    async fn lease(
        &self,
        file: &LaunchFile,
        user: &str,
        account: &Arc<Account>,
        stores: &Stores<'_>,
    ) -> anyhow::Result<Vec<(String, Lease)>> {
        let format =
            ArchiveFormat::try_from(file.archive).context("this node does not know its archive format")?;
        let wanted = |hash| cache::Wanted { user, account, hash, format };
        match file.source.as_ref().context("it has no source; give an upload or a URL")? {
            // The ResourceManager's restart must not cost an attempt. Once back, it can stop the container.
            Source::Upload(hash) => loop {
                match self.cache.lease(wanted(hash), self.sources.download(user, hash)).await {
                    Err(error) if is_caused_by(&error, INTERRUPTED_DOWNLOAD) => {
                        sleep(DOWNLOAD_RETRY_PAUSE).await
                    }
                    outcome => return Ok(vec![(file.name.clone(), outcome?)]),
                }
            },
            Source::Url(url) => {
                let mut leases = Vec::new();
                for (name, found) in stores.files(url, file, account).await? {
                    ensure!(
                        name == file.name || format == ArchiveFormat::None,
                        "it is a folder, not an archive"
                    );
                    let lease = match found {
                        Stored::Local(path) => {
                            let (hash, content) =
                                self.sources.open(path, account, self.cache.limit()).await?;
                            let wanted = cache::Wanted { user, account, hash: &hash, format };
                            self.cache.lease(wanted, async { Ok(content) }).await?
                        }
                        Stored::Remote(remote) => {
                            let wanted =
                                cache::Wanted { user, account, hash: &remote.fingerprint()?, format };
                            self.cache.lease_unchecked(wanted, remote.open(self.cache.limit())).await?
                        }
                    };
                    leases.push((name, lease));
                }
                Ok(leases)
            }
        }
    }

    /// A launch may replace the usual variables, but not those that state facts about the container. Those
    /// that name its folders are added when it is given them.
    fn environment(&self, start: &Start, account: &Account) -> BTreeMap<String, Vec<u8>> {
        let text = |text: &str| text.as_bytes().to_vec();
        let usual = [
            ("PATH", text(DEFAULT_PATH)),
            ("USER", text(&start.user)),
            ("LOGNAME", text(&start.user)),
            ("LANG", text("C.UTF-8")),
        ];
        let usual = usual.into_iter().chain(account.home.as_deref().map(|home| ("HOME", text(home))));
        let own = start.launch.env.iter().map(|(name, value)| (name.as_str(), text(value)));
        let facts = [
            (container_env::CONTAINER_ID, text(&start.container.to_string())),
            (container_env::NODE, text(&self.node)),
            (container_env::HOST, text(&self.host)),
            (container_env::MEMORY_MIB, text(&start.size.memory_mib.to_string())),
        ];
        let asked = start.launch.env.contains_key(container_env::HADOOP_PORT);
        let asked = asked.then(|| (container_env::HADOOP_PORT, text(&self.hadoop_port.to_string())));
        usual.chain(own).chain(facts).chain(asked).map(|(name, value)| (name.into(), value)).collect()
    }
}

/// Whether a failure to localize goes back to this kind of I/O error.
pub fn is_caused_by(error: &anyhow::Error, kind: io::ErrorKind) -> bool {
    error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()).any(|cause| cause.kind() == kind)
}

fn check(launch: &Launch) -> anyhow::Result<()> {
    ensure!(launch.argv.first().is_some_and(|program| !program.is_empty()), "`argv` names no program");
    if let Some(name) = launch.env.keys().find(|name| name.is_empty() || name.contains('=')) {
        bail!("{name:?} cannot name an environment variable");
    }
    if let Some(name) = launch.secrets.keys().find(|name| !is_plain_name(name)) {
        bail!("the secret {name:?} needs a plain file name");
    }
    let mut taken = BTreeSet::from([Path::new(SECRETS)]);
    for LaunchFile { name, .. } in &launch.files {
        ensure!(
            name.split('/').all(is_plain_name),
            "the file {name:?} needs a relative name without . or .."
        );
        ensure!(taken.insert(Path::new(name)), "the name {name:?} is taken; give each file its own");
    }
    // In this order, whatever lies inside a path comes right after it.
    if let Some((outer, inner)) =
        taken.iter().zip(taken.iter().skip(1)).find(|(outer, next)| next.starts_with(outer))
    {
        bail!("the file {inner:?} would lie inside {outer:?}; rename one of them");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_files(names: &[&str]) -> anyhow::Result<()> {
        let files =
            names.iter().map(|&name| LaunchFile { name: name.into(), ..LaunchFile::default() }).collect();
        check(&Launch { argv: vec!["true".into()], files, ..Launch::default() })
    }

    #[test]
    fn files_stay_in_the_working_folder_and_out_of_each_other() {
        assert!(with_files(&["a", "a.b", "lib/a", "lib/b"]).is_ok());
        for names in [&["/a"][..], &["a/../../b"], &[""], &["a", "a"], &["a/b", "a.b", "a"], &[".secrets/x"]]
        {
            assert!(with_files(names).is_err(), "{names:?}");
        }
    }

    #[test]
    fn a_launch_needs_a_program_and_sound_names() {
        let sound = Launch { argv: vec!["true".into()], ..Launch::default() };
        assert!(check(&Launch::default()).is_err());
        assert!(check(&Launch { env: [("A=B".into(), "c".into())].into(), ..sound.clone() }).is_err());
        assert!(check(&Launch { secrets: [("../s".into(), vec![])].into(), ..sound }).is_err());
    }
}
