//! `ryarn user`.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;

use clap::Subcommand;
use ryarn_proto::config::ClientConfig;
use ryarn_proto::{Empty, Name, User};
use serde_json::json;

use super::{Format, table};
use crate::client::Service;
use crate::terminal::{note, output};
use crate::{Client, Error};

/// A command about users' credentials. All are for the cluster's owner.
#[derive(Debug, Subcommand)]
pub enum UserCommand {
    /// Print a client.toml with which a user reaches the cluster; keep it from everyone else
    Add {
        /// The name of the user's account on the nodes
        name: String,
        /// Print only a token, good for reading the daemons' metrics and for nothing else
        #[arg(long)]
        metrics: bool,
    },
    /// Refuse all of a user's credentials, and kill the user's applications
    Revoke {
        /// The user's name
        name: String,
    },
    /// List the users who were added
    List(Format),
}

pub(super) async fn run(client: &Client, command: UserCommand) -> Result<(), Error> {
    match command {
        UserCommand::Add { name, metrics: true } => {
            let token = client.call(Name { name }, Service::add_scraper).await?.token;
            let _ = make_stdout_private();
            output(format!("{token}\n").as_bytes())?;
        }
        UserCommand::Add { name, metrics: false } => {
            let token = client.call(Name { name: name.clone() }, Service::add_user).await?.token;
            let _ = make_stdout_private();
            output(ClientConfig { token, ..client.config.clone() }.to_toml().as_bytes())?;
            note(&format!("Save this as {name}'s ~/.config/ryarn/client.toml, with mode 0600."));
        }
        UserCommand::Revoke { name } => {
            client.call(Name { name: name.clone() }, Service::revoke_user).await?;
            note(&format!("Revoked {name}'s credentials. Any applications of theirs are being killed."));
        }
        UserCommand::List(format) => {
            let users = client.call(Empty {}, Service::list_users).await?.users;
            let state = |user: &User| if user.revoked { "REVOKED" } else { "ACTIVE" };
            format.print(
                users.iter().map(|user| json!({ "name": user.name, "state": state(user) })).collect(),
                table(["NAME", "STATE"], users.iter().map(|user| [user.name.clone(), state(user).into()])),
            )?;
        }
    }
    Ok(())
}

/// A shell's `>` makes a file that every account may read. Not every file system has modes.
fn make_stdout_private() -> io::Result<()> {
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    if stdout.metadata()?.is_file() { stdout.set_permissions(Permissions::from_mode(0o600)) } else { Ok(()) }
}
