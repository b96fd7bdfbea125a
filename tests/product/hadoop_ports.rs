//! The ports of Hadoop's protocols, and whom they let in. Java's clients are in `tests/interop`.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;

use prost::Message;
use ryarn_hadoop_wire::credentials::Credentials;
use ryarn_hadoop_wire::{MethodHeader, RequestHeader, ResponseHeader, Sasl, sasl};

use crate::harness::Sandbox;
use crate::http::add_user;

const WITHOUT_SASL: &[u8] = b"hrpc\x09\0\0";
const WITH_SASL: &[u8] = b"hrpc\x09\0\xdf";

fn port_of(sandbox: &Sandbox, daemon: &str) -> SocketAddr {
    let file: toml::Table = sandbox.read(&format!("../cluster/{daemon}.toml")).parse().unwrap();
    file["hadoop_listen"].as_str().unwrap().parse().unwrap()
}

/// All that the daemon says before it hangs up.
fn answer(port: SocketAddr, request: &[u8]) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(port).unwrap(), Vec::new());
    stream.write_all(request).unwrap();
    stream.read_to_end(&mut answer).unwrap();
    String::from_utf8_lossy(&answer).into()
}

#[test]
fn both_ports_are_on_loopback_and_refuse_strangers() {
    let sandbox = Sandbox::with_cluster(1);
    let ports = ["resourcemanager", "node-1"].map(|daemon| port_of(&sandbox, daemon));
    for port in ports {
        assert!(port.ip().is_loopback());
        for (request, reason) in [
            (WITHOUT_SASL.to_vec(), "ryarn hadoop-home DIR"),
            (b"hrpc\x08\0\0".to_vec(), "version 9"),
            // A call, in place of authentication.
            ([WITH_SASL, b"\0\0\0\x05\x02\x18\x02\0\0"].concat(), "ryarn hadoop-home DIR"),
            ([WITH_SASL, b"\x7f\xff\xff\xff"].concat(), "may have 16384"),
            ([WITH_SASL, b"\0\0\0\x02\xff\xff"].concat(), "the frame's header"),
        ] {
            let answer = answer(port, &request);
            assert!(answer.contains(reason), "{request:?} got {answer:?}");
        }
    }
    let fetch = "GET /mapOutput?job=job_1_0001&reduce=0&map=m HTTP/1.1\r\nUrlHash: AAAA\r\n\r\n";
    assert!(answer(ports[1], fetch.as_bytes()).starts_with("HTTP/1.1 401"));
    let page = answer(ports[0], b"GET /jobs/ HTTP/1.1\r\n\r\n");
    assert!(page.starts_with("HTTP/1.1 404") && page.contains("ssh -D"), "{page}");
}

