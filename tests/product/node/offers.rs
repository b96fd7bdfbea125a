//! What a node hands out beside memory and CPU: GPUs and ports.

use std::net::TcpListener;

use nix::sys::signal::Signal;
use ryarn_nodemanager::{Device, Devices};
use ryarn_proto::{Empty, Launch, Resources};

use super::rig::{Master, Rig, shell};

#[test]
fn each_container_sees_only_its_own_gpus_across_a_restart_of_the_node() {
    let mut rig = Rig::configured(|node, _| {
        node.gpus =
            Some(Devices::Listed(vec![Device::Index(1), Device::Index(3), Device::Name("GPU-a".into())]));
        node.restart_grace = Some("2min".into());
    });
    let mut master = rig.master();
    let start = |rig: &Rig, master: &mut Master, gpus| {
        let named = [("gpu".into(), gpus)].into_iter().filter(|&(_, count)| count > 0).collect();
        let grant = rig.grant_of(master, Resources { named, ..Resources::new(64, 0) });
        let env = [("CUDA_VISIBLE_DEVICES".into(), "0,1,2,3".into())].into();
        let launch = Launch { env, ..shell("echo ${CUDA_VISIBLE_DEVICES-unset}; exec sleep 600") };
        let container = rig.start_granted(&grant, launch).unwrap();
        (container, rig.first_line(container))
    };
    assert_eq!(start(&rig, &mut master, 0).1, "");
    let (first, devices) = start(&rig, &mut master, 2);
    assert_eq!(devices, "1,3");

    rig.stop_node(Signal::SIGKILL);
    rig.start_node();
    assert_eq!(start(&rig, &mut master, 1).1, "GPU-a");
    rig.release(&mut master, first);
    assert_eq!(start(&rig, &mut master, 1).1, "1");
    rig.end(master);
}

#[test]
fn a_free_port_can_be_bound_and_is_for_holders_of_a_token() {
    let rig = Rig::new();
    let mut access = rig.grant(&mut rig.master()).access.unwrap();
    let mut node = rig.node_client(&access);
    let ports = [(); 5].map(|()| rig.wait(node.free_port(Empty {})).unwrap().into_inner().port);
    // Another program on this machine may take any one of them first.
    assert!(ports.iter().any(|&port| port != 0 && TcpListener::bind(("127.0.0.1", port as u16)).is_ok()));

    access.token = "nonsense".into();
    let refusal = rig.wait(rig.node_client(&access).free_port(Empty {})).unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::Unauthenticated);
}
