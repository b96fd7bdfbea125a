//! What S3 and HDFS share: a runtime for their clients, patience with passing faults, and reading ahead.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::runtime::{Handle, Runtime};
use tokio::task::AbortHandle;

use crate::Source;

const REQUESTS_AT_ONCE: usize = 4;
/// The first request for what lies beyond the wanted range. Each further one is twice as large.
const FIRST_EXTRA_BYTES: u64 = 64 << 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// How much a process gives to its remote files.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    /// For each open file.
    pub buffer_bytes: usize,
    /// How long a call is tried again, beyond the client library's own tries.
    pub patience: Duration,
}

impl Default for Allowance {
    /// A client's. Its user is waiting, and may have mistyped an address.
    fn default() -> Self {
        Self { buffer_bytes: 32 << 20, patience: Duration::from_secs(5) }
    }
}

impl Allowance {
    /// Repeats a call while its error `may_pass`. The call is told whether it is being repeated.
    pub async fn retry<T, E, F: Future<Output = Result<T, E>>>(
        self,
        may_pass: fn(&E) -> bool,
        mut call: impl FnMut(bool) -> F,
    ) -> Result<T, E> {
        let (began, mut pause, mut is_repeat) = (Instant::now(), Duration::from_millis(50), false);
        loop {
            match call(is_repeat).await {
                Err(error) if may_pass(&error) && began.elapsed() < self.patience => {}
                result => return result,
            }
            tokio::time::sleep(pause).await;
            (pause, is_repeat) = (LONGEST_PAUSE.min(pause * 2), true);
        }
    }
}

/// Started on first use. It is never dropped, so it may be used from within another runtime.
pub(crate) fn runtime() -> io::Result<&'static Handle> {
    static RUNTIME: OnceLock<io::Result<Runtime>> = OnceLock::new();
    let start = || {
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("storage")
            .enable_all()
            .build()
    };
    match RUNTIME.get_or_init(start) {
        Ok(runtime) => Ok(runtime.handle()),
        Err(error) => Err(io::Error::new(error.kind(), format!("cannot start a thread: {error}"))),
    }
}

pub(crate) fn wait<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let _entered = runtime()?.enter();
    futures::executor::block_on(tokio::task::unconstrained(work))
}

/// Marks an error as a store's. See [`crate::is_store_failure`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct StoreFailure(String);

pub(crate) fn failure(kind: ErrorKind, message: impl Into<String>) -> io::Error {
    io::Error::new(kind, StoreFailure(message.into()))
}

pub(crate) type Content = BoxStream<'static, io::Result<Bytes>>;

/// Reads a file through several requests at once, each for one stretch of it.
pub(crate) struct ReadAhead<F> {
    request: F,
    length: u64,
    /// What is wanted and not yet requested.
    wanted: Range<u64>,
    stretch_bytes: u64,
    extra_bytes: u64,
    stretches: VecDeque<Stretch>,
    rest: Bytes,
}

struct Stretch {
    chunks: mpsc::Receiver<io::Result<Bytes>>,
    missing: u64,
    task: AbortHandle,
}

impl Drop for Stretch {
    /// One that has delivered everything is left to end, which frees its connection for another request.
    fn drop(&mut self) {
        if self.missing > 0 {
            self.task.abort();
        }
    }
}

impl<F: Fn(Range<u64>) -> Content> ReadAhead<F> {
    /// `request` must fail unless the file is the version whose length this is.
    pub fn start(request: F, length: u64, wanted: Range<u64>, allowance: Allowance) -> io::Result<Self> {
        let mut reader = Self {
            request,
            length,
            wanted: wanted.start..wanted.end.min(length),
            stretch_bytes: (allowance.buffer_bytes / REQUESTS_AT_ONCE) as u64,
            extra_bytes: FIRST_EXTRA_BYTES,
            stretches: VecDeque::new(),
            rest: Bytes::new(),
        };
        reader.request_wanted().map(|()| reader)
    }

