//! Making many blocking calls to a store at once.

use std::io;
use std::sync::Mutex;
use std::thread;

use crate::Location;
use crate::storage::lock;

const CALLS_AT_ONCE: usize = 16;

/// Maps `items` in order, and stops at an error. If `place` is remote, where each call waits for an answer,
/// many run at once.
pub fn in_parallel<T: Send, U: Send, E: Send + From<io::Error>>(
    place: &Location,
    items: Vec<T>,
    call: impl Fn(T) -> Result<U, E> + Sync,
) -> Result<Vec<U>, E> {
    if items.len() < 2 || place.local_path().is_some() {
        return items.into_iter().map(call).collect();
    }
    let threads = items.len().min(CALLS_AT_ONCE);
    let (waiting, done) = (Mutex::new(items.into_iter().enumerate()), Mutex::new(Vec::new()));
    let next = || lock(&waiting).next();
    let work = || {
        while let Some((index, item)) = next() {
            let result = call(item);
            if result.is_err() {
                lock(&waiting).by_ref().for_each(drop);
            }
            lock(&done).push((index, result));
        }
    };
    thread::scope(|scope| {
        (0..threads).try_for_each(|_| thread::Builder::new().spawn_scoped(scope, work).map(drop))
    })?;
    let mut done = std::mem::take(&mut *lock(&done));
    done.sort_unstable_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}
