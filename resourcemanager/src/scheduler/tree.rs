//! The tree of queues: what each holds, its limits, and who waits in it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use ryarn_proto::{ApplicationId, Resources};

use super::amounts::{copies, dominant_share, minus, plus};
use super::masters::Masters;
use super::shapes::{Shape, ShapeId};
use super::{Container, Map, Role};
use crate::queues::{Part, QueueSpec, Queues};

/// Indexes [`Tree::queues`] and, like [`AccountId`], [`Tree::accounts`].
pub type QueueId = usize;
pub type AccountId = usize;

/// The whole cluster, which keeps no account.
pub const ROOT: QueueId = 0;

/// An application's place in its queue. The least is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// False only for a clean-up launch, which so comes before all else.
    pub is_ordinary: bool,
    pub priority: Reverse<i32>,
    /// In a fair queue, rises with the dominant share of its tasks. Zero for a launch, and in a FIFO queue.
    pub share: u64,
    pub id: ApplicationId,
}

/// Groups the applications of a queue whose next asks are alike. If the first of them finds no room or meets a
/// limit, so would the others, and a round skips them together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Line {
    pub shape: ShapeId,
    /// The innermost account that it is charged to.
    pub account: AccountId,
    /// A choosy ask has a line of its own.
    pub only_for: Option<ApplicationId>,
}

/// The applications in one line. Each round reads the first of every line, so it is kept at hand.
pub struct Ranks {
    pub first: Rank,
    pub all: BTreeSet<Rank>,
}

/// What a queue holds, or one user in a queue that limits users.
#[derive(Default)]
pub struct Account {
    pub used: Resources,
    /// The account that is charged with all that this one is, or [`ROOT`].
    pub parent: AccountId,
    /// Counts its grants.
    pub grants: u64,
    pub part: Part,
    /// That part of the cluster, unless it is the whole.
    pub limit: Option<Resources>,
    /// The part of `used` that is about to be free.
    pub leaving: Resources,
    /// Kept free for claims.
    pub claimed: Resources,
    /// The part of `claimed` that is for claims that preempt.
    pub owed: Resources,
    pub masters: Masters,
    /// While there is one, only a claim brings a new master under its limit.
    pub bars: u32,
    /// The last round in which the application that was next in line met the limit.
    pub missed_in: u64,
}

impl Account {
    /// How many containers of `size` the limit allows beside `taken`.
    pub fn allows(&self, size: &Resources, taken: impl FnOnce() -> Resources) -> u64 {
        self.limit.as_ref().map_or(u64::MAX, |limit| copies(size, &minus(limit.clone(), &taken())))
    }

    pub fn is_barred_to(&self, shape: &Shape) -> bool {
        self.bars > 0 && matches!(shape.role, Role::Master { .. })
    }

    /// False only for a master that would leave the masters under the limit too little for their tasks.
    pub fn admits(&self, shape: &Shape, is_first: bool) -> bool {
        let (Some(limit), Role::Master { largest }) = (&self.limit, &shape.role) else { return true };
        self.masters.admit(limit, &shape.size, largest, is_first)
    }
}

pub struct Queue {
    pub spec: QueueSpec,
    pub children: Vec<QueueId>,
    /// The queue file no longer has it. It lasts while it has applications.
    pub is_removed: bool,
    pub tenants: BTreeSet<ApplicationId>,
    pub lines: Map<Line, Ranks>,
    /// How many applications wait in it or below it.
    pub waiting: u32,
    /// Who may still be served in round `turns_of`: children by precedence, or the first of each line.
    pub turns_of: u64,
    pub child_turns: BinaryHeap<Reverse<(u64, QueueId)>>,
    pub line_turns: BinaryHeap<Reverse<(Rank, Line)>>,
    /// At the last review, it was below its guarantee while applications waited.
    pub was_short: bool,
}

pub struct Tree {
    pub queues: Vec<Queue>,
    pub accounts: Vec<Account>,
    leaves: BTreeMap<String, QueueId>,
    users: BTreeMap<(QueueId, String), AccountId>,
    /// The capacity against which shares and limits were computed.
    pub total: Resources,
}

