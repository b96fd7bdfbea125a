//! Masters that ask for containers of mixed sizes, a third of them with a host in mind, and time each grant.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Context;
use ryarn_proto::client_service_client::ClientServiceClient;
use ryarn_proto::master_service_client::MasterServiceClient;
use ryarn_proto::{Ask, FromMaster, NewApplicationRequest, Resources, Submission, ToMaster};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::nodes::Nodes;
use crate::{Dialler, Options, Peers, TICK};

const KEPT_GOING: u32 = 250;
const SIZES: [(u64, u64); 3] = [(512, 500), (1024, 1000), (4096, 2000)];

#[derive(Default)]
pub struct Tally {
    /// From when each container was due to be asked for, to its grant.
    pub waits: Vec<Duration>,
    pub completions: u64,
}

struct Master {
    stream: mpsc::UnboundedSender<FromMaster>,
    heard: u64,
    last_request: i64,
    /// When each open ask was due, and how many it still lacks.
    open: HashMap<i64, (Instant, u32)>,
    /// Asked for, and not yet completed.
    going: u32,
}

struct State {
    masters: Vec<Master>,
    nodes: Nodes,
    batch: u32,
    /// For an open loop, the mean time between two asks, and the time into this tick at which the next is due.
    pace: Option<(f64, f64)>,
    tally: Tally,
}

impl State {
    fn ask(&mut self, index: usize, due: Instant) {
        let (count, (memory_mib, cpu_millis)) =
            (fastrand::u32(1..2 * self.batch), SIZES[fastrand::usize(..3)]);
        let host =
            (fastrand::u8(..3) == 0).then(|| (format!("h{}", fastrand::usize(..self.nodes.count())), 1));
        let master = &mut self.masters[index];
        master.last_request += 1;
        master.going += count;
        master.open.insert(master.last_request, (due, count));
        let ask = Ask {
            request_id: master.last_request,
            size: Some(Resources::new(memory_mib, cpu_millis)),
            count,
            hosts: host.into_iter().collect(),
            ..Ask::default()
        };
        let _ = master.stream.send(FromMaster {
            acknowledged: master.heard,
            asks: vec![ask],
            ..FromMaster::default()
        });
    }

    fn refill(&mut self, index: usize, now: Instant) {
        while self.pace.is_none() && self.masters[index].going + self.batch <= KEPT_GOING {
            self.ask(index, now);
        }
    }

    fn hear(&mut self, index: usize, message: ToMaster) -> anyhow::Result<()> {
        let (master, now) = (&mut self.masters[index], Instant::now());
        master.heard = message.sequence;
        for grant in message.grants {
            let (due, lacking) =
                master.open.get_mut(&grant.request_id).context("a grant was not asked for")?;
            self.tally.waits.push(now.saturating_duration_since(*due));
            *lacking -= 1;
            if *lacking == 0 {
                master.open.remove(&grant.request_id);
            }
            let node = grant.access.and_then(|access| access.node).context("a grant names no node")?;
            self.nodes.start(now, &node, grant.container.context("a grant names no container")?);
        }
        for completion in &message.completions {
            anyhow::ensure!(completion.exit_status == 0, "a container was lost: {completion:?}");
            master.going -= 1;
            self.tally.completions += 1;
        }
        self.refill(index, now);
        Ok(())
    }
}

#[derive(Clone)]
pub struct Masters(Rc<RefCell<State>>);

impl Masters {
    pub async fn attach(
        dialler: &Dialler,
        options: &Options,
        nodes: &Nodes,
        peers: &mut Peers,
    ) -> anyhow::Result<Self> {
        let masters = Self(Rc::new(RefCell::new(State {
            masters: Vec::new(),
            nodes: nodes.clone(),
            batch: options.batch,
            pace: options.rate.map(|rate| (f64::from(options.batch) / rate, 0.0)),
            tally: Tally::default(),
        })));
        let mut client = ClientServiceClient::new(dialler.open(&dialler.owner.token)?);
        let mut incoming = Vec::new();
        for _ in 0..options.masters {
            let id = client.new_application(NewApplicationRequest::default()).await?.into_inner().id;
            let submission = Submission { id, unmanaged: true, ..Submission::default() };
            let token = client.submit(submission).await?.into_inner().master_token;
            let (stream, requests) = mpsc::unbounded_channel();
            let mut service = MasterServiceClient::new(dialler.open(&token)?);
            incoming.push(service.attach(UnboundedReceiverStream::new(requests)).await?.into_inner());
            let master = Master { stream, heard: 0, last_request: 0, open: HashMap::new(), going: 0 };
            masters.0.borrow_mut().masters.push(master);
            nodes.tick(Instant::now());
        }
        for (index, mut news) in incoming.into_iter().enumerate() {
            let masters = masters.clone();
            peers.spawn_local(async move {
                while let Some(message) = news.message().await? {
                    masters.0.borrow_mut().hear(index, message)?;
                }
                Ok(())
            });
        }
        Ok(masters)
    }

    /// Makes the asks of an open loop that fall in this tick: a Poisson process.
    pub fn tick(&self, due: Instant) {
        let state = &mut *self.0.borrow_mut();
        let Some((mean_gap, mut next)) = state.pace else { return };
        while next < TICK.as_secs_f64() {
            state.ask(fastrand::usize(..state.masters.len()), due);
            next -= mean_gap * (1.0 - fastrand::f64()).ln();
        }
        state.pace = Some((mean_gap, next - TICK.as_secs_f64()));
    }

    pub fn take_tally(&self) -> Tally {
        std::mem::take(&mut self.0.borrow_mut().tally)
    }
}
