//! The `queues.toml` format. Every fault is reported with its line.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use ryarn_proto::config;
use serde::Deserialize;
use toml::{Spanned, Value};

use super::{DEFAULT_WARNING_MILLIS, Order, Part, People, QueueSpec, Queues};

const MAX_QUEUES: usize = 5000;
const MAX_NAME_BYTES: usize = 255;
const MAX_DEPTH: usize = 16;
const MAX_PEOPLE: usize = 10_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    preemption: Option<bool>,
    preemption_warning: Option<Spanned<String>>,
    #[serde(default)]
    queue: Vec<WrittenQueue>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenQueue {
    name: Spanned<String>,
    guarantee: Option<Spanned<Value>>,
    maximum: Option<Spanned<Value>>,
    user_limit: Option<Spanned<Value>>,
    order: Option<Order>,
    max_priority: Option<i32>,
    submit: Option<Vec<Spanned<String>>>,
    admin: Option<Vec<Spanned<String>>>,
    default_for: Option<Vec<Spanned<String>>>,
}

/// Where in the text, and what is wrong.
type Fault = (Range<usize>, String);

fn ensure<T>(holds: bool, at: &Spanned<T>, cause: impl FnOnce() -> String) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err((at.span(), cause())) }
}

/// A bare number is refused, since 0.5 could mean half or a two-hundredth.
fn part(written: &Spanned<Value>, key: &str) -> Result<Part, Fault> {
    let number = written.get_ref().as_str().and_then(|text| text.trim().strip_suffix('%'));
    let percent = number.and_then(|number| number.trim().parse::<f64>().ok());
    match percent.filter(|percent| *percent == 0.0 || (0.01..=100.0).contains(percent)) {
        Some(percent) => Ok(Part((percent * 100.0).round() as u32)),
        None => {
            Err((written.span(), format!("`{key}` must be a percentage of the cluster, such as \"25%\"")))
        }
    }
}

fn people(written: &[Spanned<String>]) -> Result<People, Fault> {
    let entry = |written: &Spanned<String>| {
        let entry = written.get_ref().trim();
        ensure(!matches!(entry, "" | "@") && !entry.contains(','), written, || {
            format!("{entry:?} is not one user, one \"@group\" or \"*\"")
        })?;
        Ok(entry.to_owned())
    };
    if let Some(extra) = written.get(MAX_PEOPLE) {
        return Err((
            extra.span(),
            format!("a list may have {MAX_PEOPLE} entries; name a \"@group\" instead"),
        ));
    }
    written.iter().map(entry).collect::<Result<_, _>>().map(People)
}

fn check_name(name: &Spanned<String>) -> Result<(), Fault> {
    let text = name.get_ref();
    let is_word =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    ensure(text.split('.').all(is_word), name, || {
        format!(
            "{text:?} is not a queue's name; use letters, digits, - and _, and a dot after a parent's name"
        )
    })?;
    ensure(text.len() <= MAX_NAME_BYTES && text.split('.').count() <= MAX_DEPTH, name, || {
        format!("a queue's name may have {MAX_NAME_BYTES} bytes and {MAX_DEPTH} levels")
    })
}

impl WrittenQueue {
    /// `parent` is the whole cluster for a queue at the top. `promised` is what its earlier children got.
    fn resolve(&self, parent: &QueueSpec, promised: Part) -> Result<QueueSpec, Fault> {
        let name = self.name.get_ref();
        let mut queue = QueueSpec { name: name.clone(), is_leaf: true, guarantee: Part(0), ..parent.clone() };
        if let Some(written) = &self.maximum {
            queue.maximum = part(written, "maximum")?;
            ensure(queue.maximum <= parent.maximum, written, || {
                format!("the `maximum` of {name:?} is above its parent's, {}", parent.maximum)
            })?;
        }
        if let Some(written) = &self.guarantee {
            queue.guarantee = part(written, "guarantee")?;
            ensure(queue.guarantee <= queue.maximum, written, || {
                format!("the `guarantee` of {name:?} is above its `maximum`, {}", queue.maximum)
            })?;
            let sum = Part(promised.0 + queue.guarantee.0);
            ensure(sum <= parent.guarantee, written, || {
                let (whole, guarantee) = (&parent.name, parent.guarantee);
                format!("with {name:?}, the guarantees in {whole} come to {sum}, and it has only {guarantee}")
            })?;
        }
        if let Some(written) = &self.user_limit {
            queue.user_limit = part(written, "user_limit")?;
        }
        queue.order = self.order.unwrap_or(parent.order);
        queue.max_priority = self.max_priority.unwrap_or(parent.max_priority);
        if let Some(written) = &self.submit {
            queue.submit = people(written)?;
        }
        queue.admin = people(self.admin.as_deref().unwrap_or_default())?;
        queue.default_for = people(self.default_for.as_deref().unwrap_or_default())?;
        Ok(queue)
    }
}

