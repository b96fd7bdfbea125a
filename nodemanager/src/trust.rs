//! Judging tokens by what the ResourceManager has said: who is revoked, and who may read metrics.

use ryarn_proto::token::{Key, METRICS, Purpose, Verified};
use tonic::Status;

use crate::Handle;

impl Handle {
    pub(crate) fn refuse_if_revoked(&self, user: &str, generation: u64) -> Result<(), Status> {
        if self.trust.borrow().generations.get(user).is_some_and(|&first_good| generation < first_good) {
            return Err(Status::unauthenticated(format!("this credential of user {user} was revoked")));
        }
        Ok(())
    }

    pub(crate) fn admit_scraper(&self, token: &str) -> Result<(), Status> {
        let key = Key::from_text(&self.trust.borrow().metrics_key).ok_or_else(|| self.unregistered())?;
        let Verified { purpose: Purpose::User(name), generation } =
            key.verify_at(token, METRICS, self.clock.now())?
        else {
            return Err(Status::unauthenticated("the token names no user"));
        };
        self.refuse_if_revoked(&name, generation)
    }
}