    fn request_wanted(&mut self) -> io::Result<()> {
        while self.stretches.len() < REQUESTS_AT_ONCE && !self.wanted.is_empty() {
            // Even stretches, so that no request is made for a few last bytes.
            let left = self.wanted.end - self.wanted.start;
            let missing = left.div_ceil(left.div_ceil(self.stretch_bytes));
            let mut content = (self.request)(self.wanted.start..self.wanted.start + missing);
            self.wanted.start += missing;
            let (sender, chunks) = mpsc::channel();
            let task = runtime()?.spawn(async move {
                while let Some(chunk) = content.next().await {
                    let has_failed = chunk.is_err();
                    if sender.send(chunk).is_err() || has_failed {
                        break;
                    }
                }
            });
            self.stretches.push_back(Stretch { chunks, missing, task: task.abort_handle() });
        }
        Ok(())
    }

    fn next_chunk(&mut self) -> io::Result<Option<Bytes>> {
        if self.stretches.is_empty() && self.wanted.is_empty() {
            self.wanted.end = self.length.min(self.wanted.start.saturating_add(self.extra_bytes));
            self.extra_bytes = self.stretch_bytes.min(self.extra_bytes * 2);
        }
        self.request_wanted()?;
        let Some(stretch) = self.stretches.front_mut() else { return Ok(None) };
        let wrong_length = || failure(ErrorKind::Other, "the store sent more or less than was asked for");
        let chunk = stretch.chunks.recv().map_err(|_| wrong_length())??;
        stretch.missing = stretch.missing.checked_sub(chunk.len() as u64).ok_or_else(wrong_length)?;
        if stretch.missing == 0 {
            self.stretches.pop_front();
        }
        Ok(Some(chunk))
    }
}

impl<F: Fn(Range<u64>) -> Content> Read for ReadAhead<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.rest.is_empty()
            && let Some(chunk) = self.next_chunk()?
        {
            self.rest = chunk;
        }
        (&mut self.rest).reader().read(buffer)
    }
}

impl<F: Fn(Range<u64>) -> Content + Send> Source for ReadAhead<F> {
    fn check_unchanged(&self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use futures::stream;

    use super::*;

    const SMALL: Allowance = Allowance { buffer_bytes: 4000, patience: Duration::ZERO };

    #[test]
    fn what_is_wanted_is_fetched_at_once_and_the_rest_when_it_is_read() {
        let file = Bytes::from_iter((0..20_000u32).map(|place| (place % 251) as u8));
        for wanted in [0..0, 0..u64::MAX, 7..2500, 19_999..30_000, 20_000..20_001, 25_000..26_000] {
            let asked = Mutex::new(Vec::new());
            let request = |range: Range<u64>| {
                asked.lock().unwrap().push(range.clone());
                let content = file.slice(range.start as usize..range.end as usize);
                let chunks: Vec<_> = content.chunks(333).map(|chunk| Ok(content.slice_ref(chunk))).collect();
                stream::iter(chunks).boxed()
            };
            let mut reader = ReadAhead::start(request, 20_000, wanted.clone(), SMALL).unwrap();
            let at_first: u64 = asked.lock().unwrap().iter().map(|range| range.end - range.start).sum();
            assert_eq!(at_first, wanted.end.min(20_000).saturating_sub(wanted.start).min(4000));
            let mut read = Vec::new();
            reader.read_to_end(&mut read).unwrap();
            assert!(read == file[20_000.min(wanted.start as usize)..], "{wanted:?}");
        }
    }

    #[test]
    fn an_answer_of_the_wrong_length_is_an_error_and_never_an_end() {
        for sent in [9, 11] {
            let request = |_| stream::iter([Ok(Bytes::from(vec![0; sent]))]).boxed();
            let error = ReadAhead::start(request, 10, 0..10, SMALL).unwrap().read_to_end(&mut Vec::new());
            assert!(crate::is_store_failure(&error.unwrap_err()));
        }
    }
}
