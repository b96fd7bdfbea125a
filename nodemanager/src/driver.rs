//! The one task that owns the lifecycle core: it feeds it events and carries out its effects.

use std::collections::HashMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, SystemTime};

use ryarn_proto::{ApplicationId, Completion, ContainerId, FromNode, Registration};
use tokio::sync::{broadcast, mpsc, oneshot};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

use crate::cgroup::{self, Cgroups};
use crate::chores::Chores;
use crate::gpus::GpuLease;
use crate::keeper::client::{Keeper, inventory};
use crate::keeper::protocol::{News, Order, Run, path_bytes};
use crate::layout::Layout;
use crate::lifecycle::{
    Census, Effect, Event, Lifecycle, Presence, Refusal, Sighting, Start, may_be_the_disks_fault,
};
use crate::localize::{Lease, Localized, Localizer};
use crate::logs::Activity;
use crate::scratch::{Health, Lodging, Scratch};

const KEEPER_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// What other tasks ask of the driver.
pub enum Input {
    Event(Event),
    /// A stream to the ResourceManager is opening, and takes reports through this sender.
    Attach(Registration, mpsc::Sender<FromNode>),
    /// With the registration number of its grant.
    Start(Start, u64, oneshot::Sender<Result<(), Refusal>>),
    Presence(ApplicationId, oneshot::Sender<Presence>),
    Census(oneshot::Sender<Census>),
    Sighting(ContainerId, oneshot::Sender<Sighting>),
}

/// What the driver works with.
pub struct Tools {
    pub layout: Layout,
    pub scratch: Scratch,
    pub cgroups: Option<Cgroups>,
    pub localizer: Arc<Localizer>,
    pub chores: Chores,
    pub log_activity: broadcast::Sender<Activity>,
    /// Takes the applications whose logs are complete. Its reader catches up by itself when it is full.
    pub ended: mpsc::Sender<ApplicationId>,
    pub restart_grace: Duration,
}

/// What is held for a container that has not ended.
#[derive(Default)]
struct Holdings {
    localizing: Option<AbortHandle>,
    /// Made by localizing, and given to the keeper when the core says so.
    run: Option<Run>,
    lodging: Option<Lodging>,
    _leases: Vec<Lease>,
    _gpus: Option<GpuLease>,
    was_stopped: bool,
}

enum Finished {
    Localizing(ContainerId, anyhow::Result<Box<Localized>>),
    Removing(ApplicationId),
    /// What is wrong with the disks, and the occasion for looking.
    Checking(Health, Occasion),
}

enum Occasion {
    Routine,
    NotLocalized(ContainerId, anyhow::Error),
    Failed(News),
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
    /// Those that needed no task, to be heard after the effects at hand.
    localized: Vec<Finished>,
    /// Absent while the routine check is under way.
    check_disk_at: Option<Instant>,
}

