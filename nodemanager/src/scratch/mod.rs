//! The containers' folders: spreading them over the scratch disks, using them again, and removing them.

mod health;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use health::{Health, Inspector};
use ryarn_proto::{ApplicationId, container_env};
use tokio::task::JoinHandle;

use crate::chores::Chores;
use crate::keeper::protocol::{Place, Run, Tenant, as_path, path_bytes};
use crate::layout::{Disk, Layout, SECRETS, WORK_PREFIX, has_entries, names_in};
use crate::removal::remove_tree;

/// How many working folders wait for one application's next containers.
const SPARE_FOLDERS: usize = 64;

/// Where a container's files are.
#[derive(Default)]
pub struct Lodging {
    place: Place,
    /// What its working folder starts with, if a look at the folder itself shows whether that has changed.
    links: Option<BTreeMap<String, Vec<u8>>>,
}

impl Lodging {
    pub fn adopted(tenant: &Tenant) -> Self {
        Self { place: tenant.place.clone(), links: None }
    }
}

pub struct Scratch {
    layout: Layout,
    disks: Vec<Disk>,
    pub inspector: Arc<Inspector>,
    health: Health,
    chores: Chores,
    /// Making and removing a folder costs a third as much as a short process, so one that its container
    /// left as it was goes to the next of the same application.
    spares: HashMap<ApplicationId, VecDeque<Lodging>>,
    /// Which disk is next for each application. Taking turns with others could keep it from some disks.
    turns: HashMap<ApplicationId, usize>,
}

impl Scratch {
    pub fn new(layout: Layout, disks: Vec<Disk>, chores: Chores) -> Self {
        let inspector = Arc::new(Inspector::new(&layout, &disks));
        let (spares, turns) = Default::default();
        Self { layout, disks, inspector, health: Health::default(), chores, spares, turns }
    }

    /// Takes note of a check. Says whether it cost the node a disk, but not its last.
    pub fn update(&mut self, health: Health) -> bool {
        let is_in_service = health.trouble().is_none();
        let mut has_lost_one = false;
        for (index, disk) in self.disks.iter().enumerate().filter(|_| is_in_service) {
            match (&health.scratch[index], self.trouble_at(index)) {
                (Some(trouble), None) => {
                    tracing::warn!("the node goes on with its other disks: {trouble}");
                    has_lost_one = true;
                }
                (None, Some(_)) => tracing::info!("the disk at {} is in use again", disk.root.display()),
                _ => {}
            }
        }
        self.health = health;
        has_lost_one
    }

    fn trouble_at(&self, index: usize) -> Option<&String> {
        self.health.scratch.get(index)?.as_ref()
    }

    /// What is wrong with a disk that the container was given.
    pub fn trouble_of(&self, lodging: &Lodging) -> Option<String> {
        let was_given =
            |disk: &Disk| lodging.place.shared().any(|path| path.starts_with(disk.applications()));
        let given = self.disks.iter().enumerate().filter(|(_, disk)| was_given(disk));
        given.filter_map(|(index, _)| self.trouble_at(index)).next().cloned()
    }

    /// Gives a container its folders, and tells it of them.
    pub fn lodge(&mut self, run: &mut Run) -> Lodging {
        let (container, application) = (run.tenant.container, run.tenant.container.application_id());
        let sound = (0..self.disks.len()).filter(|&index| self.trouble_at(index).is_none());
        let mut disks = Vec::from_iter(sound.map(|index| self.disks[index].clone()));
        if disks.is_empty() {
            // A clean-up launch needs next to no room.
            disks = self.inspector.own_disks();
        }
        if disks.is_empty() {
            disks.push(self.layout.disk());
        }
        let turn = self.turns.entry(application).or_insert(application.sequence as usize);
        *turn += 1;
        let first = *turn % disks.len();
        disks.rotate_left(first);

        let shared = Vec::from_iter(disks.iter().map(|disk| path_bytes(disk.shared(application))));
        let is_flat = run.secrets.is_empty() && run.links.keys().all(|name| !name.contains('/'));
        let links = is_flat.then(|| run.links.clone());
        let fits = |spare: &Lodging| spare.links == links && spare.place.shared.first() == shared.first();
        let spare = self
            .spares
            .get_mut(&application)
            .and_then(|spares| spares.remove(spares.iter().rposition(fits)?));
        let work = spare.map_or_else(|| path_bytes(disks[0].work(container)), |spare| spare.place.work);
        run.tenant.place = Place { work, shared };
        describe(&run.tenant.place, &mut run.env);
        Lodging { place: run.tenant.place.clone(), links }
    }

