//! A user's calls to the ResourceManager.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ryarn_proto::channel::{self, Channel, Connection};
use ryarn_proto::client_service_client::ClientServiceClient;
use ryarn_proto::config::{self, ClientConfig};
use ryarn_proto::{ApplicationId, NewApplicationRequest, Submission, SubmitResponse, required};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Response, Status};

use crate::master::Master;
use crate::retry::until_answered;
use crate::upload::refuse_over_quota;
use crate::{Error, Upload, known_hashes};

/// How long a ResourceManager that has answered before may take to come back.
const PATIENCE: Duration = Duration::from_secs(60);

/// How long a cluster with standbys may take to answer for the first time, as it may be between leaders.
const ELECTION_PATIENCE: Duration = Duration::from_secs(8);

/// How often the uploads of one submission may be cut off, or its id may lapse.
const MAX_RESTARTS: u32 = 3;

pub(crate) type Service = ClientServiceClient<Channel>;

/// One user's connection to a cluster.
///
/// ```no_run
/// use ryarn_client::{Client, Upload};
/// use ryarn_proto::{Launch, Resources, Submission};
///
/// # async fn submit() -> Result<(), Box<dyn std::error::Error>> {
/// let client = Client::open("client.toml".as_ref())?;
/// let program = Upload::file("my-master".as_ref())?;
/// let master = Launch { argv: vec!["./master".into()], files: vec![program.launch_file("master")], ..Launch::default() };
/// let submission = Submission {
///     id: Some(client.new_application(&[program]).await?),
///     master: Some(master),
///     master_size: Some(Resources::new(256, 0)),
///     ..Submission::default()
/// };
/// let id = client.submit(submission).await?;
/// client.follow(id, None).await?;
/// # Ok(())
/// # }
/// ```
pub struct Client {
    service: Service,
    connection: Connection,
    pub(crate) config: ClientConfig,
    config_path: PathBuf,
    has_answered: AtomicBool,
    /// The files of the applications that have an id, and are yet to be submitted.
    unsubmitted: Mutex<HashMap<ApplicationId, Vec<Upload>>>,
    /// Whether the cluster outlives the command, and so may come back once it is gone.
    pub(crate) lasts: bool,
}

/// Reads a `client.toml`, and opens a channel to the ResourceManager that it names.
pub(crate) fn open_resourcemanager(config_path: &Path) -> Result<(ClientConfig, Connection, Channel), Error> {
    let config: ClientConfig =
        config::load(config_path).map_err(|error| Error::Refused(error.to_string()))?;
    let unusable = |status: Status| {
        Error::Refused(format!("cannot use {}: {}", config_path.display(), status.message()))
    };
    let ClientConfig { resourcemanager, token, ca_certificate } = &config;
    let connection =
        channel::connect(resourcemanager, channel::RESOURCEMANAGER_NAME, ca_certificate).map_err(unusable)?;
    let channel = connection.with_token(token).map_err(unusable)?;
    Ok((config, connection, channel))
}

impl Client {
    /// Reads a `client.toml`. The first call connects. Needs a tokio runtime.
    pub fn open(config_path: &Path) -> Result<Self, Error> {
        let (config, connection, channel) = open_resourcemanager(config_path)?;
        let service = Service::new(channel);
        Ok(Self {
            service,
            connection,
            config,
            config_path: config_path.into(),
            has_answered: AtomicBool::new(false),
            unsubmitted: Mutex::default(),
            lasts: true,
        })
    }

