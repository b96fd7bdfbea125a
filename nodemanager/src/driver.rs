//! The one task that owns the lifecycle core: it feeds it events and carries out its effects.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ryarn_proto::{ApplicationId, ContainerId, FromNode, Registration};
use tokio::sync::{broadcast, mpsc, oneshot};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

use crate::chores::Chores;
use crate::keeper::client::{Keeper, take_stock};
use crate::keeper::protocol::{News, Order, Run};
use crate::layout::Layout;
use crate::lifecycle::{Effect, Event, Lifecycle, Presence, Refusal, Start};
use crate::localize::{Lease, Localized, Localizer};
use crate::logs::Activity;

const KEEPER_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// What other tasks ask of the driver.
pub enum Input {
    Event(Event),
    /// A stream to the ResourceManager is opening, and takes reports through this sender.
    Attach(Registration, mpsc::Sender<FromNode>),
    /// With the registration number of its grant.
    Start(Start, u64, oneshot::Sender<Result<(), Refusal>>),
    Presence(ApplicationId, oneshot::Sender<Presence>),
}

/// What the driver works with.
pub struct Tools {
    pub layout: Layout,
    pub localizer: Arc<Localizer>,
    pub chores: Chores,
    pub log_activity: broadcast::Sender<Activity>,
    pub restart_grace: Duration,
}

/// What is held for a container that has not ended.
#[derive(Default)]
struct Holdings {
    localizing: Option<AbortHandle>,
    /// Made by localizing, and given to the keeper when the core says so.
    run: Option<Run>,
    _leases: Vec<Lease>,
}

enum Finished {
    Localizing(ContainerId, anyhow::Result<Box<Localized>>),
    Removing(ApplicationId),
}

pub struct Driver {
    core: Lifecycle,
    born: Instant,
    effects: Vec<Effect>,
    tools: Tools,
    keeper: Keeper,
    resourcemanager: Option<mpsc::Sender<FromNode>>,
    holdings: HashMap<ContainerId, Holdings>,
    tasks: JoinSet<Finished>,
}

impl Driver {
    /// Finds or starts the keeper, and adopts what it runs.
    pub async fn start(tools: Tools) -> anyhow::Result<Self> {
        let mut holdings = HashMap::new();
        let (keeper, recovered) = recover(&tools, &mut holdings).await?;
        let mut driver = Self {
            core: Lifecycle::default(),
            born: Instant::now(),
            effects: Vec::new(),
            tools,
            keeper,
            resourcemanager: None,
            holdings,
            tasks: JoinSet::new(),
        };
        driver.handle(recovered);
        Ok(driver)
    }

    /// Works until `shutdown` says whether to stop the containers.
    pub async fn run(mut self, mut inputs: mpsc::Receiver<Input>, shutdown: oneshot::Receiver<bool>) {
        let stop_containers = tokio::select! {
            () = self.serve(&mut inputs) => false,
            stop_containers = shutdown => stop_containers.unwrap_or(false),
        };
        drop((inputs, self.resourcemanager.take()));
        self.tasks.shutdown().await;
        if stop_containers {
            self.keeper.send(&Order { retire: true, ..Order::default() });
            while let Ok(news) = self.keeper.news().await {
                self.sweep(&news);
            }
            self.keeper.close().await;
        }
        self.tools.chores.finished().await;
    }

    async fn serve(&mut self, inputs: &mut mpsc::Receiver<Input>) {
        loop {
            let report_at = self.core.next_report().map(|due| self.born + due);
            tokio::select! {
                news = self.keeper.news() => self.hear_keeper(news).await,
                Some(finished) = self.tasks.join_next() => {
                    // An error is a localization that was given up.
                    if let Ok(finished) = finished {
                        self.hear_task(finished);
                    }
                }
                input = inputs.recv() => match input {
                    Some(input) => self.take(input),
                    None => return,
                },
                Some(room) = room_to_report(self.resourcemanager.clone(), report_at) => {
                    if let Some(report) = self.core.take_report(self.born.elapsed()) {
                        room.send(report);
                    }
                }
            }
        }
    }

    fn take(&mut self, input: Input) {
        match input {
            Input::Event(event) => self.handle(event),
            Input::Attach(description, reports) => {
                self.resourcemanager = Some(reports);
                self.handle(Event::Attached(description));
            }
            Input::Start(start, registration_number, answer) => {
                let _ = answer.send(self.core.start(start, registration_number, &mut self.effects));
                self.carry_out_effects();
            }
            Input::Presence(application, answer) => drop(answer.send(self.core.presence(application))),
        }
    }

