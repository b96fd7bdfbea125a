//! Submitting, killing and moving applications.

use std::time::Duration;

use ryarn_hadoop_wire::{
    ContainerPlan, Done, MoveRequest, NewApplication, Nothing, OfApplication, SubmissionContext,
    SubmitRequest,
};
use ryarn_proto::time::now_millis;
use ryarn_proto::{Resources, Submission};

use super::Client;
use crate::queue_tree;
use crate::rpc::fault::{Fault, INVALID_SIZE, YARN};
use crate::rpc::records::{ToHadoop, ToNative};
use crate::rpc::survey::Room;
use crate::rpc::{NODE_LABEL, launch};

/// The caller asks again, after a pause of its own, until the application has ended.
const KILL_PATIENCE: Duration = Duration::from_secs(2);
/// What Hadoop's clients send when their user named no queue.
const NO_QUEUE: &str = "default";
/// Hadoop's default, by which masters tell whether they are the last.
const DEFAULT_ATTEMPTS: i32 = 2;

impl Client<'_> {
    pub(super) async fn room(&self) -> Result<Room, Fault> {
        Ok(Room::new(self.handle.survey(self.caller).await?))
    }

    pub async fn new_application(&self) -> Result<NewApplication, Fault> {
        let Room { maximum, .. } = self.room().await?;
        if maximum.memory_mib == 0 {
            return Err(Fault::new(
                YARN,
                "no node answers Hadoop's protocols; start one whose .toml file has `hadoop_listen`",
            ));
        }
        let issued = self.handle.new_application(self.caller, Vec::new()).await?;
        Ok(NewApplication { id: issued.id.unwrap_or_default().to_hadoop(), maximum: maximum.to_hadoop() })
    }

    pub async fn submit(&self, SubmitRequest { context }: SubmitRequest) -> Result<Nothing, Fault> {
        if context.reservation.is_some() || !context.timeouts.is_empty() {
            return Err(Fault::unsupported("reservations or lifetimes; submit without them"));
        }
        let room = self.room().await?;
        let max_attempts = if context.max_attempts > 0 { context.max_attempts } else { DEFAULT_ATTEMPTS };
        let mut submission = Submission {
            id: Some(context.id.to_native()),
            name: context.name.clone(),
            r#type: context.r#type.clone(),
            queue: if context.queue == NO_QUEUE {
                String::new()
            } else {
                queue_tree::native_name(&context.queue, &room.survey.queues)
            },
            max_attempts: max_attempts as u32,
            priority: context.priority.priority,
            unmanaged: context.unmanaged,
            keep_containers: context.keep_containers,
            labels: [room.labels_for(&context.label)?, vec![NODE_LABEL.into()]].concat(),
            // Hadoop's masters remove their staging folders, and answer their clients, after they unregister.
            master_lingers: true,
            master_polls: true,
            tags: context.tags.clone(),
            ..Submission::default()
        };
        if !context.unmanaged {
            if context.master.command.is_empty() {
                return Err(Fault::new(YARN, "the submission gives no command for its master"));
            }
            submission.master_size = Some(master_size(&context, &room)?);
            let submitted_at = Some(now_millis());
            let plan = ContainerPlan {
                launch: context.master,
                site: self.site.clone(),
                spread: Vec::new(),
                submitted_at,
                max_attempts,
            };
            submission.master = Some(launch::native(plan, self.user()?)?);
        }
        self.handle.submit(self.caller, submission).await?;
        Ok(Nothing {})
    }

    pub(super) async fn kill(&self, OfApplication { id }: OfApplication) -> Result<Done, Fault> {
        self.handle.kill(self.caller, id.to_native()).await?;
        let mut application = self.handle.watch(self.caller, id.to_native()).await?;
        let ended =
            tokio::time::timeout(KILL_PATIENCE, application.wait_for(|it| it.state().is_final())).await;
        Ok(Done { done: ended.is_ok_and(|ended| ended.is_ok()) })
    }

    pub(super) async fn move_application(
        &self,
        MoveRequest { id, queue }: MoveRequest,
    ) -> Result<Nothing, Fault> {
        let queue = queue_tree::native_name(&queue, &self.handle.list_queues(self.caller).await?);
        self.handle
            .move_application(self.caller, ryarn_proto::MoveRequest { id: Some(id.to_native()), queue })
            .await?;
        Ok(Nothing {})
    }
}

/// Like ryarn's own, these masters take no CPU from the tasks.
fn master_size(context: &SubmissionContext, room: &Room) -> Result<Resources, Fault> {
    let request = context.master_requests.iter().find(|request| request.place == "*");
    let label = request.and_then(|request| request.label.as_deref()).unwrap_or_default().trim();
    if !label.is_empty() && label != context.label.trim() {
        return Err(Fault::unsupported("a label for the master alone; give it to the whole application"));
    }
    let asked = request.map(|request| &request.size).or(context.master_size.as_ref());
    let asked =
        asked.ok_or_else(|| Fault::new(INVALID_SIZE, "the submission gives no size for its master"))?;
    Ok(Resources { cpu_millis: 0, ..room.size_for(asked)? })
}
