//! Giving each of the node's GPUs to one container at a time.

use anyhow::ensure;
use tokio::sync::watch;

/// The resource that counts GPUs.
pub const RESOURCE: &str = "gpu";
/// Tells CUDA which devices a process may use.
pub const VARIABLE: &str = "CUDA_VISIBLE_DEVICES";

/// The node's devices, and which are in use.
pub struct Gpus {
    devices: Vec<String>,
    held: watch::Sender<Vec<String>>,
}

/// Devices that no other container gets until this is dropped.
pub struct GpuLease {
    pub devices: Vec<String>,
    held: watch::Sender<Vec<String>>,
}

impl Gpus {
    pub fn new(devices: Vec<String>) -> Self {
        Self { devices, held: watch::Sender::default() }
    }

    /// Whether the node has no devices.
    pub fn is_empty(&self) -> bool {
        self.devices.is_empty()
    }

    /// Takes `count` devices. It waits if the ResourceManager has given up containers that are still ending,
    /// as when a lost node returns.
    pub async fn lease(&self, count: u64) -> anyhow::Result<GpuLease> {
        let all = self.devices.len();
        ensure!(count <= all as u64, "it was granted {count} GPUs, but the node's `gpus` now names {all}");
        let mut changes = self.held.subscribe();
        loop {
            let mut devices = Vec::new();
            self.held.send_if_modified(|held| {
                let free = self.devices.iter().filter(|device| !held.contains(device));
                devices.extend(free.take(count as usize).cloned());
                if devices.len() as u64 == count {
                    held.extend_from_slice(&devices);
                }
                // Only a release is worth waking for.
                false
            });
            if devices.len() as u64 == count {
                return Ok(GpuLease { devices, held: self.held.clone() });
            }
            changes.changed().await?;
        }
    }

    /// Takes the devices that an adopted container uses.
    pub fn lease_again(&self, devices: &[String]) -> GpuLease {
        self.held.send_modify(|held| held.extend_from_slice(devices));
        GpuLease { devices: devices.into(), held: self.held.clone() }
    }
}

impl Drop for GpuLease {
    fn drop(&mut self) {
        if !self.devices.is_empty() {
            self.held.send_modify(|held| held.retain(|device| !self.devices.contains(device)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_device_is_given_again_only_when_its_holder_is_gone() {
        let gpus = Gpus::new(["a", "b", "c"].map(String::from).into());
        let adopted = gpus.lease_again(&["b".into(), "removed".into()]);
        let first = gpus.lease(1).await.unwrap();
        assert_eq!(first.devices, ["a"]);
        assert!(gpus.lease(0).await.unwrap().devices.is_empty() && gpus.lease(4).await.is_err());

        let (second, ()) = tokio::join!(biased; gpus.lease(2), async { drop(adopted) });
        assert_eq!(second.unwrap().devices, ["b", "c"]);
    }
}
