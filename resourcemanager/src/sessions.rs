//! The narrow credentials: a browser's session, the ticket that is traded for one, and a scraper's token.
//! Each is a user's token for another audience, so revoking the user ends them all.

use std::collections::VecDeque;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use ryarn_proto::token::{Key, METRICS, Purpose, USER_LIFETIME, Verified};
use ryarn_proto::{ApplicationId, SignInTicket};
use tonic::Status;
use uuid::Uuid;

use crate::{Caller, Handle};

const PAGES: &str = "pages";
const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);
const TICKET_LIFETIME: Duration = Duration::from_secs(300);
const TICKETS_PER_USER: usize = 16;

/// A link ends up in terminals and histories, so it carries only this, which works once.
struct Ticket {
    secret: Uuid,
    user: String,
    session: String,
    issued: Instant,
}

#[derive(Default)]
pub struct Sessions {
    /// Where the pages are, if they are served.
    pub url: OnceLock<String>,
    /// The oldest first.
    tickets: Mutex<VecDeque<Ticket>>,
}

impl Sessions {
    fn good_tickets(&self) -> MutexGuard<'_, VecDeque<Ticket>> {
        let mut tickets = self.tickets.lock();
        while tickets.pop_front_if(|oldest| oldest.issued.elapsed() > TICKET_LIFETIME).is_some() {}
        tickets
    }

    /// Trades a ticket for its session's token.
    pub fn redeem(&self, ticket: &str) -> Result<String, Status> {
        let (secret, mut tickets) =
            (Uuid::try_parse(ticket).unwrap_or_default().as_u128(), self.good_tickets());
        // As whole numbers, which take equally long to compare wherever they differ.
        let place = tickets.iter().position(|ticket| ticket.secret.as_u128() == secret);
        let ticket = place.and_then(|place| tickets.remove(place));
        Ok(ticket
            .ok_or_else(|| Status::unauthenticated("this link was used already, or has expired"))?
            .session)
    }
}

impl Handle {
    /// Issues a ticket that signs the caller in to the pages.
    pub fn issue_ticket(&self, caller: &Caller) -> Result<SignInTicket, Status> {
        let user = caller.user()?;
        let url = self.sessions.url.get().cloned();
        let url = url.ok_or_else(|| Status::failed_precondition("this ResourceManager serves no pages"))?;
        let session = self.narrow_token(&self.credentials.root_key, user.clone(), PAGES, SESSION_LIFETIME)?;
        let (secret, mut tickets) = (Uuid::new_v4(), self.sessions.good_tickets());
        let own = (0..tickets.len()).filter(|&place| tickets[place].user == user);
        if let Some(oldest) = own.rev().nth(TICKETS_PER_USER - 1) {
            tickets.remove(oldest);
        }
        tickets.push_back(Ticket { secret, user, session, issued: Instant::now() });
        Ok(SignInTicket { url, ticket: secret.simple().to_string() })
    }

    /// The address of an application's page. It is empty if no pages are served.
    pub fn page_of(&self, id: ApplicationId) -> String {
        self.sessions.url.get().map(|url| format!("{url}/cluster/app/{id}")).unwrap_or_default()
    }

    /// Adds a user, and issues a token with which that user can only read metrics.
    pub async fn add_scraper(&self, caller: &Caller, name: String) -> Result<String, Status> {
        self.add_user(caller, name.clone()).await?;
        self.narrow_token(&self.credentials.root_key.for_metrics(), name, METRICS, USER_LIFETIME)
    }

    pub(crate) fn authenticate_session(&self, token: &str) -> Result<Caller, Status> {
        self.leadership.require_lead()?;
        let (name, generation) = narrow_claim(&self.credentials.root_key, token, PAGES)?;
        self.credentials.admit(name, generation)
    }

    pub(crate) fn authenticate_scraper(&self, token: &str) -> Result<Caller, Status> {
        let admit = |(name, generation)| match self.leads() {
            true => self.credentials.admit(name, generation),
            false => self.credentials.admit_unless_outdated(name, generation),
        };
        narrow_claim(&self.credentials.root_key.for_metrics(), token, METRICS).and_then(admit).map_err(|_| {
            Status::unauthenticated("metrics take a current token from `ryarn user add NAME --metrics`")
        })
    }

    fn narrow_token(
        &self,
        key: &Key,
        user: String,
        audience: &str,
        lifetime: Duration,
    ) -> Result<String, Status> {
        let generation = self.credentials.generation(&user)?;
        Ok(key.sign_revocable(Purpose::User(user), audience, lifetime, generation))
    }
}

/// The user and the generation in a verified token.
fn narrow_claim(key: &Key, token: &str, audience: &str) -> Result<(String, u64), Status> {
    let Verified { purpose: Purpose::User(name), generation } = key.verify(token, audience)? else {
        return Err(Status::unauthenticated("the token names no user"));
    };
    Ok((name, generation))
}