impl Driver {
    /// Finds or starts the keeper, and adopts what it runs.
    pub async fn start(mut tools: Tools) -> anyhow::Result<Self> {
        let mut holdings = HashMap::new();
        // First, since it sets up the disks on which the rest looks for applications.
        let health = tools.scratch.inspector.check();
        let (keeper, recovered) = recover(&mut tools, &mut holdings).await?;
        let mut driver = Self {
            core: Lifecycle::default(),
            born: Instant::now(),
            effects: Vec::new(),
            tools,
            keeper,
            resourcemanager: None,
            holdings,
            tasks: JoinSet::new(),
            localized: Vec::new(),
            check_disk_at: None,
        };
        recovered.into_iter().for_each(|event| driver.handle(event));
        // Before the first registration, so that a node with a bad disk is given nothing.
        driver.hear_check(health, Occasion::Routine);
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
        let mut alarm = pin!(sleep_until(self.born));
        loop {
            let is_stream_busy = self.attend_to_what_is_due();
            let report_at = self.core.next_report().filter(|_| !is_stream_busy).map(|due| self.born + due);
            // An alarm that comes early does no harm, and setting one wakes another thread.
            let due = [report_at, self.check_disk_at].into_iter().flatten().min();
            if let Some(due) = due.filter(|&due| due < alarm.deadline() || alarm.is_elapsed()) {
                alarm.as_mut().reset(due);
            }
            let busy_stream = self.resourcemanager.as_ref().filter(|_| is_stream_busy).cloned();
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
                () = &mut alarm, if due.is_some() => {}
                Some(_room) = async { busy_stream?.reserve_owned().await.ok() } => {}
            }
        }
    }

    /// Says whether a report has to wait for the stream.
    fn attend_to_what_is_due(&mut self) -> bool {
        let now = Instant::now();
        if self.check_disk_at.take_if(|due| *due <= now).is_some() {
            self.check_disk(Occasion::Routine);
        }
        while self.core.next_report().is_some_and(|due| self.born + due <= now) {
            let Some(Ok(room)) = self.resourcemanager.as_ref().map(mpsc::Sender::try_reserve) else {
                return true;
            };
            if let Some(report) = self.core.take_report(now - self.born) {
                room.send(report);
            }
        }
        false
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
            Input::Census(answer) => drop(answer.send(self.core.census())),
            Input::Sighting(container, answer) => drop(answer.send(self.core.sighting(container))),
            Input::Presence(application, answer) => drop(answer.send(self.core.presence(application))),
        }
    }

    async fn hear_keeper(&mut self, news: io::Result<News>) {
        let Ok(news) = news else { return self.replace_keeper().await };
        if let Some(container) = news.wrote {
            let _ = self.tools.log_activity.send(Activity::Wrote(container));
        }
        let is_suspect = |exit: &Completion| {
            let holdings = exit.container.and_then(|container| self.holdings.get(&container));
            may_be_the_disks_fault(exit) && holdings.is_some_and(|holdings| !holdings.was_stopped)
        };
        if news.exit.as_ref().is_some_and(is_suspect) {
            // While its files are still there.
            self.check_disk(Occasion::Failed(news));
        } else {
            self.take_exit(news);
        }
    }

    fn take_exit(&mut self, news: News) {
        self.sweep(&news);
        if let Some(exit) = news.exit {
            self.log_exit(&exit);
            if let Some(container) = exit.container.filter(|_| news.published) {
                self.handle(Event::Published(container.application_id()));
            }
            self.handle(Event::Exited(exit));
        }
    }

    /// The diagnostics are left out: they quote the user's stderr.
    fn log_exit(&self, exit: &Completion) {
        let (container, status) = (exit.container.unwrap_or_default(), exit.exit_status);
        let application = container.application_id();
        if status == 0 || self.holdings.get(&container).is_some_and(|holdings| holdings.was_stopped) {
            tracing::debug!(%application, %container, status, "container ended");
        } else {
            tracing::info!(%application, %container, status, "container failed");
        }
    }

    fn sweep(&mut self, news: &News) {
        if let Some(container) = news.exit.as_ref().and_then(|exit| exit.container)
            && let Some(lodging) =
                self.holdings.get_mut(&container).and_then(|holdings| holdings.lodging.take())
        {
            self.tools.scratch.vacate(container.application_id(), lodging, news.untouched);
        }
    }

    /// Nothing else is done meanwhile, so a node that can get no keeper falls silent and is declared lost.
    async fn replace_keeper(&mut self) {
        tracing::warn!("the keeper process is gone, and its containers with it; starting another");
        self.keeper.close().await;
        loop {
            match recover(&mut self.tools, &mut self.holdings).await {
                Ok((keeper, recovered)) => {
                    self.keeper = keeper;
                    return recovered.into_iter().for_each(|event| self.handle(event));
                }
                Err(error) => tracing::error!("{error:#}"),
            }
            sleep(KEEPER_RETRY_PAUSE).await;
        }
    }

    fn hear_task(&mut self, finished: Finished) {
        match finished {
            Finished::Removing(application) => {
                let _ = self.tools.ended.try_send(application);
                self.handle(Event::Removed(application));
            }
            Finished::Localizing(container, Ok(localized)) => {
                if let Some(holdings) = self.holdings.get_mut(&container) {
                    let Localized { run, leases, gpus } = *localized;
                    *holdings = Holdings {
                        run: Some(run),
                        _leases: leases,
                        _gpus: Some(gpus),
                        ..Holdings::default()
                    };
                }
                self.handle(Event::Localized(container, Ok(())));
            }
            Finished::Localizing(container, Err(error)) => {
                let (application, cause) = (container.application_id(), format!("{error:#}"));
                tracing::warn!(%application, %container, cause, "container not started");
                self.check_disk(Occasion::NotLocalized(container, error))
            }
            Finished::Checking(health, occasion) => self.hear_check(health, occasion),
        }
    }

    fn check_disk(&mut self, occasion: Occasion) {
        let inspector = self.tools.scratch.inspector.clone();
        self.tasks.spawn_blocking(move || Finished::Checking(inspector.check(), occasion));
    }

    fn hear_check(&mut self, mut health: Health, occasion: Occasion) {
        if let Occasion::NotLocalized(_, error) = &occasion {
            health.learn_from(error, &self.tools.layout);
        }
        let (trouble, pause) = (health.trouble(), health.pause());
        if self.tools.scratch.update(health) {
            self.handle(Event::DiskLost);
        }
        let was_healthy = self.core.is_healthy();
        match &trouble {
            Some(trouble) if was_healthy => tracing::warn!("the node is unhealthy: {trouble}"),
            None if !was_healthy => tracing::info!("the node is healthy again"),
            _ => {}
        }
        // In between, an application that is ending needs its cached files to clean up.
        if trouble.is_some() && (was_healthy || self.core.is_vacant()) {
            self.tools.localizer.cache.trim_to(0);
        }
        if self.check_disk_at.is_some() || matches!(occasion, Occasion::Routine) {
            self.check_disk_at = Some(Instant::now() + pause);
        }
        self.handle(Event::Checked(trouble));
        match occasion {
            Occasion::Routine => {}
            Occasion::NotLocalized(container, error) => {
                self.handle(Event::Localized(container, Err(format!("{error:#}"))));
            }
            Occasion::Failed(news) => {
                if let Some(container) = news.exit.as_ref().and_then(|exit| exit.container)
                    && let Some(Holdings { lodging: Some(lodging), .. }) = self.holdings.get(&container)
                    && let Some(trouble) = self.tools.scratch.trouble_of(lodging)
                {
                    self.handle(Event::Stranded(container, trouble));
                }
                self.take_exit(news);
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
                Effect::Run(container) => self.launch(container),
                Effect::Stop(verdict) => self.stop(verdict),
                Effect::Release(container) => self.release(container),
                Effect::Remove(application) => self.remove(application),
            }
        }
        for finished in std::mem::take(&mut self.localized) {
            self.hear_task(finished);
        }
    }

    fn localize(&mut self, start: Start) {
        let (container, localizer) = (start.container, self.tools.localizer.clone());
        let mut task = Box::pin(async move {
            Finished::Localizing(container, localizer.localize(start).await.map(Box::new))
        });
        // Most starts find their account and files at hand, and need no task.
        match task.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(finished) => {
                self.holdings.insert(container, Holdings::default());
                self.localized.push(finished);
            }
            Poll::Pending => {
                let localizing = Some(self.tasks.spawn(task));
                self.holdings.insert(container, Holdings { localizing, ..Holdings::default() });
            }
        }
    }

    fn launch(&mut self, container: ContainerId) {
        let Some(holdings) = self.holdings.get_mut(&container) else { return };
        let Some(mut run) = holdings.run.take() else { return };
        holdings.lodging = Some(self.tools.scratch.lodge(&mut run));
        if let Some(cgroups) = &self.tools.cgroups {
            run.tenant.cgroup = Some(path_bytes(cgroups.place_for(container)));
            run.max_processes = cgroups.max_processes;
        }
        tracing::debug!(application = %container.application_id(), %container, "container started");
        self.keeper.send(&Order { run: Some(run), ..Order::default() });
    }

    fn stop(&mut self, verdict: Completion) {
        if let Some(holdings) = verdict.container.and_then(|container| self.holdings.get_mut(&container)) {
            holdings.was_stopped = true;
        }
        self.keeper.send(&Order { stop: Some(verdict), ..Order::default() });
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
        self.tools.localizer.cache.trim_small();
        let removal = self.tools.scratch.remove(application);
        self.tasks.spawn(async move {
            let _ = removal.await;
            Finished::Removing(application)
        });
    }
}

