//! The job's attempts, as spans of the application's timeline.

use ryarn_proto::{ContainerId, Span, SpanState};

use super::nodes::NodeIndex;
use super::{Attempt, Effect, Job, Kind, Run};

impl Job {
    pub(super) fn mark_start(&mut self, container: ContainerId, attempt: Attempt, node: NodeIndex) {
        self.effects.push(Effect::Mark(Span {
            container: Some(container),
            phase: attempt.kind.name().into(),
            task: attempt.task,
            node: self.nodes.name(node).into(),
            speculative: self.tasks(attempt.kind).containers_of(attempt.task).count() > 1,
            ..Span::default()
        }));
    }

    pub(super) fn mark_end(&mut self, container: ContainerId, run: &Run, state: SpanState, note: &str) {
        let had_input_at = match run.attempt.kind {
            Kind::Map => run.since,
            Kind::Reduce if self.tasks(Kind::Map).are_done() => self.last_map_won,
            Kind::Reduce => self.now(),
        };
        self.effects.push(Effect::Mark(Span {
            container: Some(container),
            state: state.into(),
            waited_millis: had_input_at.saturating_sub(run.since).as_millis() as u64,
            note: note.into(),
            ..Span::default()
        }));
    }
}