    /// Takes back the folder of a container that has ended.
    pub fn vacate(&mut self, application: ApplicationId, lodging: Lodging, is_untouched: bool) {
        let mut surplus = Some(lodging);
        if let Some(spare) = surplus.take_if(|lodging| is_untouched && lodging.links.is_some()) {
            let spares = self.spares.entry(application).or_default();
            spares.push_back(spare);
            surplus = (spares.len() > SPARE_FOLDERS).then(|| spares.pop_front()).flatten();
        }
        if let Some(Lodging { place, .. }) = surplus.filter(|lodging| !lodging.place.work.is_empty()) {
            self.chores.remove(place.work().into());
        }
    }

    /// Starts to remove all that an application has here but its logs.
    pub fn remove(&mut self, application: ApplicationId) -> JoinHandle<()> {
        self.spares.remove(&application);
        self.turns.remove(&application);
        let folders = Vec::from_iter(self.places().map(|disk| disk.application(application)));
        self.chores.spawn(move || {
            for error in folders.iter().filter_map(|folder| remove_tree(folder).err()) {
                tracing::warn!("{error}");
            }
        })
    }

    /// Lists the applications with files here, and starts to remove all working folders but the `tenants'`.
    pub fn take_stock(&mut self, tenants: &[Tenant]) -> io::Result<Vec<ApplicationId>> {
        self.spares.clear();
        let mut applications = BTreeSet::new();
        for disk in self.places() {
            match self.take_stock_of(&disk, tenants) {
                Ok(found) => applications.extend(found),
                Err(error) if disk.root == self.layout.root => return Err(error),
                Err(error) => tracing::warn!("{error}"),
            }
        }
        Ok(applications.into_iter().collect())
    }

    fn take_stock_of(&self, disk: &Disk, tenants: &[Tenant]) -> io::Result<Vec<ApplicationId>> {
        let found =
            Vec::from_iter(names_in(&disk.applications())?.iter().filter_map(|name| name.parse().ok()));
        let is_in_use = |folder: &Path| tenants.iter().any(|tenant| tenant.place.work().ends_with(folder));
        for &application in &found {
            for name in names_in(&disk.application(application))? {
                // By its end, since this daemon may reach the disk by another path than the last one did.
                if name.starts_with(WORK_PREFIX)
                    && !is_in_use(&Path::new(&application.to_string()).join(&name))
                {
                    self.chores.remove(disk.application(application).join(name));
                }
            }
        }
        Ok(found)
    }

    /// Whether an application has left files to be served.
    pub fn has_published(&self, application: ApplicationId) -> bool {
        self.disks.iter().any(|disk| has_entries(&disk.shared(application)))
    }

    /// Where applications have folders. The state folder is last: an application's there marks it as present.
    fn places(&self) -> impl Iterator<Item = Disk> {
        let others = self.inspector.own_disks().into_iter().filter(|disk| disk.root != self.layout.root);
        others.chain([self.layout.disk()])
    }
}

/// A launch may name its own home and place for temporary files, but not the others.
fn describe(place: &Place, env: &mut BTreeMap<String, Vec<u8>>) {
    for name in ["HOME", "TMPDIR"] {
        env.entry(name.into()).or_insert_with(|| place.work.clone());
    }
    let secrets: PathBuf = as_path(&place.work).join(SECRETS);
    env.insert(container_env::SECRETS_DIR.into(), path_bytes(secrets));
    env.remove(container_env::MORE_SHARED_DIRS);
    if let Some((own, others)) = place.shared.split_first() {
        env.insert(container_env::SHARED_DIR.into(), own.clone());
        if !others.is_empty() {
            env.insert(container_env::MORE_SHARED_DIRS.into(), others.join(&b':'));
        }
    }
}
