//! Walks every gRPC method and every HTTP route. The methods come from the protocol's descriptors and the
//! routes from the source, and each must refuse a stranger and another user unless it is excused here.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use prost::Message;
use prost_types::FileDescriptorSet;
use ryarn_proto::introspection::DESCRIPTORS;
use ryarn_proto::token::{Key, RESOURCEMANAGER};
use ryarn_proto::{
    ApplicationId, FetchRequest, FileRange, LocateLogsResponse, MoveRequest, Name, ReadCollectedLogsRequest,
};
use tonic::Code;

use crate::harness::{Process, Sandbox, wait_for, wait_until};
use crate::http::{Port, Web, add_user};

/// What the victim's application says, and so what no other user may see.
const SECRET: &str = "hush-hush";

/// These act for the caller alone, or list what every user may know.
const METHODS_FOR_ANY_USER: [&str; 9] = [
    "NewApplication",
    "Upload",
    "Submit",
    "FindKey",
    "ListApplications",
    "ListNodes",
    "ListQueues",
    "SignIn",
    "LocateHadoop",
];
const REFLECTION: [&str; 2] = [
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
];

/// The sign-in page: fixed files, the same for everyone.
const ROUTES_FOR_ANYONE: [&str; 7] = [
    "/",
    "/cluster",
    "/cluster/",
    "/cluster/{*page}",
    "/assets/pages.js",
    "/assets/pages.css",
    "/assets/icon.svg",
];
const ROUTES_FOR_ANY_USER: [&str; 13] = [
    "/api/cluster",
    "/api/queues",
    "/api/nodes",
    "/api/apps",
    "/ws/v1/cluster",
    "/ws/v1/cluster/info",
    "/ws/v1/cluster/metrics",
    "/ws/v1/cluster/scheduler",
    "/ws/v1/cluster/nodes",
    "/ws/v1/cluster/nodes/{node}",
    "/ws/v1/cluster/appstatistics",
    "/ws/v1/cluster/apps",
    "/ws/v1/cluster/apps/new-application",
];

/// Ann has an application that has failed and one that runs. Bob has a credential too.
struct Scene {
    run: Process,
    sandbox: Sandbox,
    running: ApplicationId,
    ann: String,
    bob: String,
    scraper: String,
}

impl Scene {
    fn new() -> Self {
        let mut sandbox = Sandbox::new();
        sandbox.init(1);
        sandbox.start_cluster();
        // Ann is the owner, who alone has an account on every machine that runs these tests.
        let ann = sandbox.read("../cluster/client.toml").parse::<toml::Table>().unwrap()["token"]
            .as_str()
            .unwrap()
            .into();
        let bob = add_user(&sandbox, "bob");
        let scraper =
            sandbox.run(&["user", "add", "prometheus", "--metrics"]).succeeds().stdout.trim().into();
        sandbox.run(&["run", "--name", "public", "--", &format!("/no/{SECRET}")]).exits(1);
        let listing = sandbox.run(&["app", "list", "--json"]).succeeds().stdout;
        assert!(listing.contains(SECRET), "{listing}");

        let script = format!("echo {SECRET} > $RYARN_SHARED_DIR/file; echo {SECRET}; sleep 1000");
        let run = sandbox.spawn(&["run", "--", "sh", "-c", &script]);
        wait_until("the command to run", || run.stdout().contains(SECRET));
        let running =
            sandbox.run(&["app", "list", "--json"]).json()[1]["id"].as_str().unwrap().parse().unwrap();
        Self { run, sandbox, running, ann, bob, scraper }
    }

    /// Tokens that should open nothing: none, nonsense, and a user's of another cluster.
    fn strangers() -> [Option<String>; 3] {
        [None, Some("nonsense".into()), Some(Key::generate().unwrap().sign_for_user("root".into(), 0))]
    }

    fn node_token(&self, user: &str, application: ApplicationId) -> String {
        let manager = Port::of(&self.sandbox, RESOURCEMANAGER);
        let located =
            manager.grpc("/ryarn.v1.ClientService/LocateLogs", Some(user), &application.encode_to_vec());
        LocateLogsResponse::decode(located.unwrap()).unwrap().nodes.remove(0).token
    }

    fn assert_unharmed(&self) {
        let status = self.sandbox.run(&["app", "status", &self.running.to_string(), "--json"]).json();
        assert_eq!(status["state"], "RUNNING");
    }
}