impl Tree {
    /// The file's queues, and those of the names `in_use` that it lacks.
    pub fn new<'a>(queues: &Queues, in_use: impl Iterator<Item = &'a str>, total: &Resources) -> Self {
        let (leaves, users) = Default::default();
        let mut tree = Self { queues: Vec::new(), accounts: Vec::new(), leaves, users, total: total.clone() };
        tree.add(QueueSpec::named(""), false);
        queues.all.iter().for_each(|spec| tree.add(spec.clone(), false));
        for name in in_use {
            if tree.leaf(name).is_none() {
                tree.add(queues.stand_in(name), true);
            }
        }
        tree
    }

    fn add(&mut self, spec: QueueSpec, is_removed: bool) {
        let (id, parent) = (self.queues.len(), spec.parent.map_or(ROOT, |index| index + 1));
        if id != ROOT {
            self.queues[parent].children.push(id);
        }
        if id != ROOT && spec.is_leaf {
            self.leaves.insert(spec.name.clone(), id);
        }
        self.open_account(parent, spec.maximum);
        self.queues.push(Queue {
            spec,
            children: Vec::new(),
            is_removed,
            tenants: BTreeSet::new(),
            lines: Map::default(),
            waiting: 0,
            turns_of: 0,
            child_turns: BinaryHeap::new(),
            line_turns: BinaryHeap::new(),
            was_short: false,
        });
    }

    fn limit(&self, part: Part) -> Option<Resources> {
        (part < Part::WHOLE).then(|| part.of(&self.total))
    }

    fn open_account(&mut self, parent: AccountId, part: Part) -> AccountId {
        self.accounts.push(Account { parent, part, limit: self.limit(part), ..Account::default() });
        self.accounts.len() - 1
    }

    pub fn leaf(&self, name: &str) -> Option<QueueId> {
        self.leaves.get(name).copied()
    }

    /// The innermost account of a user in a queue.
    pub fn account_for(&mut self, queue: QueueId, user: &str) -> AccountId {
        let part = self.queues[queue].spec.user_limit;
        if part == Part::WHOLE {
            return queue;
        }
        let key = (queue, user.to_owned());
        let account = self.users.get(&key).copied().unwrap_or_else(|| self.open_account(queue, part));
        self.users.insert(key, account);
        account
    }

    pub fn set_total(&mut self, total: &Resources) {
        self.total = total.clone();
        for id in 0..self.accounts.len() {
            self.accounts[id].limit = self.limit(self.accounts[id].part);
        }
    }

    /// An account or a queue, and those above it.
    pub fn path(&self, from: AccountId) -> impl Iterator<Item = AccountId> {
        std::iter::successors(Some(from), |&id| Some(self.accounts[id].parent)).take_while(|&id| id != ROOT)
    }

    /// Changes an account and all those above it.
    #[inline]
    pub fn charge(&mut self, mut id: AccountId, change: impl Fn(&mut Account)) {
        while id != ROOT {
            change(&mut self.accounts[id]);
            id = self.accounts[id].parent;
        }
    }

    pub fn book(&mut self, account: AccountId, container: &Container) {
        self.charge(account, |account| {
            account.used += &container.size;
            account.grants += 1;
            if container.is_leaving() {
                account.leaving += &container.size;
            }
            if let Role::Master { largest } = &container.role {
                account.masters.add(&container.size, largest);
            }
        });
    }

    pub fn unbook(&mut self, account: AccountId, container: &Container) {
        self.charge(account, |account| {
            account.used -= &container.size;
            if container.is_leaving() {
                account.leaving -= &container.size;
            }
            if let Role::Master { largest } = &container.role {
                account.masters.remove(&container.size, largest);
            }
        });
    }

    /// The account whose limit forbids `count` more containers. A claimant need leave nothing for claims.
    pub fn limiting(
        &self,
        from: AccountId,
        shape: &Shape,
        count: u64,
        is_claimant: bool,
    ) -> Option<AccountId> {
        self.path(from).find(|&id| {
            let account = &self.accounts[id];
            let taken = || match is_claimant {
                true => account.used.clone(),
                false => plus(account.used.clone(), &account.claimed),
            };
            account.limit.is_some()
                && (account.allows(&shape.size, taken) < count
                    || !account.admits(shape, self.has_no_master(from))
                    || (!is_claimant && account.is_barred_to(shape)))
        })
    }

    /// The queue that an account belongs to.
    pub fn queue_of(&self, account: AccountId) -> QueueId {
        if account < self.queues.len() { account } else { self.accounts[account].parent }
    }

    pub fn has_no_master(&self, account: AccountId) -> bool {
        self.accounts[self.queue_of(account)].masters.is_empty()
    }

    pub fn guarantee(&self, queue: QueueId) -> f64 {
        self.queues[queue].spec.guarantee.fraction()
    }

    /// Where a queue that holds `used` stands among its siblings: the least is served first. Those below their
    /// guarantee come first, by how much of it they have. The others follow by how much they have borrowed, so
    /// they borrow equally.
    pub fn precedence(&self, queue: QueueId, used: &Resources) -> u64 {
        let (share, guarantee) = (dominant_share(used, &self.total), self.guarantee(queue));
        // Numbers that are not negative have the order of their bits.
        (if share < guarantee { share / guarantee } else { 1.0 + (share - guarantee) }).to_bits()
    }

    /// The two siblings under which the queues lie, unless they are the same.
    pub fn fork(&self, one: QueueId, other: QueueId) -> Option<(QueueId, QueueId)> {
        let parent = |id: QueueId| self.accounts[id].parent;
        let sibling = |own| self.path(other).find(|&theirs| parent(theirs) == parent(own));
        self.path(one).find_map(|own| Some((own, sibling(own)?))).filter(|(own, theirs)| own != theirs)
    }

    /// Moves an application from one place in line to another.
    pub fn requeue(&mut self, queue: QueueId, from: Option<(Line, Rank)>, to: Option<(Line, Rank)>) {
        let lines = &mut self.queues[queue].lines;
        if let Some((line, rank)) = to {
            let ranks = lines.entry(line).or_insert_with(|| Ranks { first: rank, all: BTreeSet::new() });
            ranks.all.insert(rank);
            ranks.first = ranks.first.min(rank);
        }
        if let Some((line, rank)) = from
            && let Some(ranks) = lines.get_mut(&line)
            && ranks.all.remove(&rank)
        {
            match ranks.all.first() {
                Some(&first) => ranks.first = first,
                None => drop(lines.remove(&line)),
            }
        }
        if from.is_some() != to.is_some() {
            let mut next = Some(queue);
            while let Some(id) = next {
                let waiting = &mut self.queues[id].waiting;
                *waiting = if to.is_some() { *waiting + 1 } else { *waiting - 1 };
                next = (id != ROOT).then(|| self.accounts[id].parent);
            }
        }
    }
}
