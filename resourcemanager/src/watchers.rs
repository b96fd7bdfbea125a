//! Showing applications to those who follow them.
//!
//! A view costs more to make and send than a grant does, and every container changes it. So on a busy cluster
//! only a new state is shown at once, and other changes together after a short gap.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use ryarn_proto::{Application, ApplicationId};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::cluster::Cluster;

#[derive(Default)]
pub struct Watchers {
    shown: HashMap<ApplicationId, watch::Sender<Application>>,
    /// These have changed since they were shown, and are shown again at `catch_up_at`.
    behind: BTreeSet<ApplicationId>,
    catch_up_at: Option<Instant>,
}

impl Watchers {
    /// Follows an application from `current` on. The channel closes after the final state.
    pub fn watch(&mut self, id: ApplicationId, current: Application) -> watch::Receiver<Application> {
        if current.state().is_final() {
            return watch::channel(current).1;
        }
        let shown = self.shown.entry(id).or_default();
        replace_if_different(shown, current);
        shown.subscribe()
    }

    /// Shows an application that may have changed: within `gap` if there is one, and otherwise now.
    pub fn changed(&mut self, cluster: &Cluster, id: ApplicationId, gap: Option<Duration>) {
        let Some(shown) = self.shown.get(&id) else { return };
        match gap.filter(|_| cluster.state(id) == Some(shown.borrow().state())) {
            Some(gap) => {
                self.behind.insert(id);
                self.catch_up_at.get_or_insert_with(|| Instant::now() + gap);
            }
            None => self.show(cluster, id),
        }
    }

    /// When [`Watchers::catch_up`] next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.catch_up_at
    }

    /// Shows the changes that were put off, if their time has come.
    pub fn catch_up(&mut self, cluster: &Cluster, now: Instant) {
        if self.catch_up_at.take_if(|due| *due <= now).is_some() {
            std::mem::take(&mut self.behind).into_iter().for_each(|id| self.show(cluster, id));
        }
    }

    fn show(&mut self, cluster: &Cluster, id: ApplicationId) {
        let Some(shown) = self.shown.get(&id) else { return };
        let latest = if shown.is_closed() { None } else { cluster.application(id) };
        let goes_on = latest.as_ref().is_some_and(|latest| !latest.state().is_final());
        latest.into_iter().for_each(|latest| replace_if_different(shown, latest));
        if !goes_on {
            self.shown.remove(&id);
        }
    }
}

fn replace_if_different(shown: &watch::Sender<Application>, latest: Application) {
    if latest != *shown.borrow() {
        shown.send_replace(latest);
    }
}

#[cfg(test)]
mod tests {
    use ryarn_proto::{ApplicationState, Ask, Resources};

    use super::*;
    use crate::cluster::Event;
    use crate::cluster::tests::world::{World, node};

    #[test]
    fn a_gap_puts_off_all_but_a_new_state() {
        let mut world = World::with([node("n", 4096, 2)]);
        let (id, gap, mut watchers) =
            (world.submit(None), Some(Duration::from_hours(1)), Watchers::default());
        let seen = watchers.watch(id, world.view(id));
        world.ask(id, 1, Ask { size: Some(Resources::new(512, 0)), count: 2, ..Ask::default() });
        watchers.changed(&world.cluster, id, gap);
        watchers.catch_up(&world.cluster, Instant::now());
        assert_eq!(seen.borrow().running_containers, 1);
        watchers.catch_up(&world.cluster, watchers.next_deadline().unwrap());
        assert_eq!((seen.borrow().running_containers, watchers.next_deadline()), (3, None));

        world.handle(Event::Kill(id, "ann".into())).unwrap();
        world.run();
        world.finish_work();
        watchers.changed(&world.cluster, id, gap);
        assert_eq!(seen.borrow().state(), ApplicationState::Killed);
        assert!(seen.has_changed().is_err());
    }
}
