//! The processes. Each does around a real core what the real shell does, or else stands in for a whole
//! program. The constants here repeat the shells' own.

mod calls;
mod cleanup;
mod client;
mod deadline;
mod master;
mod master_link;
mod nodemanager;
mod resourcemanager;
mod shuffle;
mod worker;

use ryarn_nodemanager::lifecycle::Start;
use ryarn_proto::Launch;

pub use self::client::Client;
pub use self::nodemanager::start_nodemanager;
pub use self::resourcemanager::start_resourcemanager;
use self::{cleanup::Cleanup, master::Master, worker::Worker};
use crate::system::{Program, System};

const MASTER: &str = "master";
const WORKER: &str = "worker";
const CLEANUP: &str = "cleanup";

fn launch(command: &str) -> Launch {
    Launch { argv: vec![command.into()], ..Launch::default() }
}

fn load(system: &mut System, node: usize, start: &Start) -> Box<dyn Program> {
    match start.launch.argv[0].as_str() {
        MASTER => Box::new(Master::new(system, start.container.attempt_id())),
        WORKER => Box::new(Worker::new(node, start.container)),
        CLEANUP => Box::new(Cleanup(start.container.application_id())),
        other => panic!("nobody submitted the command {other:?}"),
    }
}