    async fn hear_keeper(&mut self, news: io::Result<News>) {
        let Ok(news) = news else { return self.replace_keeper().await };
        if let Some(container) = news.wrote {
            let _ = self.tools.log_activity.send(Activity::Wrote(container));
        }
        self.sweep(&news);
        if let Some(exit) = news.exit {
            self.handle(Event::Exited(exit));
        }
    }

    fn sweep(&self, news: &News) {
        if let Some(container) = news.exit.as_ref().and_then(|exit| exit.container).filter(|_| !news.swept) {
            self.tools.chores.remove(self.tools.layout.work(container));
        }
    }

    /// Nothing else is done meanwhile, so a node that can get no keeper falls silent and is declared lost.
    async fn replace_keeper(&mut self) {
        tracing::warn!("the keeper process is gone, and its containers with it; starting another");
        self.keeper.close().await;
        loop {
            match recover(&self.tools, &mut self.holdings).await {
                Ok((keeper, recovered)) => {
                    self.keeper = keeper;
                    return self.handle(recovered);
                }
                Err(error) => tracing::error!("{error:#}"),
            }
            sleep(KEEPER_RETRY_PAUSE).await;
        }
    }

    fn hear_task(&mut self, finished: Finished) {
        match finished {
            Finished::Removing(application) => self.handle(Event::Removed(application)),
            Finished::Localizing(container, outcome) => {
                let outcome = outcome.map_err(|error| format!("{error:#}")).map(|localized| {
                    if let Some(holdings) = self.holdings.get_mut(&container) {
                        *holdings = Holdings {
                            localizing: None,
                            run: Some(localized.run),
                            _leases: localized.leases,
                        };
                    }
                });
                self.handle(Event::Localized(container, outcome));
            }
        }
    }

    fn handle(&mut self, event: Event) {
        self.core.handle(self.born.elapsed(), event, &mut self.effects);
        self.carry_out_effects();
    }

    fn carry_out_effects(&mut self) {
        for effect in std::mem::take(&mut self.effects) {
            match effect {
                Effect::Localize(start) => self.localize(start),
                Effect::Run(container) => {
                    let run = self.holdings.get_mut(&container).and_then(|holdings| holdings.run.take());
                    self.keeper.send(&Order { run, ..Order::default() });
                }
                Effect::Stop(verdict) => self.keeper.send(&Order { stop: Some(verdict), ..Order::default() }),
                Effect::Release(container) => self.release(container),
                Effect::Remove(application) => self.remove(application),
            }
        }
    }

    fn localize(&mut self, start: Start) {
        let (container, localizer) = (start.container, self.tools.localizer.clone());
        let task =
            async move { Finished::Localizing(container, localizer.localize(start).await.map(Box::new)) };
        self.holdings
            .insert(container, Holdings { localizing: Some(self.tasks.spawn(task)), ..Holdings::default() });
    }

    fn release(&mut self, container: ContainerId) {
        if let Some(task) = self.holdings.remove(&container).and_then(|holdings| holdings.localizing) {
            task.abort();
        }
        self.tools.localizer.cache.trim();
    }

    fn remove(&mut self, application: ApplicationId) {
        let _ = self.tools.log_activity.send(Activity::Finished(application));
        // The logs' retention runs from this moment.
        let logs = std::fs::File::open(self.tools.layout.logs(application));
        let _ = logs.and_then(|logs| logs.set_modified(SystemTime::now()));
        let removal = self.tools.chores.remove(self.tools.layout.application(application));
        self.tasks.spawn(async move {
            let _ = removal.await;
            Finished::Removing(application)
        });
    }
}

async fn recover(
    tools: &Tools,
    holdings: &mut HashMap<ContainerId, Holdings>,
) -> anyhow::Result<(Keeper, Event)> {
    let (keeper, tenants) = Keeper::connect(&tools.layout, tools.restart_grace).await?;
    for tenant in &tenants {
        let leases =
            tenant.cached.iter().filter_map(|entry| tools.localizer.cache.lease_again(entry)).collect();
        holdings.insert(tenant.container, Holdings { _leases: leases, ..Holdings::default() });
    }
    Ok((keeper, Event::Recovered(take_stock(&tools.layout, &tenants, &tools.chores)?)))
}

async fn room_to_report(
    stream: Option<mpsc::Sender<FromNode>>,
    due: Option<Instant>,
) -> Option<mpsc::OwnedPermit<FromNode>> {
    // The timer rounds up to the next millisecond, which news must not wait for.
    if due? > Instant::now() {
        sleep_until(due?).await;
    }
    stream?.reserve_owned().await.ok()
}
