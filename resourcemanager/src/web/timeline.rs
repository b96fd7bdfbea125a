//! A timeline in few bytes: each span is a row of numbers, and each text is sent once.

use std::collections::HashMap;
use std::hash::Hash;

use axum::Extension;
use axum::extract::{Path, State};
use axum::response::Response;
use ryarn_proto::SpanState;
use serde::Serialize;

use super::api::Answer;
use super::{id, json};
use crate::timelines::Timeline;
use crate::{Caller, Handle};

#[derive(Default, Serialize)]
struct Table {
    /// The Unix millisecond from which the spans' times count.
    origin: u64,
    partial: bool,
    texts: Vec<String>,
    /// The master's attempt, phase, task, node, container, start, length, waiting, state, whether it is
    /// speculative, and note. Phase, node, container and note are places in `texts`.
    spans: Vec<[u64; 11]>,
}

fn place<T: Hash + Eq + ToString>(places: &mut HashMap<T, u64>, texts: &mut Vec<String>, item: T) -> u64 {
    *places.entry(item).or_insert_with_key(|item| {
        texts.push(item.to_string());
        texts.len() as u64 - 1
    })
}

fn present(Timeline { spans, is_partial }: Timeline) -> Response {
    let origin = spans.iter().map(|(_, span)| span.started_at).min().unwrap_or(0);
    let mut table = Table { origin, partial: is_partial, ..Table::default() };
    let (mut words, mut containers, texts) = (HashMap::new(), HashMap::new(), &mut table.texts);
    for (attempt, span) in &spans {
        let length = if span.state() == SpanState::Running { 0 } else { span.ended_at - span.started_at };
        table.spans.push([
            (*attempt).into(),
            place(&mut words, texts, &span.phase),
            span.task.into(),
            place(&mut words, texts, &span.node),
            place(&mut containers, texts, span.container.unwrap_or_default()),
            span.started_at - origin,
            length,
            span.waited_millis.min(length),
            span.state() as u64,
            span.speculative.into(),
            place(&mut words, texts, &span.note),
        ]);
    }
    json(&table)
}

pub async fn show(
    State(handle): State<Handle>,
    Extension(caller): Extension<Caller>,
    Path(app): Path<String>,
) -> Answer {
    Ok(handle.timeline(&caller, id(&app)?, present).await?)
}
