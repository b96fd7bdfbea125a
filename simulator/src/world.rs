//! One run: a storm of faults, then repairs, then waiting for everything to end.

use fastrand::Rng;

use crate::faults::Repair;
use crate::programs::{Client, start_resourcemanager};
use crate::scenario::{Scenario, Weather};
use crate::system::{Alarm, Call, Happening, Host, Input, Message, Millis, Pid, Role, System};
use crate::trace::Trace;
use crate::{Summary, Tally, checks};

/// No fault strikes later than this.
const STORM: Millis = 60_000;
/// How long everything has to end, once nothing is wrong any more.
const RECOVERY: Millis = 600_000;
/// Far more than any run needs, so that one which spins without time passing fails too.
const MAX_STEPS_PER_NODE: u64 = 1_000_000;

pub struct World<'a> {
    system: System,
    scenario: Scenario,
    trace: Trace<'a>,
    summary: Summary,
    repairs_due: usize,
    last_repair: Millis,
}

impl<'a> World<'a> {
    pub fn of_seed(seed: u64, trace: Trace<'a>) -> Self {
        let mut random = Rng::with_seed(seed);
        let scenario = Scenario::draw(&mut random);
        let scenario = match seed % 20 {
            0..4 => scenario.with_slight_maps(),
            4 => scenario.with_slight_reduces(),
            _ => scenario,
        };
        Self::new(scenario, random, trace)
    }

    pub fn new(scenario: Scenario, random: Rng, mut trace: Trace<'a>) -> Self {
        trace.note(0, format_args!("{scenario:?}"));
        let mut system = System::new(&scenario, random);
        start_resourcemanager(&mut system);
        // Nodes may come after the first jobs.
        for node in 0..scenario.nodes.len() {
            let delay = system.spell(2000);
            system.agenda.add(delay, Happening::Repair(Repair::Restart(Host::Node(node))));
        }
        for shape in &scenario.jobs {
            system.spawn(Role::Client, shape.submitted_at, Box::new(Client::new(shape.clone())));
        }
        let repairs_due = scenario.nodes.len();
        Self { system, scenario, trace, summary: Summary::default(), repairs_due, last_repair: 0 }
    }

    /// Panics if a check fails.
    pub fn run(mut self) -> (Summary, Tally) {
        let mut next_look = 0;
        while let Some(happening) = self.system.agenda.advance() {
            self.happen(happening);
            self.summary.steps += 1;
            assert!(
                self.summary.steps < MAX_STEPS_PER_NODE * self.scenario.nodes.len() as u64,
                "the run spins"
            );
            let now = self.system.now();
            if now < next_look || self.repairs_due > 0 {
                continue;
            }
            next_look = now + 1000;
            if now >= STORM {
                self.system.weather = Weather::default();
                self.system.queues.clone_from(&self.scenario.queues_after_storm);
            }
            let Some(leftover) = checks::leftover(&self.system) else { break };
            assert!(now < STORM.max(self.last_repair) + RECOVERY, "long after healing, {leftover}");
        }
        self.summary.millis = self.system.now();
        checks::conclude(&self.system, &mut self.summary);
        (self.summary, self.system.tally)
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::Input(pid, input) => self.deliver(pid, input),
            Happening::Arrival(socket) => {
                if let Some((pid, input)) = self.system.arrive(socket) {
                    self.deliver(pid, input);
                }
            }
            Happening::Backlog(pid) => {
                while let Some(input) = self.system.catch_up(pid) {
                    self.run_process(pid, input);
                }
            }
            Happening::PingUnanswered(socket) => self.system.give_up_on_peer(socket),
            Happening::Stopped(pid, verdict) => self.system.end(pid, verdict),
            Happening::GraceOver(node, daemon) => self.system.end_grace(node, daemon),
            Happening::Fault => self.strike(None),
            Happening::Repair(repair) => {
                self.trace.note(self.system.now(), format_args!("REPAIR {repair:?}"));
                (self.repairs_due, self.last_repair) = (self.repairs_due - 1, self.system.now());
                repair.make(&mut self.system);
            }
        }
    }

    fn deliver(&mut self, pid: Pid, input: Input) {
        if let Some(input) = self.system.admit(pid, input) {
            self.run_process(pid, input);
        }
    }

    /// Faults follow steps rather than the clock, so that they land in the short, busy stretches.
    fn run_process(&mut self, pid: Pid, input: Input) {
        self.trace.note(self.system.now(), format_args!("{}: {input:?}", self.system.role(pid)));
        let odds = self.scenario.strike_rate * suspense(&input);
        self.system.run(pid, input);
        if self.summary.faults < self.scenario.strikes.into() && self.system.chance(odds) {
            if self.system.random.bool() {
                self.strike(Some(pid));
            } else {
                let delay = self.system.spell(4000);
                self.system.agenda.add(delay, Happening::Fault);
            }
        }
    }

    fn strike(&mut self, suggested: Option<Pid>) {
        let system = &mut self.system;
        let Some(fault) = system.random.choice(&self.scenario.faults).filter(|_| system.now() < STORM) else {
            return;
        };
        let mut targets = system.living();
        targets.retain(|&pid| fault.can_strike(system.role(pid)));
        let suggested = suggested.filter(|pid| targets.contains(pid));
        let Some(victim) = suggested.or_else(|| system.random.choice(targets)) else { return };
        self.trace
            .note(system.now(), format_args!("FAULT {fault:?} strikes {} ({victim:?})", system.role(victim)));
        self.summary.faults += 1;
        system.checks.sharing.is_disturbed = true;
        if let Some(repair) = fault.strike(system, victim) {
            let outage = system.spell(self.scenario.longest_outage);
            system.agenda.add(outage, Happening::Repair(repair));
            self.repairs_due += 1;
        }
    }
}

/// How much likelier than usual a fault is after this step.
fn suspense(input: &Input) -> u32 {
    match input {
        Input::Received(_, Message::Call(Call::RecordDecision(_) | Call::Unregister(..) | Call::Kill(_))) => {
            10
        }
        Input::Alarm(Alarm::Written) => 4,
        Input::Alarm(Alarm::Deadline | Alarm::Unanswered(_) | Alarm::Reconnect | Alarm::Retry(_)) => 0,
        Input::Closed(_) => 0,
        _ => 1,
    }
}