/// Each method's service, name and type of request.
fn methods() -> Vec<[String; 3]> {
    let mut all = Vec::new();
    for service in FileDescriptorSet::decode(DESCRIPTORS).unwrap().file.iter().flat_map(|file| &file.service)
    {
        let request =
            |method: &prost_types::MethodDescriptorProto| method.input_type().replace(".ryarn.v1.", "");
        all.extend(service.method.iter().map(|it| [service.name().into(), it.name().into(), request(it)]));
    }
    all
}

#[test]
fn every_grpc_method_refuses_strangers_and_other_users() {
    let scene = Scene::new();
    let [manager, node] = [RESOURCEMANAGER, "node-1"].map(|daemon| Port::of(&scene.sandbox, daemon));
    let session = Web::of(&scene.sandbox).sign_in(&scene.sandbox, "../cluster/client.toml");
    let narrow = [session, scene.scraper.clone()].map(Some);
    let methods = methods();
    assert!(methods.len() >= 28, "{methods:?}");

    for [service, method, request] in methods {
        let path = format!("/ryarn.v1.{service}/{method}");
        let port = if service == "ContainerService" { &node } else { &manager };
        let message = match &*request {
            "ApplicationId" => scene.running.encode_to_vec(),
            "MoveRequest" => MoveRequest { id: Some(scene.running), queue: "default".into() }.encode_to_vec(),
            "ReadCollectedLogsRequest" => {
                ReadCollectedLogsRequest { id: Some(scene.running), node: "node-1".into() }.encode_to_vec()
            }
            "Name" => Name { name: "bob".into() }.encode_to_vec(),
            _ => Vec::new(),
        };
        for token in Scene::strangers().iter().chain(&narrow) {
            assert_eq!(
                port.grpc(&path, token.as_deref(), &message),
                Err(Code::Unauthenticated),
                "{path} {token:?}"
            );
        }
        let answer = port.grpc(&path, Some(&scene.bob), &message);
        let is_refused = matches!(answer, Err(Code::PermissionDenied | Code::Unauthenticated));
        assert_eq!(is_refused, !METHODS_FOR_ANY_USER.contains(&&*method), "{path} gave bob {answer:?}");
        assert!(!String::from_utf8_lossy(&answer.unwrap_or_default()).contains(SECRET), "{path}");
    }
    for port in [&manager, &node] {
        port.grpc("/grpc.health.v1.Health/Check", None, &[]).unwrap();
        for path in REFLECTION {
            assert_eq!(port.grpc(path, None, &[]), Err(Code::Unauthenticated), "{path}");
        }
    }

    // At a node, the token itself names the application. That of another one finds nothing of this one's.
    let earlier = ApplicationId { sequence: scene.running.sequence - 1, ..scene.running };
    let [own, other] = [scene.running, earlier].map(|application| scene.node_token(&scene.ann, application));
    let fetch = FetchRequest { ranges: vec![FileRange { name: "file".into(), offset: 0, length: 9 }] }
        .encode_to_vec();
    node.grpc("/ryarn.v1.ContainerService/Fetch", Some(&own), &fetch).unwrap();
    assert_eq!(node.grpc("/ryarn.v1.ContainerService/Fetch", Some(&other), &fetch), Err(Code::NotFound));
    scene.assert_unharmed();
}

/// The path in every `.route("...", ...)` below a folder.
fn routes_in(folder: &Path, routes: &mut BTreeSet<String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            routes_in(&path, routes);
        } else if path.extension().is_some_and(|kind| kind == "rs") {
            let source = fs::read_to_string(&path).unwrap();
            for hidden in [".nest(", ".nest_service(", ".route_service(", ".fallback(", ".fallback_service("]
            {
                assert!(!source.contains(hidden), "{} has routes that this test cannot find", path.display());
            }
            let arguments =
                source.split(".route(").skip(1).filter_map(|rest| rest.trim_start().strip_prefix("\"/"));
            routes.extend(arguments.map(|rest| format!("/{}", rest.split('"').next().unwrap())));
        }
    }
}

