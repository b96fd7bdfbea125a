//! The processes. Each does around a real core what the real shell does, or else stands in for a whole
//! program. The constants here repeat the shells' own.

mod calls;
mod cleanup;
mod client;
mod deadline;
mod fleet;
mod master;
mod master_link;
mod nodemanager;
mod resourcemanager;
mod shuffle;
mod worker;

use ryarn_nodemanager::lifecycle::Start;
use ryarn_proto::{Grant, Launch, Origin};

pub use self::client::Client;
use self::fleet::{FleetMaster, Member};
pub use self::nodemanager::start_nodemanager;
pub use self::resourcemanager::start_resourcemanager;
use self::{calls::Calls, cleanup::Cleanup, master::Master, worker::Worker};
use crate::system::{Call, Host, Millis, Pid, Program, System, node_number};

const MASTER: &str = "master";
const WORKER: &str = "worker";
const MEMBER: &str = "member";
const CLEANUP: &str = "cleanup";
const START_PATIENCE: Millis = 30_000;

fn launch(command: &str) -> Launch {
    Launch { argv: vec![command.into()], ..Launch::default() }
}

fn start_granted(system: &mut System, me: Pid, calls: &mut Calls, grant: Grant, command: &str) {
    let (container, size) = (grant.container.unwrap_or_default(), grant.size.unwrap_or_default());
    let node = node_number(&grant.access.unwrap_or_default().node.unwrap_or_default().name);
    let origin = Some(Origin { priority: grant.priority, request_id: grant.request_id, gang: grant.gang });
    let start = Start { container, user: String::new(), size, origin, launch: launch(command) };
    let call = Call::Start(Box::new(start), grant.registration_number);
    calls.make(system, me, Host::Node(node), call, START_PATIENCE);
}

fn load(system: &mut System, node: usize, start: &Start) -> Box<dyn Program> {
    let (attempt, shape) =
        (start.container.attempt_id(), system.job(start.container.application_id()).shape.clone());
    match start.launch.argv[0].as_str() {
        MASTER => match shape.fleet.clone() {
            Some(fleet) => Box::new(FleetMaster::new(attempt, fleet)),
            None => Box::new(Master::new(system, attempt)),
        },
        MEMBER => Box::new(Member(shape.task_millis)),
        WORKER => Box::new(Worker::new(node, start.container)),
        CLEANUP => Box::new(Cleanup(start.container.application_id())),
        other => panic!("nobody submitted the command {other:?}"),
    }
}
