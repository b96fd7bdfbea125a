//! From Hadoop's table of requests to asks.
//!
//! Hadoop's demand has a row for each place under a priority and request id: `*` with the total, and racks and
//! hosts as preferences within it. A master sends the rows that have changed.

use std::collections::{BTreeMap, BTreeSet};

use ryarn_hadoop_wire::ResourceRequest;
use ryarn_proto::{Ask, Node};

use crate::rpc::fault::Fault;
use crate::rpc::survey::Room;

pub type Asks = BTreeMap<(u32, i64), Ask>;

/// The asks that the rows change, whole.
pub fn changed_by(mut rows: Vec<ResourceRequest>, open: &Asks, room: &Room) -> Result<Asks, Fault> {
    // A master that trades one size for another sends both rows, in any order.
    rows.sort_by_key(|row| row.count > 0);
    let mut changed = Asks::new();
    for ResourceRequest { priority, place, size, count, relax_locality, label, request_id } in rows {
        // The cast can be undone, for the grant. It puts negative priorities last.
        let (priority, count) = (priority.priority as u32, count.max(0) as u32);
        let unchanged = || {
            open.get(&(priority, request_id)).cloned().unwrap_or(Ask {
                priority,
                request_id,
                ..Ask::default()
            })
        };
        let ask = changed.entry((priority, request_id)).or_insert_with(unchanged);
        match &*place {
            "*" if count == 0 => ask.count = 0,
            "*" => {
                (ask.count, ask.strict, ask.size) = (count, !relax_locality, Some(room.size_for(&size)?));
                ask.labels = room.labels_for(&label.unwrap_or_default())?;
            }
            rack if rack.starts_with('/') => {
                _ = ask.racks.insert(place, if relax_locality { count } else { 0 })
            }
            _ => _ = ask.hosts.insert(place, count),
        }
    }
    for ask in changed.values_mut() {
        ask.hosts.retain(|_, count| *count > 0);
        ask.racks.retain(|_, count| *count > 0);
        if ask.strict && ask.hosts.is_empty() && ask.racks.is_empty() {
            ask.count = 0;
        }
    }
    Ok(changed)
}

/// Updates the names of the nodes to avoid. Hadoop's blacklist names hosts and racks.
pub fn blacklist(avoided: &mut BTreeSet<String>, places: Vec<String>, is_added: bool, nodes: &[Node]) {
    let places = BTreeSet::from_iter(places);
    for node in nodes.iter().filter(|_| !places.is_empty()) {
        match node.address.as_ref().filter(|it| places.contains(&it.host) || places.contains(&node.rack)) {
            Some(address) if is_added => _ = avoided.insert(address.name.clone()),
            Some(address) => _ = avoided.remove(&address.name),
            None => {}
        }
    }
}
