//! Which Unix account a user's work runs under, and touching files with only that account's rights.

use std::collections::HashMap;
use std::ffi::CString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use nix::errno::Errno;
use nix::unistd::{Gid, Uid, User, getgrouplist, getgroups, setfsgid, setfsuid};
use parking_lot::Mutex;
use ryarn_storage::failed_to;
use tokio::sync::watch;

use crate::layout::STICKY;

const FIRST_ORDINARY_UID: u32 = 1000;
const NOBODY: u32 = 65534;
/// How long a look-up is trusted. It may ask a directory server, which is too slow for every start.
const LOOKUP_LIFETIME: Duration = Duration::from_secs(60);

/// An account other than the daemon's own.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Credentials {
    #[prost(uint32, tag = 1)]
    pub uid: u32,
    #[prost(uint32, tag = 2)]
    pub gid: u32,
    #[prost(uint32, repeated, tag = 3)]
    pub groups: Vec<u32>,
}

/// The account that serves one user.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Account {
    /// Absent if it is the daemon's own.
    #[prost(message, optional, tag = 1)]
    pub credentials: Option<Credentials>,
    #[prost(string, optional, tag = 2)]
    pub home: Option<String>,
}

impl Account {
    /// Runs `work`, during which this thread, and no other, has only the account's rights to files.
    pub fn act<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let Some(credentials) = &self.credentials else { return Ok(work()) };
        let groups = getgroups()?.into_iter().map(Gid::as_raw).collect();
        let _restore =
            Restore(Credentials { uid: Uid::effective().into(), gid: Gid::effective().into(), groups });
        credentials.assume_for_files()?;
        Ok(work())
    }

    /// Hands over a file or folder that the daemon has just made, in a folder of its own.
    pub fn give(&self, path: &Path) -> io::Result<()> {
        let Some(Credentials { uid, gid, .. }) = self.credentials else { return Ok(()) };
        std::os::unix::fs::lchown(path, Some(uid), Some(gid)).map_err(failed_to("hand over", path))
    }
}

impl Credentials {
    /// Sets the calling thread's groups. The C library's `setgroups` would set every thread's.
    pub fn assume_groups(&self) -> nix::Result<()> {
        // SAFETY: the pointer and the length describe one live slice, which the kernel only reads.
        let result =
            unsafe { nix::libc::syscall(nix::libc::SYS_setgroups, self.groups.len(), self.groups.as_ptr()) };
        Errno::result(result).map(drop)
    }

    fn assume_for_files(&self) -> nix::Result<()> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        self.assume_groups()?;
        setfsgid(gid);
        setfsuid(uid);
        // These calls report no failure, only the previous id.
        if setfsgid(gid) == gid && setfsuid(uid) == uid { Ok(()) } else { Err(Errno::EPERM) }
    }
}

struct Restore(Credentials);

impl Drop for Restore {
    fn drop(&mut self) {
        if let Err(error) = self.0.assume_for_files() {
            tracing::error!("a thread cannot return to the daemon's account: {error}");
        }
    }
}

/// Whom a daemon serves, and under which account.
#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    /// The daemon is root: each user has their own account.
    OwnAccounts,
    /// Only the cluster's owner is served, under the daemon's account.
    OwnerOnly,
    /// Everyone shares the daemon's account.
    SharedAccount,
}

impl Policy {
    /// The policy of this process.
    pub fn new(serve_other_users: bool) -> Self {
        match (Uid::effective().is_root(), serve_other_users) {
            (true, _) => Self::OwnAccounts,
            (false, false) => Self::OwnerOnly,
            (false, true) => Self::SharedAccount,
        }
    }

    fn account_for(self, user: &str, owner: &str) -> anyhow::Result<Account> {
        let home = |entry: &User| entry.dir.to_str().map(String::from);
        if self != Self::OwnAccounts {
            ensure!(
                self == Self::SharedAccount || user == owner,
                "this NodeManager is not root, so it cannot keep users apart and serves only the cluster's \
                 owner, {owner}; run it as root, or set `serve_other_users = true`"
            );
            return Ok(Account { credentials: None, home: own_entry().as_ref().and_then(home) });
        }
        let entry = User::from_name(user).with_context(|| format!("cannot look up the account {user:?}"))?;
        let entry = entry.with_context(|| format!("this node has no account {user:?}; create it"))?;
        let uid = entry.uid.as_raw();
        ensure!(
            user == owner || (uid >= FIRST_ORDINARY_UID && uid != NOBODY),
            "{user:?} is a system account (uid {uid}), which only the cluster's owner may use; submit as \
             an ordinary user"
        );
        let mut credentials = None;
        if !entry.uid.is_root() {
            let groups =
                getgrouplist(&CString::new(user)?, entry.gid)?.into_iter().map(Gid::as_raw).collect();
            credentials = Some(Credentials { uid, gid: entry.gid.into(), groups });
        }
        Ok(Account { credentials, home: home(&entry) })
    }
}

/// The account that the daemon runs under.
fn own_entry() -> Option<User> {
    User::from_uid(Uid::effective()).ok().flatten()
}

