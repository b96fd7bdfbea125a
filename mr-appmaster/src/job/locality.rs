//! Which hosts hold each map's input, and which of the waiting maps is closest to a node.

use std::collections::{BTreeMap, BTreeSet};

use ryarn_mapreduce::wire::{Distance, Split};
use ryarn_proto::Ask;

/// Well within what the ResourceManager takes in one ask.
const MAX_PLACES: usize = 10_000;
const LONGEST_HOST: usize = 255;

struct Host {
    name: String,
    /// Known once the job has been granted a container there.
    rack: Option<String>,
    /// The maps that it holds, and that wait for any node.
    waiting: BTreeSet<u32>,
}

/// It is empty for reduces, and for input that is as near to one node as to another.
#[derive(Default)]
pub(super) struct Locality {
    hosts: Vec<Host>,
    by_name: BTreeMap<String, usize>,
    by_rack: BTreeMap<String, BTreeSet<usize>>,
    by_map: BTreeMap<u32, Box<[usize]>>,
}

/// Where a node stands.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub(super) host: &'a str,
    pub(super) rack: &'a str,
}

impl Locality {
    pub(super) fn new(splits: &[Split]) -> Self {
        let mut locality = Self::default();
        for (map, split) in (0..).zip(splits).filter(|(_, split)| !split.hosts.is_empty()) {
            let hosts = split.hosts.iter().map(|name| locality.enrol(name)).collect();
            locality.by_map.insert(map, hosts);
        }
        locality
    }

    fn enrol(&mut self, name: &str) -> usize {
        *self.by_name.entry(name.into()).or_insert_with(|| {
            self.hosts.push(Host { name: name.into(), rack: None, waiting: BTreeSet::new() });
            self.hosts.len() - 1
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.hosts.is_empty()
    }

    pub(super) fn learn(&mut self, place: Place) {
        if let Some(&host) = self.by_name.get(place.host)
            && self.hosts[host].rack.is_none()
            && !place.rack.is_empty()
        {
            self.hosts[host].rack = Some(place.rack.into());
            self.by_rack.entry(place.rack.into()).or_default().insert(host);
        }
    }

    pub(super) fn set_waiting(&mut self, map: u32, is_waiting: bool) {
        for &host in self.by_map.get(&map).into_iter().flatten() {
            let waiting = &mut self.hosts[host].waiting;
            if is_waiting {
                waiting.insert(map)
            } else {
                waiting.remove(&map)
            };
        }
    }

    /// A waiting map on this host, or else one from the host in this rack that has the most left to do.
    pub(super) fn closest(&self, place: Place) -> Option<u32> {
        let on_host = self.by_name.get(place.host).and_then(|&host| self.hosts[host].waiting.first());
        let in_rack = || {
            let hosts = self.by_rack.get(place.rack)?.iter().map(|&host| &self.hosts[host].waiting);
            hosts.max_by_key(|waiting| waiting.len())?.first()
        };
        on_host.or_else(in_rack).copied()
    }

    pub(super) fn distance(&self, map: u32, place: Place) -> Distance {
        let Some(hosts) = self.by_map.get(&map) else { return Distance::Unknown };
        let of_host = |&host: &usize| match &self.hosts[host] {
            Host { name, .. } if name == place.host => Distance::SameHost,
            Host { rack: Some(rack), .. } if rack == place.rack => Distance::SameRack,
            _ => Distance::OtherRack,
        };
        hosts.iter().map(of_host).min().unwrap_or_default()
    }

    /// Adds to an ask the places where the waiting maps would best run.
    pub(super) fn prefer(&self, ask: &mut Ask) {
        let is_wanted = |host: &&Host| !host.waiting.is_empty() && host.name.len() <= LONGEST_HOST;
        for host in self.hosts.iter().filter(is_wanted).take(MAX_PLACES) {
            let count = ask.count.min(host.waiting.len() as u32);
            ask.hosts.insert(host.name.clone(), count);
            if let Some(rack) = &host.rack {
                let in_rack = ask.racks.entry(rack.clone()).or_default();
                *in_rack = ask.count.min(*in_rack + count);
            }
        }
    }
}
