//! Checks and bounds for all that peers send. What passes here cannot overflow the books or a message.

use std::collections::BTreeMap;

use prost::Message;
use ryarn_proto::{Ask, Launch, Registration, Report, Resources, Submission, hash, launch_file, required};
use tonic::Status;

use crate::queues::DEFAULT_QUEUE;
use crate::scheduler::{AskKey, Demand, Places};

const MAX_NAME_BYTES: usize = 255;
const MAX_APPLICATION_NAME_BYTES: usize = 1024;
const MAX_SUBMISSION_BYTES: usize = 256 << 10;
const MAX_UPLOADS: usize = 4096;
const MAX_ATTEMPTS: u32 = 1000;
const MAX_QUANTITY: u64 = 1 << 40;
/// Less is rounded up. A node holds as many containers as fit, and each costs the books the same.
const MIN_CONTAINER_MIB: u64 = 16;
const MAX_NAMED_RESOURCES: usize = 32;
const MAX_LABELS: usize = 256;
/// Anything above this was a negative number to its sender.
const MAX_COUNT: u32 = i32::MAX as u32;
/// A gang's grants must fit in one message.
const MAX_GANG: u32 = 4096;
const MAX_PLACES_PER_ASK: usize = 20_000;
const MAX_DIAGNOSTICS_BYTES: usize = 16 << 10;
const MAX_TROUBLE_BYTES: usize = 512;
const MAX_URL_BYTES: usize = 2048;
const MAX_PHASES: usize = 16;
const MAX_COUNTERS: usize = 1024;
const MAX_CHECKPOINT_BYTES: usize = 64 << 10;
const MAX_NOTICES_BYTES: usize = 64 << 10;

pub fn ensure(holds: bool, field: &str, rule: impl FnOnce() -> String) -> Result<(), Status> {
    if holds { Ok(()) } else { Err(Status::invalid_argument(format!("the field `{field}` {}", rule()))) }
}

fn at_most(count: usize, limit: usize, field: &str, unit: &str) -> Result<(), Status> {
    ensure(count <= limit, field, || format!("has {count} {unit}, and may have {limit}"))
}

pub fn check_name(name: &str, field: &str) -> Result<(), Status> {
    at_most(name.len(), MAX_NAME_BYTES, field, "bytes")
}

/// Also drops the named resources of which there is none.
fn check_resources(resources: &mut Resources, field: &str) -> Result<(), Status> {
    resources.named.retain(|_, amount| *amount > 0);
    at_most(resources.named.len(), MAX_NAMED_RESOURCES, field, "named resources")?;
    resources.named.keys().try_for_each(|name| check_name(name, field))?;
    ensure(!resources.named.contains_key(""), field, || "has a resource without a name".into())?;
    let mut quantities =
        [&resources.memory_mib, &resources.cpu_millis].into_iter().chain(resources.named.values());
    ensure(quantities.all(|&amount| amount <= MAX_QUANTITY), field, || {
        format!("has a quantity that is negative, or above {MAX_QUANTITY}")
    })
}

fn check_count(count: u32, field: &str) -> Result<(), Status> {
    ensure(count <= MAX_COUNT, field, || format!("is {count}, and must be from 0 to {MAX_COUNT}"))
}

fn check_labels(labels: &[String], field: &str) -> Result<(), Status> {
    at_most(labels.len(), MAX_LABELS, field, "labels")?;
    ensure(labels.iter().all(|label| !label.is_empty()), field, || "has an empty label".into())?;
    labels.iter().try_for_each(|label| check_name(label, field))
}

/// Checks the size of a container or a node.
fn check_size(size: &mut Option<Resources>, field: &str) -> Result<(), Status> {
    let size = required(size.as_mut(), field)?;
    check_resources(size, field)?;
    ensure(size.memory_mib > 0, field, || "must have at least 1 MiB of memory".into())
}

fn round_up(size: &mut Option<Resources>) {
    if let Some(size) = size.as_mut().filter(|size| size.memory_mib > 0) {
        size.memory_mib = size.memory_mib.max(MIN_CONTAINER_MIB);
    }
}

