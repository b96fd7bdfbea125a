//! The daemon that schedules applications on nodes.
//!
//! `cluster` decides everything, synchronously. One task owns it and connects it to the store, the clock
//! and the peers' streams. All callers reach that task through a [`Handle`], which checks who they are;
//! the gRPC services and the [`web`] pages only translate. `cluster` leaves to `scheduler` who gets
//! which room, and `docs/architecture.md` says where to start in either.
//!
//! ```
//! use ryarn_proto::certificates::Authority;
//! use ryarn_proto::token::Key;
//! use ryarn_resourcemanager::{Caller, Config, Lifespan, ResourceManager};
//!
//! # #[tokio::main]
//! # async fn main() -> anyhow::Result<()> {
//! let (folder, authority) = (tempfile::tempdir()?, Authority::generate()?.identity()?);
//! let write = |name, text: &str| {
//!     let path = folder.path().join(name);
//!     std::fs::write(&path, text).map(|()| path)
//! };
//! let config = Config {
//!     listen: "127.0.0.1:0".into(),
//!     host: "127.0.0.1".into(),
//!     owner: "ann".into(),
//!     state_dir: folder.path().join("state"),
//!     ca_certificate: write("ca.crt", &authority.certificate)?,
//!     ca_key: write("ca.key", &authority.private_key)?,
//!     root_key: write("root.secret", &Key::generate()?.to_text())?,
//!     ..Config::default()
//! };
//! let daemon = ResourceManager::start(&config, Lifespan::Disposable)?;
//!
//! let (ann, bob) = (Caller::User("ann".into()), Caller::User("bob".into()));
//! assert_eq!(daemon.handle().list_queues(&bob).await?[0].name, "default");
//! assert!(daemon.handle().add_user(&bob, "cy".into()).await.is_err());
//! let token = daemon.handle().add_user(&ann, "cy".into()).await?;
//! assert_eq!(daemon.handle().authenticate(&token)?, Caller::User("cy".into()));
//! # Ok(())
//! # }
//! ```

mod access;
mod adapters;
mod admin;
mod certification;
#[doc(hidden)]
pub mod cluster;
mod collected_logs;
mod config;
mod credentials;
mod daemon;
mod driver;
mod election;
mod etcd;
mod file_area;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod grpc;
mod handle;
mod leadership;
mod links;
mod metrics;
mod pacing;
mod queue_file;
#[doc(hidden)]
pub mod queues;
#[cfg(test)]
#[path = "../../tests/reference/mod.rs"]
mod reference;
#[doc(hidden)]
pub mod scheduler;
mod search;
mod sessions;
mod store;
mod streams;
mod throttle;
mod timelines;
mod uploads;
mod watchers;
pub mod web;

pub use adapters::{Particulars, QueueRights, Survey};
pub use cluster::{ContainerView, Entry, Outcomes, Overview};
pub use config::Config;
pub use credentials::Caller;
pub use daemon::{Lifespan, ResourceManager};
pub use handle::Handle;
pub use store::transfer::{export_state, import_state};
