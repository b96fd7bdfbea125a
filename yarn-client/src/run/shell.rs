//! Connects the state machine of the copies to the cluster, for a master in the foreground or detached.

use std::time::Duration;

use ryarn_proto::channel::describe;
use ryarn_proto::{Empty, Grant, Outcome};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::copies::{Copies, Effect, Input};
use super::output::Output;
use super::plan::Plan;
use crate::master::{Event, Master};
use crate::retry::until_answered;
use crate::{Error, note};

/// Long enough for a dead node to be declared lost, and well short of the time in which grants lapse.
const PORT_PATIENCE: Duration = Duration::from_secs(15);

/// Runs the copies to their end. A detached master has no `output`, and writes notices to its own log.
pub(super) async fn conduct(
    master: &mut Master,
    plan: Plan,
    mut output: Option<&mut Output>,
) -> Result<Outcome, Error> {
    let mut copies = Copies::new(plan, master.kept(), master.checkpoint());
    let mut port_searches = JoinSet::new();
    let began = Instant::now();
    let mut alarm = std::pin::pin!(sleep_until(began));
    let mut input = Input::Tick;
    loop {
        for effect in copies.handle(began.elapsed(), input) {
            match effect {
                Effect::Ask(ask) => master.ask(ask),
                Effect::Start(grant, launch) => {
                    master.start(grant.clone(), launch);
                    output.iter_mut().try_for_each(|output| output.started(master, &grant))?;
                }
                Effect::Release(container) => master.release(container),
                Effect::FindPort(grant) => drop(port_searches.spawn(find_port(master, &grant))),
                Effect::Notice(text) => match &output {
                    Some(output) => output.notice(text),
                    None => note(&text),
                },
                Effect::Mark(span) => master.mark(span),
                Effect::Report(report) => master.report(report),
            }
        }
        if let Some(outcome) = copies.outcome() {
            return Ok(outcome);
        }
        output.iter().for_each(|output| output.set_waiting(copies.is_waiting()));
        let deadline = copies.next_deadline().map(|due| began + due);
        if let Some(deadline) = deadline.filter(|&deadline| deadline != alarm.deadline()) {
            alarm.as_mut().reset(deadline);
        }
        input = tokio::select! {
            event = master.next_event() => Input::Cluster(event?),
            Some(Ok(found)) = port_searches.join_next() => found,
            () = &mut alarm, if deadline.is_some() => Input::Tick,
        };
        match (&mut output, &input) {
            (Some(output), Input::Cluster(Event::Completed(end))) => output.ended(end),
            (Some(output), Input::Cluster(Event::NodeLost(node))) => output.node_lost(node),
            _ => {}
        }
    }
}

fn find_port(master: &mut Master, grant: &Grant) -> impl Future<Output = Input> + use<> {
    let (container, node) = (grant.container.unwrap_or_default(), master.node(grant));
    let search = async move {
        let node = node.map_err(|error| error.to_string())?;
        let call = || async { node.clone().free_port(Empty {}).await };
        let answer = until_answered(PORT_PATIENCE, call).await.map_err(|status| describe(&status))?;
        Ok(answer.into_inner().port)
    };
    async move { Input::Port(container, search.await) }
}
