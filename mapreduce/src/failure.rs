//! How a task fails: panics turned into errors, and the marks that tell the master what to do next.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Once};

use anyhow::{Error, Result, anyhow};

/// Marks an error as one that another attempt would meet again, so that the job fails at once.
pub fn permanent(error: impl Into<Error>) -> Error {
    Permanent(error.into()).into()
}

#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub(crate) struct Permanent(Error);

/// Output of these map attempts could not be read, which is not the reader's fault.
#[derive(Debug, thiserror::Error)]
#[error("cannot read the output of {}", .0.first().map_or("a map", |attempt| attempt))]
pub(crate) struct UnreadableMaps(pub Vec<Arc<str>>);

/// Remembers that a call from user code failed, so that ignoring the error cannot lose records.
#[derive(Default)]
pub(crate) struct Latch(Option<String>);

impl Latch {
    pub fn record<T>(&mut self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.0 = self.0.take().or_else(|| Some(format!("{error:#}"))))
    }

    pub fn check(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |cause| Err(anyhow!("the job ignored an error: {cause}")))
    }
}

thread_local! {
    /// While [`contain`] runs on this thread, the place for a panic's description.
    static CAUGHT: Cell<Option<String>> = const { Cell::new(None) };
}

/// Runs user code, and turns a panic into an error with its message and place.
pub(crate) fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| match CAUGHT.take() {
            Some(_) => CAUGHT.set(Some(panic.to_string().replacen('\n', " ", 1))),
            None => usual(panic),
        }));
    });
    let outer = CAUGHT.replace(Some("panicked".into()));
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    let description = CAUGHT.replace(outer).unwrap_or_default();
    result.unwrap_or_else(|_| Err(anyhow!(description)))
}