impl Written {
    fn warning_millis(&self) -> Result<u64, Fault> {
        let Some(written) = &self.preemption_warning else { return Ok(DEFAULT_WARNING_MILLIS) };
        let warning = humantime::parse_duration(written.get_ref()).ok();
        match warning.filter(|warning| *warning <= Duration::from_secs(86_400)) {
            Some(warning) => Ok(warning.as_millis() as u64),
            None => Err((written.span(), "`preemption_warning` must be a duration from 0s to 1day".into())),
        }
    }

    fn resolve(&self) -> Result<Queues, Fault> {
        let warning_millis = (self.preemption != Some(false)).then_some(self.warning_millis()?);
        // What a failed save leaves must not lift every limit and open every queue.
        if self.queue.is_empty() && self.preemption.is_none() && self.preemption_warning.is_none() {
            return Err((0..0, "the file is empty; give it a `[[queue]]` with a `name`".into()));
        }
        if self.queue.is_empty() {
            return Ok(Queues { warning_millis, ..Queues::default() });
        }
        let cluster = QueueSpec { guarantee: Part::WHOLE, ..QueueSpec::named("the cluster") };
        let mut all: Vec<QueueSpec> = Vec::new();
        let (mut indexes, mut promised) = (BTreeMap::new(), BTreeMap::<_, Part>::new());
        for written in &self.queue {
            let (at, name) = (&written.name, written.name.get_ref().as_str());
            check_name(at)?;
            ensure(all.len() < MAX_QUEUES, at, || format!("there may be {MAX_QUEUES} queues"))?;
            ensure(indexes.insert(name, all.len()).is_none(), at, || format!("{name:?} is there twice"))?;
            let find = |(parent, _)| {
                let missing = || (at.span(), format!("put a queue {parent:?} before its child {name:?}"));
                indexes.get(parent).copied().ok_or_else(missing)
            };
            let parent = name.rsplit_once('.').map(find).transpose()?;
            let promised = promised.entry(parent).or_default();
            let queue = written.resolve(parent.map_or(&cluster, |parent| &all[parent]), *promised)?;
            promised.0 += queue.guarantee.0;
            if let Some(parent) = parent {
                all[parent].is_leaf = false;
            }
            all.push(QueueSpec { parent, ..queue });
        }
        let mut placed = BTreeMap::new();
        for (written, queue) in self.queue.iter().zip(&all) {
            for (at, who) in written.default_for.iter().flatten().zip(queue.default_for.0.iter()) {
                ensure(queue.is_leaf, at, || {
                    format!("{:?} only holds other queues, so move `default_for` to one of those", queue.name)
                })?;
                let first = *placed.entry(who).or_insert(&queue.name);
                ensure(*first == queue.name, at, || format!("{first:?} is already the default for {who:?}"))?;
            }
        }
        Ok(Queues { all, warning_millis })
    }
}

impl Queues {
    /// Reads the text of a queue file. An error starts with the line.
    pub fn parse(text: &str) -> Result<Self, String> {
        let resolved = config::parse::<Written>(text)?.resolve();
        resolved.map_err(|(span, cause)| format!("line {}: {cause}", config::line_at(text, span.start)))
    }

    /// Reads a queue file. An error names it.
    pub fn load(path: &Path) -> Result<Self, String> {
        let text = config::read_text(path).map_err(|cause| cause.to_string());
        text.and_then(|text| Self::parse(&text))
            .map_err(|cause| format!("cannot use {}: {cause}", path.display()))
    }
}
