//! Failures, as the Java exceptions by which callers decide what to do next.

use prost::Message;
use ryarn_hadoop_wire::frame::Code;
use ryarn_hadoop_wire::{Malformed, MethodHeader};
use tonic::Status;

pub const YARN: &str = "org.apache.hadoop.yarn.exceptions.YarnException";
pub const ACCESS_CONTROL: &str = "org.apache.hadoop.security.AccessControlException";
pub const INVALID_TOKEN: &str = "org.apache.hadoop.security.token.SecretManager$InvalidToken";
pub const BAD_FRAME: &str = "org.apache.hadoop.ipc.RpcServerException";
/// Callers try again, at another ResourceManager if they know of one.
pub const STANDBY: &str = "org.apache.hadoop.ipc.StandbyException";
pub const NODE_NOT_READY: &str = "org.apache.hadoop.yarn.exceptions.NMNotYetReadyException";
pub const NO_APPLICATION: &str = "org.apache.hadoop.yarn.exceptions.ApplicationNotFoundException";
/// A master that hears this shuts down.
pub const NO_ATTEMPT: &str = "org.apache.hadoop.yarn.exceptions.ApplicationAttemptNotFoundException";
pub const NO_CONTAINER: &str = "org.apache.hadoop.yarn.exceptions.ContainerNotFoundException";
/// A master that hears this registers, and states its demand again.
pub const NOT_REGISTERED: &str = "org.apache.hadoop.yarn.exceptions.ApplicationMasterNotRegisteredException";
pub const OUT_OF_STEP: &str = "org.apache.hadoop.yarn.exceptions.InvalidApplicationMasterRequestException";
pub const INVALID_SIZE: &str = "org.apache.hadoop.yarn.exceptions.InvalidResourceRequestException";
pub const INVALID_LABEL: &str = "org.apache.hadoop.yarn.exceptions.InvalidLabelResourceRequestException";
pub const INVALID_CONTAINER: &str = "org.apache.hadoop.yarn.exceptions.InvalidContainerException";
pub const INVALID_SERVICE: &str = "org.apache.hadoop.yarn.exceptions.InvalidAuxServiceException";
pub const NOT_ENABLED: &str = "org.apache.hadoop.yarn.exceptions.YARNFeatureNotEnabledException";

#[derive(Debug)]
pub struct Fault {
    pub code: Code,
    pub class: &'static str,
    pub message: String,
}

impl Fault {
    pub fn new(class: &'static str, message: impl Into<String>) -> Self {
        Self { code: Code::Application, class, message: message.into() }
    }

    /// For a part of Hadoop's protocol that has no counterpart.
    pub fn unsupported(what: &str) -> Self {
        Self::new(YARN, format!("ryarn does not support {what}"))
    }

    pub fn no_such_method(MethodHeader { method, protocol }: &MethodHeader) -> Self {
        let message = format!("Unknown method {method} called on {protocol} protocol.");
        Self { code: Code::NoSuchMethod, class: "org.apache.hadoop.ipc.RpcNoSuchMethodException", message }
    }

    pub fn no_such_protocol(header: &MethodHeader) -> Self {
        let message = format!("Unknown protocol: {}", header.protocol);
        Self {
            code: Code::NoSuchProtocol,
            class: "org.apache.hadoop.ipc.RpcNoSuchProtocolException",
            message,
        }
    }
}

/// As a ResourceManager's caller expects it.
impl From<Status> for Fault {
    fn from(status: Status) -> Self {
        let class = match status.code() {
            tonic::Code::Unauthenticated => INVALID_TOKEN,
            tonic::Code::PermissionDenied => ACCESS_CONTROL,
            tonic::Code::NotFound => NO_APPLICATION,
            tonic::Code::Unavailable => STANDBY,
            _ => YARN,
        };
        Self::new(class, status.message())
    }
}

/// For the REST API, which shares some calls.
impl From<Fault> for Status {
    fn from(Fault { class, message, .. }: Fault) -> Self {
        match class {
            INVALID_TOKEN => Self::unauthenticated(message),
            ACCESS_CONTROL => Self::permission_denied(message),
            STANDBY => Self::unavailable(message),
            _ => Self::invalid_argument(message),
        }
    }
}

impl From<Malformed> for Fault {
    fn from(part: Malformed) -> Self {
        Self::new(YARN, part.to_string())
    }
}

pub fn decode<Request: Message + Default>(request: &[u8]) -> Result<Request, Fault> {
    Request::decode(request).map_err(|cause| Fault::new(YARN, cause.to_string()))
}