/// Finds users' accounts, and remembers them for a while.
pub struct Accounts {
    policy: Policy,
    owner: watch::Receiver<Option<String>>,
    /// The folders that every account must be able to reach, each with the setting that names it.
    workplaces: Vec<(&'static str, PathBuf)>,
    recent: Mutex<HashMap<String, (Instant, Arc<Account>)>>,
}

impl Accounts {
    pub fn new(
        policy: Policy,
        owner: watch::Receiver<Option<String>>,
        workplaces: Vec<(&'static str, PathBuf)>,
    ) -> Self {
        Self { policy, owner, workplaces, recent: Mutex::default() }
    }

    /// The account that serves `user`, or why none does.
    pub async fn find(&self, user: &str) -> anyhow::Result<Arc<Account>> {
        if let Some((_, account)) =
            self.recent.lock().get(user).filter(|(at, _)| at.elapsed() < LOOKUP_LIFETIME)
        {
            return Ok(account.clone());
        }
        let owner = self.owner.borrow().clone().context("the node has not registered yet")?;
        let (policy, workplaces, name) = (self.policy, self.workplaces.clone(), user.to_owned());
        let look_up = move || {
            let account = policy.account_for(&name, &owner)?;
            for (setting, workplace) in &workplaces {
                check_reach(&account, &name, setting, workplace)?;
                if name != owner {
                    check_hold(&account, &name, setting, workplace)?;
                }
            }
            anyhow::Ok(Arc::new(account))
        };
        let account = tokio::task::spawn_blocking(look_up).await??;
        self.recent.lock().insert(user.into(), (Instant::now(), account.clone()));
        Ok(account)
    }
}

fn check_reach(account: &Account, user: &str, setting: &str, workplace: &Path) -> anyhow::Result<()> {
    // A disk that is gone is for the disk check to find.
    let Ok(workplace) = workplace.canonicalize() else { return Ok(()) };
    let closed = |folder: &&Path| folder.join(".").metadata().is_err();
    match account.act(|| workplace.ancestors().take_while(closed).last())? {
        None => Ok(()),
        Some(folder) => bail!(
            "the account {user:?} cannot reach the node's folders, because it may not enter {0}; run \
             `chmod o+x {0}`, or set `{setting}` to a place such as /var/lib/ryarn",
            folder.display()
        ),
    }
}

/// Whoever can rename a folder above the node's could put links in its place, which root would follow.
fn check_hold(account: &Account, user: &str, setting: &str, workplace: &Path) -> anyhow::Result<()> {
    let Some(Credentials { uid, groups, .. }) = &account.credentials else { return Ok(()) };
    let may_change = |folder: &&Path| {
        folder.metadata().is_ok_and(|found| {
            let rights = if groups.contains(&found.gid()) { found.mode() >> 3 } else { found.mode() };
            found.uid() == *uid || (rights & 0o2 != 0 && found.mode() & STICKY == 0)
        })
    };
    let real = workplace.canonicalize().unwrap_or_default();
    match workplace.ancestors().chain(real.ancestors()).find(may_change) {
        None => Ok(()),
        Some(folder) => bail!(
            "the account {user:?} could replace the node's folders, because it may change {0}; run \
             `chown root {0}` and `chmod go-w {0}`, or set `{setting}` to a place such as /var/lib/ryarn",
            folder.display()
        ),
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::layout::{PASSAGE, PRIVATE, set_mode};

    /// An account that every machine has, if the tests have the right to use it.
    pub fn second_account() -> Option<Account> {
        Uid::effective().is_root().then(|| Policy::OwnAccounts.account_for("nobody", "nobody").unwrap())
    }

    #[test]
    fn root_and_system_accounts_are_for_the_owner_alone() {
        let refusal = |user| Policy::OwnAccounts.account_for(user, "ann").unwrap_err().to_string();
        assert!(refusal("root").contains("system account") && refusal("nobody").contains("system account"));
        assert!(refusal("no-such-user").contains("no account"));
        assert_eq!(Policy::OwnAccounts.account_for("root", "root").unwrap().credentials, None);
    }

    #[test]
    fn a_daemon_that_is_not_root_serves_only_the_owner_unless_told() {
        assert!(Policy::OwnerOnly.account_for("ann", "ann").is_ok());
        let refusal = Policy::OwnerOnly.account_for("bob", "ann").unwrap_err().to_string();
        assert!(refusal.contains("serve_other_users"), "{refusal}");
        assert_eq!(Policy::SharedAccount.account_for("bob", "ann").unwrap().credentials, None);
    }

    #[test]
    fn an_account_that_could_replace_a_folder_above_the_nodes_is_not_served() {
        let root = tempfile::tempdir().unwrap();
        let found = root.path().metadata().unwrap();
        let is_served = |uid, group, mode| {
            set_mode(root.path(), mode).unwrap();
            let credentials = Some(Credentials { uid, gid: group, groups: vec![group] });
            let workplace = root.path().join("state/apps");
            check_hold(&Account { credentials, home: None }, "bob", "state_dir", &workplace).is_ok()
        };
        let (stranger, strangers) = (found.uid() + 7, found.gid() + 7);
        assert!(is_served(stranger, strangers, 0o775) && is_served(stranger, strangers, 0o1777));
        assert!(!is_served(stranger, strangers, 0o777) && !is_served(stranger, found.gid(), 0o775));
        assert!(!is_served(found.uid(), strangers, 0o555));
    }

    #[test]
    fn a_closed_folder_is_named_and_the_daemon_gets_its_rights_back() {
        let Some(account) = second_account() else { return };
        let root = tempfile::tempdir().unwrap();
        let workplace = root.path().join("state");
        crate::layout::ensure_folder(&workplace, PASSAGE).unwrap();
        set_mode(root.path(), PRIVATE).unwrap();

        let refusal = check_reach(&account, "nobody", "state_dir", &workplace).unwrap_err().to_string();
        assert!(refusal.contains("chmod o+x") && !refusal.contains("/state`"), "{refusal}");
        assert!(workplace.exists());
    }
}
