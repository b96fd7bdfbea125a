//! gRPC's standard health and reflection services, for probes and for tools such as `grpcurl`.

use tonic::service::interceptor::InterceptedService;
use tonic::service::{Interceptor, Routes};
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};
use tonic_reflection::server::{Builder, Error};

/// Every message and service of the protocol, as a `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// What a daemon's health service says. Clones share it.
#[derive(Clone, Default)]
pub struct Health(HealthReporter);

impl Health {
    /// Tells those who look for the leading ResourceManager whether this is it.
    pub async fn announce_lead(&self, leads: bool) {
        let status = if leads { ServingStatus::Serving } else { ServingStatus::NotServing };
        self.0.set_service_status(crate::leader::HEALTH_NAME, status).await;
    }
}

/// Adds both to a daemon's `routes`, which serve the named `services`. Health is open to anyone, and says
/// SERVING for as long as the daemon answers. Reflection is for those whom `guard` lets in.
pub fn add_to(
    routes: Routes,
    services: &[&str],
    health: &Health,
    guard: impl Interceptor + Clone + Send + Sync + 'static,
) -> Result<Routes, Error> {
    let reflection = || {
        let builder = Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
        let names = services.iter().chain([&tonic_health::pb::health_server::SERVICE_NAME]);
        names.fold(builder, |builder, name| builder.with_service_name(*name))
    };
    Ok(routes
        .add_service(HealthServer::new(HealthService::from_health_reporter(health.0.clone())))
        .add_service(InterceptedService::new(reflection().build_v1()?, guard.clone()))
        .add_service(InterceptedService::new(reflection().build_v1alpha()?, guard)))
}