#[test]
fn every_http_route_refuses_strangers_and_other_users() {
    let mut routes = BTreeSet::new();
    for folder in ["resourcemanager/src", "nodemanager/src", "hadoop-compat/src", "src"] {
        routes_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), &mut routes);
    }
    assert!(ROUTES_FOR_ANYONE.iter().chain(&ROUTES_FOR_ANY_USER).all(|route| routes.contains(*route)));
    let scene = Scene::new();
    let web = Web::of(&scene.sandbox);
    let bobs = [scene.bob.clone(), web.sign_in(&scene.sandbox, "bob.toml")];
    let body = r#"{"state": "KILLED", "queue": "default"}"#;

    for route in routes.iter().filter(|route| !ROUTES_FOR_ANYONE.contains(&route.as_str())) {
        let path = route.replace("{app}", &scene.running.to_string()).replace("{node}", "node-1");
        let mut bob_got = BTreeSet::new();
        for method in ["GET", "POST", "PUT", "DELETE"] {
            let scraper = (!route.starts_with("/metrics")).then(|| Some(scene.scraper.clone()));
            for token in Scene::strangers().into_iter().chain(scraper) {
                let status = web.call(method, &path, token.as_deref(), body).status;
                assert!(matches!(status, 401 | 405), "{method} {path} gave {status} for {token:?}");
            }
            for token in &bobs {
                let answer = web.call(method, &path, Some(token), body);
                bob_got.insert(answer.status);
                assert!(answer.status != 200 || !answer.text().contains(SECRET), "{path}");
            }
        }
        bob_got.remove(&405);
        // Each route takes one kind of token, so one of bob's two is refused as such.
        assert!(bob_got.remove(&401), "{path} takes both a session and a user's token");
        match route {
            _ if ROUTES_FOR_ANY_USER.contains(&route.as_str()) => assert!(bob_got.contains(&200), "{path}"),
            _ if route.contains("{app}") => assert_eq!(bob_got, [403].into(), "{path}"),
            _ => assert_eq!(bob_got, [].into(), "{path}"),
        }
    }
    for (daemon, path) in
        [(RESOURCEMANAGER, "/metrics"), (RESOURCEMANAGER, "/metrics/nodes"), ("node-1", "/metrics")]
    {
        let port = Port::of(&scene.sandbox, daemon);
        for token in Scene::strangers().into_iter().chain(bobs.clone().map(Some)) {
            assert_eq!(port.get(path, token.as_deref()).0, 401, "{daemon} {path} {token:?}");
        }
        assert_eq!(port.get(path, Some(&scene.scraper)).0, 200);
    }
    scene.assert_unharmed();
}

#[test]
fn revoking_a_user_ends_sessions_and_the_tokens_that_nodes_take() {
    let mut scene = Scene::new();
    scene.sandbox.write("../cluster/queues.toml", "[[queue]]\nname = \"default\"\nadmin = [\"bob\"]\n");
    scene.sandbox.run(&["queue", "reload"]).succeeds();
    let (web, node) = (Web::of(&scene.sandbox), Port::of(&scene.sandbox, "node-1"));
    let (session, ticket) = (web.sign_in(&scene.sandbox, "bob.toml"), web.ticket(&scene.sandbox, "bob.toml"));
    let [anns, bobs] = [&scene.ann, &scene.bob].map(|user| scene.node_token(user, scene.running));
    let read =
        |node: &Port, token: &str| node.grpc("/ryarn.v1.ContainerService/ReadLogs", Some(token), &[]).err();
    assert_eq!(read(&node, &bobs), None);

    for user in ["bob", "prometheus"] {
        scene.sandbox.run(&["user", "revoke", user]).succeeds();
    }
    assert_eq!(web.get("/api/apps", &session).status, 401);
    assert_eq!(web.call("POST", "/api/session", Some(&ticket), "").status, 401);
    assert_eq!(web.get("/metrics", &scene.scraper).status, 401);
    assert_eq!(wait_for("the node to hear of it", || read(&node, &bobs)), Code::Unauthenticated);
    wait_until("the node to refuse the scraper", || node.get("/metrics", Some(&scene.scraper)).0 == 401);

    // Neither a restart nor a new credential brings the old ones back.
    let again = add_user(&scene.sandbox, "bob");
    let fresh = scene.node_token(&again, scene.running);
    scene.run.signal(nix::sys::signal::Signal::SIGKILL);
    scene.sandbox.stop_cluster();
    scene.sandbox.start_cluster();
    let node = Port::of(&scene.sandbox, "node-1");
    assert_eq!(
        [&bobs, &fresh, &anns].map(|token| read(&node, token)),
        [Some(Code::Unauthenticated), None, None]
    );
}
