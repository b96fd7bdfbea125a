//! The daemons' own log, on stderr.

use clap::ValueEnum;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

#[derive(Clone, Copy, Default, clap::Args)]
#[group(id = "logging")]
pub struct Options {
    /// How to write the daemon's log
    #[arg(long, value_enum, default_value_t, value_name = "FORMAT")]
    log_format: Format,
    /// The least that is logged
    #[arg(long, value_enum, default_value_t, value_name = "LEVEL")]
    log_level: Threshold,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    /// A line for each event, which ends in key=value pairs
    #[default]
    Text,
    /// An object on each line
    Json,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Threshold {
    Error,
    Warn,
    /// Applications, masters, nodes, and containers that fail
    #[default]
    Info,
    /// Also each container's grant, start and end
    Debug,
}

impl Options {
    pub const ERRORS_ONLY: Self = Self { log_format: Format::Text, log_level: Threshold::Error };

    pub fn install(self) {
        let level = match self.log_level {
            Threshold::Error => Level::ERROR,
            Threshold::Warn => Level::WARN,
            Threshold::Info => Level::INFO,
            Threshold::Debug => Level::DEBUG,
        };
        // The libraries would tell of every frame.
        let filter = Targets::new().with_target("ryarn", level).with_default(level.min(Level::INFO));
        // A daemon must outlive whoever reads its log.
        let lines = fmt::layer().with_target(false).with_writer(std::io::stderr).log_internal_errors(false);
        let lines = match self.log_format {
            Format::Text => lines.boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(filter).with(lines).init();
    }
}