async fn recover(
    tools: &mut Tools,
    holdings: &mut HashMap<ContainerId, Holdings>,
) -> anyhow::Result<(Keeper, Vec<Event>)> {
    let (keeper, tenants) =
        Keeper::connect(&tools.layout, tools.restart_grace, tools.cgroups.as_ref()).await?;
    if let Some(cgroups) = &tools.cgroups {
        let strays = cgroups.strays(|id| tenants.iter().any(|tenant| tenant.container == id))?;
        tools.chores.spawn(move || strays.iter().try_for_each(|stray| cgroup::destroy(stray))).await??;
    }
    for tenant in &tenants {
        let container = tenant.container;
        tracing::info!(application = %container.application_id(), %container, "container adopted");
        let leases =
            tenant.cached.iter().filter_map(|entry| tools.localizer.cache.lease_again(entry)).collect();
        let gpus = tools.localizer.gpus.lease_again(&tenant.gpus);
        holdings.insert(
            tenant.container,
            Holdings {
                lodging: Some(Lodging::adopted(tenant)),
                _leases: leases,
                _gpus: Some(gpus),
                ..Holdings::default()
            },
        );
    }
    let inventory = inventory(&tools.layout, &tenants, tools.scratch.take_stock(&tenants)?);
    let publishers = inventory.applications.clone().into_iter().filter(|&id| tools.scratch.has_published(id));
    Ok((keeper, [Event::Recovered(inventory)].into_iter().chain(publishers.map(Event::Published)).collect()))
}
