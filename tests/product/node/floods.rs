//! Clients that ask for too much, or never read the answers.

use std::iter;
use std::sync::mpsc;

use ryarn_proto::{FetchRequest, FileRange, NodeAccess, StartRequest};
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::{Code, Status};

use super::fetch;
use super::rig::{Master, Rig, shell};

/// How many fetches the node serves to one application at once.
const PLACES: usize = 32;

/// A new application's access to the node, where it has published a large file.
fn publisher(rig: &Rig) -> (NodeAccess, Master) {
    let mut master = rig.master();
    rig.output(&mut master, shell("truncate -s 1G $RYARN_SHARED_DIR/file"));
    (rig.grant(&mut master).access.unwrap(), master)
}

/// Asks for the whole file many times on each of some connections, and reads none of it. Reports each answer.
fn flood(rig: &Rig, access: &NodeAccess, connections: usize, calls: usize) -> mpsc::Receiver<Code> {
    let (answers, answered) = mpsc::channel();
    for mut node in (0..connections).flat_map(|_| iter::repeat_n(rig.node_client(access), calls)) {
        let (answers, range) =
            (answers.clone(), FileRange { name: "file".into(), offset: 0, length: 1 << 30 });
        rig.spawn(async move {
            let answer = node.fetch(FetchRequest { ranges: vec![range] }).await;
            let _ = answers.send(answer.as_ref().map_or_else(Status::code, |_| Code::Ok));
            std::future::pending().await
        });
    }
    answered
}

/// The daemon is the parent of the keeper, which is that of the container's supervisor.
fn peak_mib(rig: &Rig, master: &mut Master) -> u64 {
    let script = "up() { cut -d' ' -f4 /proc/$1/stat; }; cd /proc/$(up $(up $PPID)); \
        grep -qa nodemanager cmdline && grep VmHWM status | tr -dc 0-9";
    rig.output(master, shell(script)).parse::<u64>().unwrap() >> 10
}

#[test]
fn a_flood_that_is_never_read_is_held_to_its_share_and_others_are_served() {
    let rig = Rig::new();
    let ((flooder, _master), (bystander, mut master)) = (publisher(&rig), publisher(&rig));
    let before = peak_mib(&rig, &mut master);
    // Unchecked, these would hold over 1 GiB.
    let answers = flood(&rig, &flooder, 20, 120);
    assert!(answers.iter().take(20 * 120).any(|code| code == Code::Unavailable));

    assert!(fetch(&rig, &bystander, "file", 20 << 20).is_ok_and(|bytes| bytes.len() == 20 << 20));
    assert_eq!(rig.output(&mut master, shell("echo served")), "served\n");
    let growth = peak_mib(&rig, &mut master) - before;
    assert!(growth < 200, "it grew by {growth} MiB");
}

#[test]
fn a_reader_that_has_stalled_makes_way_for_its_applications_others() {
    let rig = Rig::new();
    let (access, _master) = publisher(&rig);
    assert!(flood(&rig, &access, 1, PLACES).iter().take(PLACES).all(|code| code == Code::Ok));
    assert_eq!(fetch(&rig, &access, "file", 3), Ok(vec![0; 3]));
}

#[test]
fn a_request_that_is_too_large_is_refused() {
    let rig = Rig::new();
    let (access, _master) = publisher(&rig);
    let mut node = rig.node_client(&access);
    let ranges = vec![FileRange::default(); 100_000];
    assert!(rig.wait(node.fetch(FetchRequest { ranges })).unwrap_err().message().contains("`ranges`"));
    let start = StartRequest { launch: Some(shell(&"x".repeat(3 << 20))), ..StartRequest::default() };
    assert_eq!(rig.wait(node.start(start)).unwrap_err().code(), Code::OutOfRange);
}

#[test]
fn health_is_open_to_anyone_and_reflection_to_holders_of_a_token() {
    let rig = Rig::new();
    let access = publisher(&rig).0;
    let stranger = NodeAccess { token: "none".into(), ..access.clone() };
    // A refusal is in the answer's headers. Any other status would follow its messages.
    let refusal = |access: &NodeAccess, path: &str| {
        let mut channel = rig.node_channel(access);
        let request = http::Request::post(path).header("content-type", "application/grpc");
        let empty_message = Body::new("\0".repeat(5));
        let answer = rig.wait(async {
            std::future::poll_fn(|task| channel.poll_ready(task)).await.unwrap();
            channel.call(request.body(empty_message).unwrap()).await.unwrap()
        });
        Status::from_header_map(answer.headers()).map(|status| status.code())
    };
    assert_eq!(refusal(&stranger, "/grpc.health.v1.Health/Check"), None);
    let reflection = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
    assert_eq!(refusal(&stranger, reflection), Some(Code::Unauthenticated));
    assert_eq!(refusal(&access, reflection), None);
    assert_eq!(refusal(&access, "/no.Such/Call"), Some(Code::Unimplemented));
}
