//! The clean-up launch of a job that failed or was killed.

use ryarn_proto::ApplicationId;

use crate::system::{Input, Pid, Program, System};

pub struct Cleanup(pub ApplicationId);

impl Program for Cleanup {
    fn handle(&mut self, system: &mut System, me: Pid, _: Input) {
        system.job(self.0).staging.remove();
        system.exit(me, 0);
    }
}