pub fn check_hashes(hashes: &[String], field: &str) -> Result<(), Status> {
    ensure(hashes.len() <= MAX_UPLOADS, field, || {
        format!("has {} files, and may have {MAX_UPLOADS}; send them as one archive", hashes.len())
    })?;
    ensure(hashes.iter().all(|text| hash::is_hash(text)), field, || {
        "must name uploads by 32 lower-case hex digits".into()
    })
}

/// The uploads among a launch's files.
pub fn uploads_of(launch: &Launch) -> impl Iterator<Item = String> {
    launch.files.iter().filter_map(|file| match &file.source {
        Some(launch_file::Source::Upload(hash)) => Some(hash.clone()),
        _ => None,
    })
}

/// Checks what can be checked without a node, which judges the names of files, variables and secrets.
fn check_launch(launch: &Launch, field: &str) -> Result<(), Status> {
    let has_program = launch.argv.first().is_some_and(|program| !program.is_empty());
    ensure(has_program, &format!("{field}.argv"), || "must start with a program".into())?;
    let files = format!("{field}.files");
    ensure(launch.files.iter().all(|file| file.source.is_some() && !file.name.is_empty()), &files, || {
        "must give each file a name and a source".into()
    })?;
    check_hashes(&uploads_of(launch).collect::<Vec<_>>(), &files)
}

