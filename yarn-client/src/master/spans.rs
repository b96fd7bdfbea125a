//! A master's timeline, on its way to the ResourceManager. It goes in batches, beside the master's stream,
//! and nothing waits for it.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use prost::Message;
use ryarn_proto::{ContainerId, Span, SpanBatch, SpanState};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::link::Service;
use crate::retry::until_answered;

const MAX_SPANS: u32 = 250_000;
const MAX_NOTE_BYTES: usize = 300;
/// The last batch goes with the outcome, which must fit in one message.
const BATCH_BYTES: usize = 1 << 20;
/// This many are sent without a pause.
const BACKLOG: usize = 8192;
/// The pause between batches is a twentieth of the master's age, within these bounds.
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));

pub(super) struct Spans {
    began: Instant,
    count: u32,
    is_partial: bool,
    open: HashMap<ContainerId, Span>,
    /// By id.
    unsent: BTreeMap<u32, Span>,
    unanswered: Vec<Span>,
    sending: JoinSet<()>,
    next_batch: Instant,
}

impl Spans {
    pub(super) fn new() -> Self {
        let began = Instant::now();
        let (count, is_partial, open, unsent, unanswered, sending) = Default::default();
        Self { began, count, is_partial, open, unsent, unanswered, sending, next_batch: began + PAUSES.0 }
    }

    fn now(&self) -> u64 {
        self.began.elapsed().as_millis() as u64
    }

    pub(super) fn mark(&mut self, mark: Span) {
        let (container, now) = (mark.container.unwrap_or_default(), self.now());
        if mark.state() != SpanState::Running {
            if let Some(span) = self.open.remove(&container) {
                let Span { state, waited_millis, note, .. } = mark;
                let note = note[..note.floor_char_boundary(MAX_NOTE_BYTES)].into();
                self.unsent.insert(span.id, Span { ended_at: now, state, waited_millis, note, ..span });
            }
        } else if self.count < MAX_SPANS {
            let span = Span { id: self.count, started_at: now, ..mark };
            self.count += 1;
            self.unsent.insert(span.id, span.clone());
            self.open.insert(container, span);
        } else {
            self.is_partial = true;
        }
    }

    fn take_batch(&mut self) -> SpanBatch {
        let (mut spans, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some((_, span)) = self.unsent.pop_first()
        {
            bytes += span.encoded_len();
            spans.push(span);
        }
        SpanBatch { now: self.now(), spans, partial: self.is_partial }
    }

    /// Sends a batch when one is due, or takes the answer. Nothing is lost if the call is cancelled.
    pub(super) async fn step(&mut self, service: &Service, patience: Duration) {
        if self.sending.join_next().await.is_some() {
            self.unanswered.clear();
            self.next_batch = Instant::now() + (self.began.elapsed() / 20).clamp(PAUSES.0, PAUSES.1);
            return;
        }
        match self.unsent.len() {
            0 => std::future::pending().await,
            1..BACKLOG => sleep_until(self.next_batch).await,
            _ => {}
        }
        let (service, batch, began) = (service.clone(), self.take_batch(), self.began);
        self.unanswered.clone_from(&batch.spans);
        self.sending.spawn(async move {
            let call = || async {
                let batch = SpanBatch { now: began.elapsed().as_millis() as u64, ..batch.clone() };
                service.clone().report_spans(batch).await
            };
            if let Err(refusal) = until_answered(patience, call).await {
                tracing::warn!("part of the timeline is lost: {}", refusal.message());
            }
        });
    }

    /// What may not have arrived, as far as one batch holds it.
    pub(super) fn into_last_batch(mut self) -> Option<SpanBatch> {
        for span in std::mem::take(&mut self.unanswered) {
            self.unsent.entry(span.id).or_insert(span);
        }
        let mut batch = self.take_batch();
        batch.partial |= !self.unsent.is_empty();
        (batch.partial || !batch.spans.is_empty()).then_some(batch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mark(number: u64, state: SpanState, note: &str) -> Span {
        let container = Some(ContainerId { number, ..ContainerId::default() });
        Span { container, state: state.into(), note: note.into(), ..Span::default() }
    }

    #[test]
    fn an_end_replaces_its_start_even_one_that_is_on_its_way() {
        let mut spans = Spans::new();
        spans.mark(Span { task: 7, ..mark(1, SpanState::Running, "") });
        spans.mark(Span { task: 8, ..mark(2, SpanState::Running, "") });
        spans.unanswered = spans.take_batch().spans;
        spans.mark(mark(1, SpanState::Failed, &"é".repeat(1000)));
        spans.mark(mark(3, SpanState::Stopped, "it never began"));
        let last = spans.into_last_batch().unwrap();
        let seen = Vec::from_iter(last.spans.iter().map(|span| (span.task, span.state(), span.note.len())));
        assert_eq!(seen, [(7, SpanState::Failed, MAX_NOTE_BYTES), (8, SpanState::Running, 0)]);
        assert!(!last.partial);
    }

    #[test]
    fn a_backlog_never_swells_the_outcome() {
        let mut spans = Spans::new();
        for _ in 0..10_000 {
            spans.mark(mark(1, SpanState::Running, ""));
            spans.mark(mark(1, SpanState::Failed, &"x".repeat(MAX_NOTE_BYTES)));
        }
        let last = spans.into_last_batch().unwrap();
        assert!(last.partial && last.encoded_len() < 2 * BATCH_BYTES);
    }
}
