//! `ryarn state`: backups, and moving between sled and etcd.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use ryarn_client::{Error, note};
use ryarn_resourcemanager::{Config, export_state, import_state};

use crate::refused;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the applications, nodes and users of a running or stopped cluster to a new, private file
    Export {
        /// The file to make
        file: PathBuf,
    },
    /// Fill a store that has never been used from an exported file
    Import {
        /// A file that `ryarn state export` made
        file: PathBuf,
    },
}

pub fn run(command: &Command, config: &Path) -> Result<ExitCode, Error> {
    let config = Config::load(config).map_err(refused)?;
    let transfer = async {
        anyhow::Ok(match command {
            Command::Export { file } => {
                format!("Exported {} records to {}.", export_state(&config, file).await?, file.display())
            }
            Command::Import { file } => {
                format!("Imported {} records from {}.", import_state(&config, file).await?, file.display())
            }
        })
    };
    note(&ryarn_client::commands::block_on(async { transfer.await.map_err(refused) })?);
    Ok(ExitCode::SUCCESS)
}