/// Checks a submission, and fills in its defaults.
pub fn check_submission(submission: &mut Submission) -> Result<(), Status> {
    let bytes = submission.encoded_len();
    if bytes > MAX_SUBMISSION_BYTES {
        return Err(Status::invalid_argument(format!(
            "the submission has {bytes} bytes, and may have {MAX_SUBMISSION_BYTES}; upload bulky data as a file"
        )));
    }
    at_most(submission.name.len(), MAX_APPLICATION_NAME_BYTES, "name", "bytes")?;
    check_name(&submission.r#type, "type")?;
    check_name(&submission.queue, "queue")?;
    check_labels(&submission.labels, "labels")?;
    check_labels(&submission.tags, "tags")?;
    ensure(!submission.master_lingers || submission.cleanup.is_none(), "master_lingers", || {
        "excludes `cleanup`".into()
    })?;
    if submission.unmanaged {
        let has_launch = submission.master.is_some() || submission.cleanup.is_some();
        ensure(!has_launch && submission.master_size.is_none(), "unmanaged", || {
            "excludes `master`, `master_size` and `cleanup`".into()
        })?;
    } else {
        check_launch(required(submission.master.as_ref(), "master")?, "master")?;
        submission.cleanup.iter().try_for_each(|cleanup| check_launch(cleanup, "cleanup"))?;
        check_size(&mut submission.master_size, "master_size")?;
    }
    check_resources(submission.largest_container.get_or_insert_default(), "largest_container")?;
    round_up(&mut submission.master_size);
    round_up(&mut submission.largest_container);
    ensure(submission.max_attempts <= MAX_ATTEMPTS, "max_attempts", || {
        format!("may be at most {MAX_ATTEMPTS}")
    })?;
    if submission.max_attempts == 0 {
        submission.max_attempts = 2;
    }
    if submission.queue.is_empty() {
        submission.queue = DEFAULT_QUEUE.into();
    }
    Ok(())
}

fn check_places(places: &BTreeMap<String, u32>, field: &str) -> Result<Places, Status> {
    at_most(places.len(), MAX_PLACES_PER_ASK, field, "entries")?;
    places.keys().try_for_each(|place| check_name(place, field))?;
    places.values().try_for_each(|&wanted| check_count(wanted, field))?;
    Ok(places.iter().collect())
}

pub fn check_ask(mut ask: Ask) -> Result<(AskKey, Demand), Status> {
    if ask.count > 0 {
        check_size(&mut ask.size, "asks.size")?;
        round_up(&mut ask.size);
    }
    check_count(ask.count, "asks.count")?;
    ensure(!ask.gang || ask.count <= MAX_GANG, "asks.count", || {
        format!("may be at most {MAX_GANG} for a gang")
    })?;
    check_count(ask.max_per_node, "asks.max_per_node")?;
    check_labels(&ask.labels, "asks.labels")?;
    at_most(ask.avoid_nodes.len(), MAX_PLACES_PER_ASK, "asks.avoid_nodes", "entries")?;
    ask.avoid_nodes.iter().try_for_each(|node| check_name(node, "asks.avoid_nodes"))?;
    let demand = Demand {
        size: ask.size.unwrap_or_default(),
        count: ask.count,
        hosts: check_places(&ask.hosts, "asks.hosts")?,
        racks: check_places(&ask.racks, "asks.racks")?,
        strict: ask.strict,
        avoid: ask.avoid_nodes.into_iter().collect(),
        labels: ask.labels.into_iter().collect(),
        is_gang: ask.gang,
        max_per_node: ask.max_per_node,
    };
    let has_places = !demand.hosts.is_empty() || !demand.racks.is_empty();
    ensure(has_places || !demand.strict || demand.count == 0, "asks.strict", || {
        "needs a host or a rack".into()
    })?;
    Ok((AskKey { priority: ask.priority, request_id: ask.request_id }, demand))
}

pub fn check_registration(name: &str, registration: &mut Registration) -> Result<(), Status> {
    check_name(name, "address.name")?;
    let address = required(registration.address.as_ref(), "address")?;
    ensure(address.name == name, "address.name", || {
        format!("must be {name:?}, to whom the node's key belongs")
    })?;
    check_name(&address.host, "address.host")?;
    ensure(!address.host.is_empty(), "address.host", || "must not be empty".into())?;
    ensure((1..=65_535).contains(&address.port), "address.port", || "must be from 1 to 65535".into())?;
    check_name(&registration.rack, "rack")?;
    check_labels(&registration.labels, "labels")?;
    check_size(&mut registration.capacity, "capacity")?;
    let platform = required(registration.platform.as_ref(), "platform")?;
    check_name(&platform.architecture, "platform.architecture")?;
    check_name(&platform.glibc, "platform.glibc")?;
    registration.containers.iter_mut().try_for_each(|container| {
        required(container.id, "containers.id")?;
        check_size(&mut container.size, "containers.size")
    })
}

fn cut(text: &mut String, limit: usize) {
    text.truncate(text.floor_char_boundary(limit));
}

pub fn cut_trouble(mut trouble: String) -> String {
    cut(&mut trouble, MAX_TROUBLE_BYTES);
    trouble
}

/// Keeps the start of a long text, which has the cause, and its end, which has the last words.
pub fn cut_diagnostics(text: String) -> String {
    const GAP: &str = "\n[...]\n";
    if text.len() <= MAX_DIAGNOSTICS_BYTES {
        return text;
    }
    let half = (MAX_DIAGNOSTICS_BYTES - GAP.len()) / 2;
    [&text[..text.floor_char_boundary(half)], GAP, &text[text.ceil_char_boundary(text.len() - half)..]]
        .concat()
}

/// Cuts a report down rather than refusing it, so that an application never fails for what it says.
pub fn cut_report(mut report: Report) -> Report {
    report.phases.truncate(MAX_PHASES);
    for phase in &mut report.phases {
        cut(&mut phase.name, MAX_NAME_BYTES);
        phase.progress = if phase.progress.is_nan() { 0.0 } else { phase.progress.clamp(0.0, 1.0) };
    }
    report.counters.truncate(MAX_COUNTERS);
    for counter in &mut report.counters {
        cut(&mut counter.group, MAX_NAME_BYTES);
        cut(&mut counter.name, MAX_NAME_BYTES);
    }
    let mut bytes = 0;
    report.notices = (report.notices.into_iter().map(cut_diagnostics))
        .take_while(|notice| {
            bytes += notice.len() + size_of::<String>();
            bytes <= MAX_NOTICES_BYTES
        })
        .collect();
    if report.tracking_url.len() > MAX_URL_BYTES {
        report.tracking_url = String::new();
    }
    if report.checkpoint.len() > MAX_CHECKPOINT_BYTES {
        report.checkpoint = Vec::new();
    }
    report.phases.shrink_to_fit();
    report.counters.shrink_to_fit();
    report.notices.shrink_to_fit();
    report
}
