//! The ways in which a command can go wrong, each with its own exit code.

use std::process::ExitCode;

use ryarn_proto::channel::{describe, is_connection_loss};
use tonic::{Code, Status};

/// Why work did not succeed, in words for the user.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The work was begun, and failed.
    #[error("{0}")]
    Failed(String),
    /// The request was turned down before any work.
    #[error("{0}")]
    Refused(String),
    /// The application was killed.
    #[error("{0}")]
    Killed(String),
    /// The cluster did not answer.
    #[error("{0}")]
    Unreachable(String),
}

impl Error {
    /// 1 for failed, 2 for refused, 3 for killed and 4 for unreachable.
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self {
            Self::Failed(_) => 1,
            Self::Refused(_) => 2,
            Self::Killed(_) => 3,
            Self::Unreachable(_) => 4,
        })
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let cause = describe(&status);
        match status.code() {
            _ if is_connection_loss(&status) => Self::Unreachable(cause),
            Code::Internal | Code::Unknown | Code::DataLoss => Self::Failed(cause),
            _ => Self::Refused(cause),
        }
    }
}