#[test]
fn a_home_keeps_its_token_private_and_apart_from_what_spark_ships() {
    let mut sandbox = Sandbox::with_cluster(1);
    sandbox.run(&["hadoop-home", "home"]).succeeds();
    let token = sandbox.path("home/etc/ryarn/hadoop.token");
    assert_eq!(token.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let address = port_of(&sandbox, "resourcemanager").to_string();
    assert!(sandbox.read("home/etc/hadoop/yarn-site.xml").contains(&address));
    let client: toml::Table = sandbox.read("../cluster/client.toml").parse().unwrap();
    let signature = client["token"].as_str().unwrap().split_once('.').unwrap().1;
    assert!(!String::from_utf8_lossy(&std::fs::read(token).unwrap()).contains(signature));
    let mut shell = sandbox.program("sh", &["-c", ". home/env.sh; echo $SPARK_LOCAL_IP"]);
    assert_eq!(shell.output().unwrap().stdout, b"127.0.0.1\n");

    sandbox.run(&["hadoop-home", "other", "--classpath", "none/*"]).exits(2).says("--classpath");
    sandbox.stop_cluster();
    sandbox.run(&["hadoop-home", "other"]).succeeds().says("Java jobs cannot use this home: cannot reach");
}

#[test]
fn a_cluster_for_several_hosts_has_no_such_port_unless_the_admin_names_one() {
    let mut sandbox = Sandbox::new();
    sandbox.run(&["init", "wide", "--nodes", "1", "--host", "example.test"]).succeeds();
    assert!(
        !(sandbox.read("wide/resourcemanager.toml") + &sandbox.read("wide/node-1.toml"))
            .contains("hadoop_listen")
    );

    sandbox.init(1);
    let _taken = TcpListener::bind(port_of(&sandbox, "node-1")).unwrap();
    sandbox.run(&["up", "../cluster"]).exits(2).says("change `hadoop_listen`");
}

struct Connection(TcpStream);

impl Connection {
    fn authenticated(port: SocketAddr, token_file: &[u8]) -> Self {
        let (_, token) = Credentials::parse(token_file).unwrap().tokens.remove(0);
        let mut connection = Self(TcpStream::connect(port).unwrap());
        connection.0.write_all(WITH_SASL).unwrap();
        let (_, offer) = connection.exchange(-33, &Sasl::default().encode_length_delimited_to_vec());
        let challenge = Sasl::decode_length_delimited(&*offer).unwrap().methods.remove(0).challenge.unwrap();
        let nonce = str::from_utf8(&challenge).unwrap().split('"').nth(3).unwrap();
        let proof = sasl::respond(&token.identifier, &token.password, nonce);
        assert_eq!(connection.exchange(-33, &proof.encode_length_delimited_to_vec()).0.status, 0);
        connection
    }

    fn exchange(&mut self, call_id: i32, rest: &[u8]) -> (ResponseHeader, Vec<u8>) {
        let header = RequestHeader { call_id, ..RequestHeader::default() }.encode_length_delimited_to_vec();
        let length = ((header.len() + rest.len()) as u32).to_be_bytes();
        self.0.write_all(&[&length, &*header, rest].concat()).unwrap();
        let mut length = [0; 4];
        self.0.read_exact(&mut length).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut frame).unwrap();
        let mut rest = &frame[..];
        (ResponseHeader::decode_length_delimited(&mut rest).unwrap(), rest.into())
    }

    /// The end of the name of the exception that a call with an empty request throws, if any.
    fn call(&mut self, protocol: &str, method: &str) -> String {
        let protocol = format!("org.apache.hadoop.yarn.api.{protocol}ProtocolPB");
        let method = MethodHeader { protocol, method: method.into() }.encode_length_delimited_to_vec();
        self.exchange(1, &[method, vec![0]].concat()).0.exception().rsplit('.').next().unwrap().into()
    }
}

#[test]
fn a_users_token_opens_the_client_protocol_alone_until_it_is_revoked() {
    let sandbox = Sandbox::with_cluster(1);
    add_user(&sandbox, "bob");
    sandbox.run(&["--config", "bob.toml", "hadoop-home", "home"]).succeeds();
    let token = std::fs::read(sandbox.path("home/etc/ryarn/hadoop.token")).unwrap();
    let [mut bob, mut greedy] =
        [(); 2].map(|()| Connection::authenticated(port_of(&sandbox, "resourcemanager"), &token));
    assert_eq!(bob.call("ApplicationClient", "getNewApplication"), "");
    assert_eq!(bob.call("ApplicationClient", "fly"), "RpcNoSuchMethodException");
    assert_eq!(bob.call("ContainerManagement", "startContainers"), "RpcNoSuchProtocolException");
    assert_eq!(bob.call("ApplicationMaster", "allocate"), "AccessControlException");
    assert!(greedy.exchange(1, &vec![0; 4 << 20]).0.message().contains("may have 4194304"));

    sandbox.run(&["user", "revoke", "bob"]).succeeds();
    assert_eq!(bob.call("ApplicationClient", "getNewApplication"), "SecretManager$InvalidToken");
}
