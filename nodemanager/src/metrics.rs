//! The node's metrics, for Prometheus.

use std::sync::atomic::Ordering;

use nix::sys::statvfs::statvfs;
use ryarn_proto::channel::http_token;
use ryarn_proto::metrics::Metrics;
use tonic::Status;
use tonic::codegen::http::HeaderMap;

use crate::Handle;
use crate::driver::Input;
use crate::lifecycle::Census;

impl Handle {
    pub(crate) async fn metrics(&self, headers: &HeaderMap) -> Result<Metrics, Status> {
        self.admit_scraper(http_token(headers)?)?;
        let Census { containers, allocated, is_healthy, exits } = self.ask(Input::Census).await?;
        let folders = Vec::from_iter(self.disks.iter().map(|disk| disk.root.clone()));
        let measure = move || {
            let disks = folders.iter().filter_map(|it| Some((it.display().to_string(), statvfs(it).ok()?)));
            (Metrics::of_this_process(), Vec::from_iter(disks))
        };
        let (mut metrics, disks) =
            tokio::task::spawn_blocking(measure).await.map_err(|_| self.shutting_down())?;

        let is_registered = self.registration.borrow().is_some();
        metrics.begin("ryarn_node_registered", "Whether the node has a stream to the ResourceManager.");
        metrics.add(&[], is_registered.into());
        metrics
            .begin("ryarn_node_healthy", "Whether its disks can take containers.")
            .add(&[], is_healthy.into());
        metrics.begin("ryarn_node_capacity", "What it offers.").add_resources(&[], &self.capacity);
        metrics
            .begin("ryarn_node_allocated", "What its containers were granted.")
            .add_resources(&[], &allocated);
        metrics
            .begin("ryarn_node_containers", "Containers that run or are starting.")
            .add(&[], containers as f64);
        metrics.begin("ryarn_node_containers_ended_total", "Containers that have ended.");
        for (outcome, count) in [
            ("succeeded", exits.succeeded),
            ("failed", exits.failed),
            ("over_memory", exits.over_memory),
            ("stopped", exits.stopped),
        ] {
            metrics.add(&[("outcome", outcome)], count as f64);
        }
        metrics
            .begin("ryarn_node_fetch_bytes_total", "What was asked for of published files, as by a shuffle.");
        metrics.add(&[], self.fetched_bytes.load(Ordering::Relaxed) as f64);
        metrics.begin("ryarn_node_disk_size_bytes", "The size of each scratch disk.");
        for (folder, disk) in &disks {
            metrics.add(&[("folder", folder)], disk.blocks() as f64 * disk.fragment_size() as f64);
        }
        metrics.begin("ryarn_node_disk_free_bytes", "The room left on each scratch disk.");
        for (folder, disk) in &disks {
            metrics.add(&[("folder", folder)], disk.blocks_available() as f64 * disk.fragment_size() as f64);
        }
        Ok(metrics)
    }
}
