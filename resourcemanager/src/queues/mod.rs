//! The admin's queues: their shares and limits, who may use them, and where an application goes by default.

mod file;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use ryarn_proto::Resources;
use serde::Deserialize;
use tonic::Status;

/// The queue of a cluster without a queue file, and of a submission that no rule places.
pub const DEFAULT_QUEUE: &str = "default";
const DEFAULT_WARNING_MILLIS: u64 = 10_000;

/// A part of the whole cluster, in hundredths of a percent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part(pub u32);

impl Part {
    /// All of it.
    pub const WHOLE: Self = Self(10_000);

    /// From 0 to 1.
    pub fn fraction(self) -> f64 {
        f64::from(self.0) / f64::from(Self::WHOLE.0)
    }

    /// This part of each quantity, rounded down.
    pub fn of(self, whole: &Resources) -> Resources {
        whole.map(|amount| (u128::from(amount) * u128::from(self.0) / u128::from(Self::WHOLE.0)) as u64)
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}%", f64::from(self.0) / 100.0)
    }
}

/// How a queue orders applications of one priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    /// The smallest dominant share first.
    #[default]
    #[serde(alias = "FAIR", alias = "Fair")]
    Fair,
    /// The oldest first.
    #[serde(alias = "FIFO", alias = "Fifo")]
    Fifo,
}

/// A user, and the Unix groups that the user is in.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// The name in the user's token.
    pub user: String,
    /// Their names.
    pub groups: Vec<String>,
    /// The cluster's owner is on every access list.
    pub is_owner: bool,
}

/// User names, `@group` names, and `*` for everyone. The queues that inherit a list share it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct People(Arc<[String]>);

impl People {
    fn names(&self, name: &str) -> bool {
        self.0.iter().any(|entry| entry == name)
    }

    fn groups(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|entry| entry.strip_prefix('@'))
    }

    fn names_user(&self, who: &Identity) -> bool {
        !who.user.starts_with('@') && self.names(&who.user)
    }

    fn names_group(&self, who: &Identity) -> bool {
        self.groups().any(|group| who.groups.iter().any(|own| own == group))
    }

    fn includes(&self, who: &Identity) -> bool {
        self.names("*") || self.names_user(who) || self.names_group(who)
    }
}

/// One queue's settings, with what it inherits filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueSpec {
    /// With its ancestors' names before it, and dots between.
    pub name: String,
    /// Its index in [`Queues::all`].
    pub parent: Option<usize>,
    /// Only a queue without children takes applications.
    pub is_leaf: bool,
    /// What it gets back by preemption.
    pub guarantee: Part,
    /// The most that it holds, borrowed room included.
    pub maximum: Part,
    /// The most that one user holds in it.
    pub user_limit: Part,
    /// Among its applications.
    pub order: Order,
    /// A higher priority counts as this.
    pub max_priority: i32,
    submit: People,
    /// Those that it names itself.
    admin: People,
    default_for: People,
}

impl QueueSpec {
    /// A queue at the top that is open to all, and has neither a guarantee nor a limit.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            parent: None,
            is_leaf: true,
            guarantee: Part(0),
            maximum: Part::WHOLE,
            user_limit: Part::WHOLE,
            order: Order::Fair,
            max_priority: i32::MAX,
            submit: People(Arc::from(["*".to_owned()])),
            admin: People::default(),
            default_for: People::default(),
        }
    }

    /// Whether the name is its own, or one below it.
    fn encloses(&self, name: &str) -> bool {
        name.strip_prefix(self.name.as_str()).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}

/// All that a queue file says.
#[derive(Clone, Debug, PartialEq)]
pub struct Queues {
    /// In the file's order.
    pub all: Vec<QueueSpec>,
    /// How long before it loses containers a master is warned. `None` turns preemption off.
    pub warning_millis: Option<u64>,
}

impl Default for Queues {
    fn default() -> Self {
        let only = QueueSpec { guarantee: Part::WHOLE, ..QueueSpec::named(DEFAULT_QUEUE) };
        Self { all: vec![only], warning_millis: Some(DEFAULT_WARNING_MILLIS) }
    }
}

impl Queues {
    /// Whether any decision depends on a user's groups.
    pub fn name_groups(&self) -> bool {
        let mut lists = self.all.iter().flat_map(|queue| [&queue.submit, &queue.admin, &queue.default_for]);
        lists.any(|people| people.groups().next().is_some())
    }

    fn leaves(&self) -> impl Iterator<Item = &QueueSpec> {
        self.all.iter().filter(|queue| queue.is_leaf)
    }

    /// The queue of that name, which must be one that takes applications.
    pub fn leaf(&self, name: &str) -> Result<&QueueSpec, Status> {
        self.leaves().find(|queue| queue.name == name).ok_or_else(|| {
            let some: Vec<_> = self.leaves().take(20).map(|queue| format!("{:?}", queue.name)).collect();
            let more = if self.leaves().count() > some.len() { ", ..." } else { "" };
            let fault = match self.all.iter().any(|queue| queue.name == name) {
                true => format!("the queue {name:?} only holds other queues"),
                false => format!("there is no queue {name:?}"),
            };
            Status::failed_precondition(format!("{fault}; name one of {}{more}", some.join(", ")))
        })
    }

    /// The settings for the applications of a queue that no longer takes any. They stay under the limits of
    /// the innermost parent that their queue was in, or has become.
    pub fn stand_in(&self, name: &str) -> QueueSpec {
        match self.all.iter().rposition(|queue| !queue.is_leaf && queue.encloses(name)) {
            None => QueueSpec::named(name),
            Some(parent) => {
                let QueueSpec { maximum, user_limit, order, max_priority, .. } = self.all[parent];
                QueueSpec {
                    parent: Some(parent),
                    maximum,
                    user_limit,
                    order,
                    max_priority,
                    ..QueueSpec::named(name)
                }
            }
        }
    }

    /// The queue for a user's application: the one `asked` for or, if that is empty, the user's default.
    pub fn route(&self, who: &Identity, asked: &str) -> Result<&str, Status> {
        let by_rule = |matches: &dyn Fn(&People) -> bool| self.leaves().find(|it| matches(&it.default_for));
        let name = match asked {
            "" => by_rule(&|people| people.names_user(who))
                .or_else(|| by_rule(&|people| people.names_group(who)))
                .or_else(|| by_rule(&|people| people.names("*")))
                .map_or(DEFAULT_QUEUE, |queue| &queue.name),
            asked => asked,
        };
        let queue = self.leaf(name)?;
        if self.may_submit(who, queue) {
            return Ok(&queue.name);
        }
        Err(Status::permission_denied(format!(
            "{} may not submit to the queue {name:?}; name another, or ask to be put on its `submit` list",
            who.user
        )))
    }

    /// Whether the user may see, kill and move all the applications of a queue.
    pub fn is_admin(&self, who: &Identity, queue: &str) -> bool {
        let innermost = self.all.iter().rfind(|above| above.encloses(queue));
        innermost.map_or(who.is_owner, |queue| self.administers(who, queue))
    }

    /// [`Self::is_admin`], without the search for a name.
    pub fn administers(&self, who: &Identity, queue: &QueueSpec) -> bool {
        let mut lineage = std::iter::successors(Some(queue), |queue| self.all.get(queue.parent?));
        who.is_owner || lineage.any(|above| above.admin.includes(who))
    }

    /// Whether the queue takes the user's applications.
    pub fn may_submit(&self, who: &Identity, queue: &QueueSpec) -> bool {
        queue.is_leaf && (queue.submit.includes(who) || self.administers(who, queue))
    }
}
