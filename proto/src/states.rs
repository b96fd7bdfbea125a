//! States and progress, as users and Hadoop's tools know them.

use crate::{Application, ApplicationState, FinalStatus, NodeState};

macro_rules! named {
    ($($kind:ty: $prefix:literal),*) => {$(
        impl $kind {
            /// Hadoop's name for it.
            pub fn name(self) -> &'static str {
                self.as_str_name().trim_start_matches($prefix)
            }

            /// Reads Hadoop's name, in any letter case.
            pub fn from_name(name: &str) -> Option<Self> {
                Self::from_str_name(&format!("{}{}", $prefix, name.to_ascii_uppercase()))
            }
        }
    )*};
}

named!(ApplicationState: "APPLICATION_STATE_", FinalStatus: "FINAL_STATUS_", NodeState: "NODE_STATE_");

impl ApplicationState {
    /// Whether the application will never change again.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Finished | Self::Failed | Self::Killed)
    }
}

impl Application {
    /// The mean of its phases, from 0 to 1. As in Hadoop, any end counts as 1.
    pub fn progress(&self) -> f64 {
        let phases = self.report.as_ref().map_or(&[][..], |report| &report.phases);
        let sum: f64 = phases.iter().map(|phase| f64::from(phase.progress.clamp(0.0, 1.0))).sum();
        if self.state().is_final() { 1.0 } else { sum / phases.len().max(1) as f64 }
    }
}
