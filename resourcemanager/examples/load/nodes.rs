//! Nodes that report as a NodeManager does: completions as soon as it may, starts a little later, and heartbeats.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ryarn_proto::node_service_client::NodeServiceClient;
use ryarn_proto::token::{Purpose, RESOURCEMANAGER};
use ryarn_proto::{Completion, ContainerId, FromNode, NodeAddress, Platform, Registration, Resources};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::{Dialler, Peers};

const START_DELAY: Duration = Duration::from_millis(100);
const HEARTBEAT: Duration = Duration::from_secs(2);
/// A container runs for any time up to this.
const LONGEST_RUN_MICROS: u64 = 1_000_000;
const NODES_PER_RACK: usize = 40;

struct Node {
    stream: mpsc::UnboundedSender<FromNode>,
    news: FromNode,
    reported: Instant,
    gap: Duration,
    /// When it must next report.
    due: Instant,
}

#[derive(Default)]
struct State {
    nodes: Vec<Node>,
    /// When to look at a node, and the container that ends then, if any.
    agenda: BinaryHeap<Reverse<(Instant, usize, Option<ContainerId>)>>,
}

impl State {
    fn report_soon(&mut self, node: usize, now: Instant, delay: Duration) {
        let due = now.max(self.nodes[node].reported + self.nodes[node].gap.max(delay));
        if due < self.nodes[node].due {
            self.nodes[node].due = due;
            self.agenda.push(Reverse((due, node, None)));
        }
    }
}

#[derive(Clone, Default)]
pub struct Nodes(Rc<RefCell<State>>);

fn registration(index: usize) -> Registration {
    Registration {
        // The port tells a master which node to start a container on.
        address: Some(NodeAddress {
            hadoop_port: 0,
            name: format!("n{index}"),
            host: format!("h{index}"),
            port: index as u32 + 1,
        }),
        rack: format!("/r{}", index / NODES_PER_RACK),
        capacity: Some(Resources::new(256 << 10, 64_000)),
        platform: Some(Platform::default()),
        ..Registration::default()
    }
}

impl Nodes {
    pub async fn attach(dialler: &Dialler, count: usize, peers: &mut Peers) -> anyhow::Result<Self> {
        let nodes = Self::default();
        for index in 0..count {
            let name = format!("n{index}");
            let token =
                dialler.root_key.for_node(&name).sign(Purpose::Node(name), RESOURCEMANAGER, 1800 * HEARTBEAT);
            let (stream, reports) = mpsc::unbounded_channel();
            stream.send(FromNode { registration: Some(registration(index)), ..FromNode::default() })?;
            let mut service = NodeServiceClient::new(dialler.open(&token)?);
            let mut orders = service.attach(UnboundedReceiverStream::new(reports)).await?.into_inner();
            let state = nodes.0.clone();
            peers.spawn_local(async move {
                while let Some(order) = orders.message().await? {
                    anyhow::ensure!(order.stops.is_empty(), "a container was stopped: {:?}", order.stops[0]);
                    if let Some(millis) = order.report_gap_millis {
                        state.borrow_mut().nodes[index].gap = Duration::from_millis(millis.into());
                    }
                }
                Ok(())
            });
            let due = Instant::now() + HEARTBEAT.mul_f64(fastrand::f64());
            nodes.0.borrow_mut().nodes.push(Node {
                stream,
                news: FromNode::default(),
                reported: Instant::now(),
                gap: Duration::ZERO,
                due,
            });
            nodes.0.borrow_mut().agenda.push(Reverse((due, index, None)));
            nodes.tick(Instant::now());
        }
        Ok(nodes)
    }

    pub fn count(&self) -> usize {
        self.0.borrow().nodes.len()
    }

    pub fn start(&self, now: Instant, address: &NodeAddress, container: ContainerId) {
        let (state, node) = (&mut *self.0.borrow_mut(), address.port as usize - 1);
        state.nodes[node].news.started.push(container);
        state.report_soon(node, now, START_DELAY);
        let end = now + Duration::from_micros(fastrand::u64(..LONGEST_RUN_MICROS));
        state.agenda.push(Reverse((end, node, Some(container))));
    }

    pub fn tick(&self, now: Instant) {
        let state = &mut *self.0.borrow_mut();
        while let Some(&Reverse((_, index, ended))) = state.agenda.peek().filter(|next| next.0.0 <= now) {
            state.agenda.pop();
            let node = &mut state.nodes[index];
            if ended.is_some() {
                node.news.completions.push(Completion { container: ended, ..Completion::default() });
                state.report_soon(index, now, Duration::ZERO);
            } else if node.due <= now {
                let _ = node.stream.send(std::mem::take(&mut node.news));
                (node.reported, node.due) = (now, now + HEARTBEAT);
                state.agenda.push(Reverse((node.due, index, None)));
            }
        }
    }
}