    /// Gets an id for a submission, and sends those of its files that the cluster lacks.
    pub async fn new_application(&self, uploads: &[Upload]) -> Result<ApplicationId, Error> {
        let request =
            NewApplicationRequest { uploads: uploads.iter().map(|file| file.hash.clone()).collect() };
        let mut restarts = 0..MAX_RESTARTS;
        'anew: loop {
            let answer = self.call(request.clone(), Service::new_application).await?;
            let find = |hash: &String| uploads.iter().find(|upload| upload.hash == *hash);
            let missing = Vec::from_iter(answer.missing_uploads.iter().filter_map(find));
            refuse_over_quota(&missing, answer.upload_quota)?;
            for upload in missing {
                match self.upload(upload).await {
                    // A ResourceManager that restarts forgets the id too.
                    Err(Error::Unreachable(_)) if restarts.next().is_some() => continue 'anew,
                    outcome => outcome?,
                }
            }
            // A cluster that lasts for one command leaves nothing behind.
            if self.lasts {
                known_hashes::keep();
            }
            let id = required(answer.id, "id")?;
            self.unsubmitted().insert(id, uploads.to_vec());
            return Ok(id);
        }
    }

    /// Sends a file, whether or not the cluster has it.
    pub async fn upload(&self, upload: &Upload) -> Result<(), Error> {
        let (chunks, stream) = mpsc::channel(2);
        let mut service = self.service.clone();
        let (read, stored) = tokio::join!(upload.send(chunks), service.upload(ReceiverStream::new(stream)));
        read.map_err(|cause| Error::Refused(format!("cannot read {}: {cause}", upload.name())))?;
        if stored.map_err(|status| self.explain(status))?.into_inner().hash != upload.hash {
            return Err(Error::Refused(format!("{} changed while it was sent; try again", upload.name())));
        }
        Ok(())
    }

    fn unsubmitted(&self) -> MutexGuard<'_, HashMap<ApplicationId, Vec<Upload>>> {
        self.unsubmitted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the application's id once the cluster has stored it durably. That is a new one if the
    /// ResourceManager that issued the first has been replaced meanwhile.
    pub async fn submit(&self, submission: Submission) -> Result<ApplicationId, Error> {
        Ok(self.submit_anew_if_lapsed(submission).await?.0)
    }

    async fn submit_anew_if_lapsed(
        &self,
        mut submission: Submission,
    ) -> Result<(ApplicationId, SubmitResponse), Error> {
        let mut restarts = 0..MAX_RESTARTS;
        loop {
            let id = submission.id.unwrap_or_default();
            let uploads = self.unsubmitted().remove(&id);
            match (self.patiently(submission.clone(), Service::submit).await, uploads) {
                (Err(status), Some(uploads))
                    if status.code() == Code::Aborted && restarts.next().is_some() =>
                {
                    submission.id = Some(self.new_application(&uploads).await?);
                }
                (answer, _) => return Ok((id, answer.map_err(|status| self.explain(status))?)),
            }
        }
    }

    /// Submits an application whose master is the caller, and registers it. The submission names no
    /// `master`. If this process dies, the application fails and its containers are stopped.
    pub async fn submit_unmanaged(&self, submission: Submission) -> Result<Master, Error> {
        let (_, answer) = self.submit_anew_if_lapsed(Submission { unmanaged: true, ..submission }).await?;
        let channel = self.connection.with_token(&answer.master_token)?;
        Master::attach(channel, self.config.ca_certificate.clone(), self.lasts).await
    }

    /// Starts to end an application. One that is already publishing its result gets 10 minutes to finish.
    pub async fn kill(&self, id: ApplicationId) -> Result<(), Error> {
        self.call(id, Service::kill).await.map(drop)
    }

    /// What the `client.toml` says.
    pub fn config(&self) -> &ClientConfig {
        &self.config
    }

    pub(crate) fn patience(&self) -> Duration {
        if self.lasts { PATIENCE } else { Duration::ZERO }
    }

    /// Makes a call that is safe to repeat. Only a cluster that has answered before is waited for.
    pub(crate) async fn call<Request: Clone, Answer>(
        &self,
        request: Request,
        method: impl AsyncFn(&mut Service, Request) -> Result<Response<Answer>, Status>,
    ) -> Result<Answer, Error> {
        self.patiently(request, method).await.map_err(|status| self.explain(status))
    }

    async fn patiently<Request: Clone, Answer>(
        &self,
        request: Request,
        method: impl AsyncFn(&mut Service, Request) -> Result<Response<Answer>, Status>,
    ) -> Result<Answer, Status> {
        let patience = match self.has_answered.load(Ordering::Relaxed) {
            true => self.patience(),
            false if channel::names_several(&self.config.resourcemanager) => ELECTION_PATIENCE,
            false => Duration::ZERO,
        };
        let answer =
            until_answered(patience, || async { method(&mut self.service.clone(), request.clone()).await })
                .await?;
        self.has_answered.store(true, Ordering::Relaxed);
        Ok(answer.into_inner())
    }

    /// Adds which cluster was meant, where the fault may lie in its configuration.
    pub(crate) fn explain(&self, status: Status) -> Error {
        let (address, path) = (&self.config.resourcemanager, self.config_path.display());
        match (status.code(), Error::from(status)) {
            (_, Error::Unreachable(cause)) if !self.lasts => {
                Error::Unreachable(format!("lost the cluster: {cause}"))
            }
            (_, Error::Unreachable(cause)) => Error::Unreachable(format!(
                "cannot reach the ResourceManager at {address}, named in {path}: {cause}\n\
                 Start it (`ryarn up DIR`), or choose another client.toml with --config or RYARN_CONFIG."
            )),
            (Code::Unauthenticated, cause) => Error::Refused(format!(
                "the ResourceManager at {address} refused the token in {path}: {cause}"
            )),
            (_, error) => error,
        }
    }
}
