use super::*;

/// A map-only job, with the hosts of each split.
fn located(hosts: &[&str]) -> Cluster {
    let split = |hosts: &&str| Split {
        hosts: hosts.split_whitespace().map(Into::into).collect(),
        ..Split::default()
    };
    Cluster::new(Plan { splits: hosts.iter().map(split).collect(), ..plan(0, 0) })
}

/// The hosts and then the racks of the first ask, with their counts.
fn preferred(cluster: &Cluster) -> Vec<(&str, u32)> {
    let ask = cluster.asks.values().next().unwrap();
    ask.hosts.iter().chain(&ask.racks).map(|(place, &count)| (&**place, count)).collect()
}

fn distances(cluster: &Cluster) -> [i64; 3] {
    ["Data-local", "Rack-local", "Other local"].map(|name| cluster.counter(&format!("{name} map tasks")))
}

#[test]
fn the_hosts_of_waiting_maps_are_asked_for_and_their_racks_once_they_are_known() {
    let mut cluster = located(&["a1 b1", "a1", "c1", ""]);
    assert_eq!(preferred(&cluster), [("a1", 2), ("b1", 1), ("c1", 1)]);
    cluster.start(Map, "a1");
    cluster.grant(Map, "d1");
    assert_eq!(preferred(&cluster), [("a1", 1), ("c1", 1), ("a", 1)]);
}

#[test]
fn a_worker_takes_the_maps_of_its_host_then_of_its_rack_then_any_and_each_is_counted_so() {
    let mut cluster = located(&["b1", "", "a2", "a2", "b1 a1"]);
    let neighbour = cluster.start(Map, "a2");
    let worker = cluster.start(Map, "a1");
    let mut taken = Vec::new();
    while let Some((_, map, _)) = cluster.running(worker) {
        taken.push(map);
        cluster.finish(worker);
    }
    cluster.finish(neighbour);
    assert_eq!((taken, distances(&cluster)), (vec![4, 3, 0, 1], [2, 1, 1]));
    cluster.restart(0);
    assert_eq!((cluster.counter("Launched map tasks"), distances(&cluster)), (5, [2, 1, 1]));
}

#[test]
fn a_map_that_failed_on_its_host_is_not_drawn_back_but_one_that_was_stopped_is() {
    let mut cluster = located(&["a1", "b1"]);
    let [failed, stopped] = ["a1", "b1"].map(|node| cluster.start(Map, node));
    cluster.exit(stopped, ABORTED);
    assert_eq!(preferred(&cluster), [("b1", 1), ("b", 1)]);
    cluster.fail(failed, panicked());
    assert_eq!((preferred(&cluster), cluster.avoided()), (vec![], &["a1".to_owned()][..]));
}

#[test]
fn a_long_list_of_hosts_is_not_sent_for_every_map() {
    let hosts = Vec::from_iter((0..20_000).map(|map| format!("a{}", map % 100)));
    let mut cluster = located(&Vec::from_iter(hosts.iter().map(String::as_str)));
    let worker = cluster.start(Map, "a7");
    let mut counts = BTreeSet::new();
    while cluster.end.is_none() {
        counts.insert(cluster.wanted());
        cluster.finish(worker);
    }
    assert!(counts.len() < 600 && cluster.counter("Data-local map tasks") == 200, "{} asks", counts.len());
}
