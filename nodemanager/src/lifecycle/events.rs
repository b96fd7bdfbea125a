//! What goes into the core, and what comes out.

use std::time::Duration;

use ryarn_proto::{
    ApplicationId, Completion, ContainerId, Launch, LiveContainer, Origin, Registration, Resources, ToNode,
};

/// A container that is to run.
#[derive(Clone, Debug, PartialEq)]
pub struct Start {
    /// Its id.
    pub container: ContainerId,
    /// Whose it is.
    pub user: String,
    /// What it was granted.
    pub size: Resources,
    /// The ask that it answers, if a master started it.
    pub origin: Option<Origin>,
    /// What it runs.
    pub launch: Launch,
}

/// What a keeper and the disk know, when the NodeManager or its keeper has just started.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    /// Containers that run. An [`Event::Exited`] follows for each.
    pub running: Vec<LiveContainer>,
    /// The recorded ends of the containers of `applications`.
    pub exits: Vec<Completion>,
    /// Applications with files on the node.
    pub applications: Vec<ApplicationId>,
}

/// Something that happened.
#[derive(Debug)]
pub enum Event {
    /// A keeper is ready. Orders given to an earlier one may have been lost.
    Recovered(Inventory),
    /// A stream to the ResourceManager is opening, with this description of the node.
    Attached(Registration),
    /// The stream has ended.
    Detached,
    /// The ResourceManager sent this.
    Ordered(ToNode),
    /// Answers [`Effect::Localize`], with the cause if it failed.
    Localized(ContainerId, Result<(), String>),
    /// All of a container's processes are gone.
    Exited(Completion),
    /// The application has files in its shared folder. It comes before the exit of the container that left them.
    Published(ApplicationId),
    /// Answers [`Effect::Remove`].
    Removed(ApplicationId),
    /// The disk was checked: why the node can take no new containers, if it cannot.
    Checked(Option<String>),
    /// One of the scratch disks has turned bad, and the node goes on with the others.
    DiskLost,
    /// This is wrong with a disk that a container was given. It comes just before the container's exit.
    Stranded(ContainerId, String),
    /// The NodeManager is about to stop, and its containers will wait this long for the next one.
    Restarting(Duration),
}

/// Something to be done, in the order given.
#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Find the user's account and fetch the launch's files.
    Localize(Start),
    /// Run a localized container.
    Run(ContainerId),
    /// End a running container, which is to report this unless it has ended by itself.
    Stop(Completion),
    /// The container is over: give up localizing it, and let go of its cached files.
    Release(ContainerId),
    /// Remove the application's scratch files. None of its containers runs.
    Remove(ApplicationId),
}

/// Why a master's start is refused.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// No ResourceManager has welcomed the node, so it cannot tell which grants stand.
    Unregistered,
    /// The node has registered again since the grant, which has therefore lapsed.
    Lapsed,
    /// The application has ended.
    Finished,
}

/// What the node knows of an application.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    /// It has not come yet, or it ended long ago.
    Unknown,
    /// Containers of it run, or may yet.
    Live,
    /// It has ended, and so have its containers.
    Finished,
}

/// What the node knows of a container.
#[derive(Clone, Debug, PartialEq)]
pub enum Sighting {
    /// It was never started here.
    Unknown,
    /// It is on its way or runs, with this size.
    Live(Resources),
    /// It has ended.
    Ended,
}
