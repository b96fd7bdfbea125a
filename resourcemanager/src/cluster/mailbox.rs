//! What a master has yet to be told, and what it was told and has not acknowledged.

use std::collections::VecDeque;

use ryarn_proto::{Completion, Grant, Preemption, Registered, ToMaster};

use crate::scheduler::{AskKey, NodeId};

/// Keeps a message, whose completions may carry long diagnostics, below what gRPC accepts.
const MAX_NEWS_PER_MESSAGE: usize = 200;
/// A master need not acknowledge, so the oldest entries beyond these are dropped.
const MAX_UNACKNOWLEDGED_GRANTS: usize = 100_000;
const MAX_UNACKNOWLEDGED_NEWS: usize = 4096;

#[derive(Clone)]
pub enum News {
    Granted(Grant, NodeId),
    Completed(Completion),
    NodeLost(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Stream {
    #[default]
    Closed,
    /// Open, but `registered` has not been sent, and nothing may come before it.
    Opened,
    Greeted,
}

/// One attempt's side of the conversation. It lasts across the master's streams.
#[derive(Default)]
pub struct Mailbox {
    stream: Stream,
    sequence: u64,
    greeting: Option<Registered>,
    unsent: VecDeque<News>,
    /// With the sequence numbers of the messages that carried them.
    sent_grants: VecDeque<(u64, AskKey, NodeId)>,
    sent_news: VecDeque<(u64, News)>,
    surplus: u32,
    surplus_unsent: bool,
    warning: Preemption,
    warning_unsent: bool,
}

fn key_of(grant: &Grant) -> AskKey {
    AskKey { priority: grant.priority, request_id: grant.request_id }
}

impl Mailbox {
    pub fn stream(&self) -> Stream {
        self.stream
    }

    /// Ends the current stream. Its grants are not repeated: the next greeting lists them.
    pub fn reset(&mut self, stream: Stream) {
        let sent = std::mem::take(&mut self.sent_news).into_iter().map(|(_, news)| news);
        let unsent = std::mem::take(&mut self.unsent).into_iter();
        let unsent = sent.chain(unsent).filter(|news| !matches!(news, News::Granted(..))).collect();
        *self = Self {
            stream,
            unsent,
            surplus: self.surplus,
            surplus_unsent: self.surplus > 0,
            warning_unsent: !self.warning.victims.is_empty(),
            warning: std::mem::take(&mut self.warning),
            ..Self::default()
        };
    }

    pub fn greet(&mut self, mut greeting: Registered) {
        // A master releases listed containers that it does not know, so these must come as grants alone.
        if let Some((first, _)) = self.unsent_grants().next() {
            greeting.containers.retain(|&container| Some(container) < first.container);
        }
        self.greeting = Some(greeting);
        self.stream = Stream::Greeted;
    }

    /// Has the next message be another greeting, if there was one.
    pub fn owe_greeting(&mut self) {
        if self.stream == Stream::Greeted {
            self.stream = Stream::Opened;
        }
    }

    pub fn post(&mut self, news: News) {
        self.unsent.push_back(news);
    }

    pub fn set_surplus(&mut self, surplus: u32) {
        self.surplus_unsent |= surplus != self.surplus;
        self.surplus = surplus;
    }

    /// One without victims withdraws the last.
    pub fn set_warning(&mut self, warning: Preemption) {
        self.warning_unsent |= warning.victims != self.warning.victims;
        self.warning = warning;
    }

    /// Counts a released container against the surplus, so that the master does not give it back twice.
    pub fn count_release(&mut self) {
        self.set_surplus(self.surplus.saturating_sub(1));
    }

    /// Drops what the master has seen. Returns false if it claims a message that was never sent.
    pub fn acknowledge(&mut self, sequence: u64) -> bool {
        while self.sent_grants.pop_front_if(|(sent, ..)| *sent <= sequence).is_some() {}
        while self.sent_news.pop_front_if(|(sent, _)| *sent <= sequence).is_some() {}
        sequence <= self.sequence
    }

    /// The ask and the node of each grant that the master's latest asks cannot have taken into account.
    pub fn unseen_grants(&self) -> impl Iterator<Item = (AskKey, NodeId)> {
        let sent = self.sent_grants.iter().map(|&(_, key, node)| (key, node));
        sent.chain(self.unsent_grants().map(|(grant, node)| (key_of(grant), node)))
    }

    fn unsent_grants(&self) -> impl Iterator<Item = (&Grant, NodeId)> {
        self.unsent.iter().filter_map(|news| match news {
            News::Granted(grant, node) => Some((grant, *node)),
            _ => None,
        })
    }

    /// A gang is never split: it waits for the next message, or has one to itself.
    fn next_message_length(&self) -> usize {
        let gang_at = |position: usize| match self.unsent.get(position) {
            Some(News::Granted(grant, _)) if grant.gang != 0 => Some(grant.gang),
            _ => None,
        };
        let Some(gang) = gang_at(MAX_NEWS_PER_MESSAGE) else {
            return self.unsent.len().min(MAX_NEWS_PER_MESSAGE);
        };
        let is_member = |&position: &usize| gang_at(position) == Some(gang);
        match (0..MAX_NEWS_PER_MESSAGE).find(is_member) {
            Some(0) => (0..).take_while(is_member).count(),
            first => first.unwrap_or(MAX_NEWS_PER_MESSAGE),
        }
    }

    /// The next message to send, if there is anything to say and a stream to say it on.
    pub fn next_message(&mut self) -> Option<ToMaster> {
        let has_news =
            self.greeting.is_some() || self.surplus_unsent || self.warning_unsent || !self.unsent.is_empty();
        if self.stream != Stream::Greeted || !has_news {
            return None;
        }
        self.sequence += 1;
        let mut message = ToMaster {
            sequence: self.sequence,
            registered: self.greeting.take(),
            surplus: std::mem::take(&mut self.surplus_unsent).then_some(self.surplus),
            preemption: std::mem::take(&mut self.warning_unsent).then(|| self.warning.clone()),
            ..ToMaster::default()
        };
        for news in self.unsent.drain(..self.next_message_length()) {
            match news {
                News::Granted(grant, node) => {
                    self.sent_grants.push_back((self.sequence, key_of(&grant), node));
                    message.grants.push(grant);
                    continue;
                }
                News::Completed(ref completion) => message.completions.push(completion.clone()),
                News::NodeLost(ref name) => message.lost_nodes.push(name.clone()),
            }
            self.sent_news.push_back((self.sequence, news));
        }
        self.sent_grants.drain(..self.sent_grants.len().saturating_sub(MAX_UNACKNOWLEDGED_GRANTS));
        self.sent_news.drain(..self.sent_news.len().saturating_sub(MAX_UNACKNOWLEDGED_NEWS));
        Some(message)
    }
}
