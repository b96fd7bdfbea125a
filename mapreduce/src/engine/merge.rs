//! A stable merge of runs: a tree of losers over offset-value codes.
//!
//! Each contestant is one number that says how its key relates to the key that last beat it: the first
//! column in which they differ, that column's bytes, and its run. Two that relate to the same key compare
//! as their keys do, and the loser's code stays true. So keys are looked at only when codes are equal, and
//! never in the columns that are known to agree.

use anyhow::Result;

use super::Run;
use super::run::{COLUMN_BYTES, Relation, shared_prefix};
use super::run_reader::RunReader;
use crate::failure::Latch;
use crate::settings::MAX_FAN_IN;

/// From the top: the column, counted down so that a longer common prefix sorts first; its bytes; the run.
type Code = u64;

const RUN_BITS: u32 = 10;
const RUN_MASK: Code = (1 << RUN_BITS) - 1;
const COLUMN_SHIFT: u32 = RUN_BITS + 8 * COLUMN_BYTES as u32;
const EXHAUSTED: Code = !RUN_MASK;
const _: () =
    assert!(MAX_FAN_IN <= 1 << RUN_BITS && Relation::FARTHEST.0 < (EXHAUSTED >> COLUMN_SHIFT) as usize);

/// A cursor over the records of several runs, in key order, and in run order among equal keys.
pub(crate) struct Merge {
    readers: Vec<RunReader>,
    /// Node `n` has the children `2n` and `2n + 1`, and run `r` is the leaf `readers.len() + r`.
    losers: Vec<Code>,
    winner: Code,
    records: u64,
    latch: Latch,
}

impl Merge {
    /// Stands on the first record of at most [`MAX_FAN_IN`] runs.
    pub(super) fn new(runs: &[Run]) -> Result<Self> {
        let readers = runs.iter().map(|run| RunReader::open(run.clone())).collect::<Result<_>>()?;
        let leaves = runs.len();
        let mut merge =
            Self { readers, losers: vec![0; leaves], winner: EXHAUSTED, records: 0, latch: Latch::default() };
        let mut winners = vec![EXHAUSTED; 2 * leaves];
        for run in 0..leaves {
            winners[leaves + run] = merge.next_of(run)?;
        }
        for node in (1..leaves).rev() {
            (winners[node], merge.losers[node]) = merge.play(winners[2 * node], winners[2 * node + 1]);
        }
        merge.winner = winners.get(1).copied().unwrap_or(EXHAUSTED);
        Ok(merge)
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.winner >= EXHAUSTED
    }

    /// Whether the current record has the key of the one before it.
    #[inline]
    pub fn repeats_key(&self) -> bool {
        self.winner <= RUN_MASK
    }

    #[inline]
    pub(super) fn relation(&self) -> Relation {
        relation_in(self.winner)
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        self.readers[run_in(self.winner)].key()
    }

    #[inline]
    pub fn value(&self) -> &[u8] {
        self.readers[run_in(self.winner)].value()
    }

    #[inline]
    pub fn value_mut(&mut self) -> &mut [u8] {
        self.readers[run_in(self.winner)].value_mut()
    }

    /// How many records have been passed.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// Fails if the merge ended early, on an error that user code may have swallowed.
    pub fn check(&self) -> Result<()> {
        self.latch.check()
    }

    #[inline]
    pub fn advance(&mut self) -> Result<()> {
        if self.is_done() {
            return Ok(());
        }
        self.records += 1;
        let run = run_in(self.winner);
        let mut winner = match self.next_of(run) {
            Ok(code) => code,
            Err(error) => {
                self.winner = EXHAUSTED;
                return self.latch.record(Err(error));
            }
        };
        // A repeated key wins as its predecessor did.
        if winner > RUN_MASK {
            let mut node = (self.readers.len() + run) / 2;
            while node > 0 {
                (winner, self.losers[node]) = self.play(winner, self.losers[node]);
                node /= 2;
            }
        }
        self.winner = winner;
        Ok(())
    }

    #[inline]
    fn next_of(&mut self, run: usize) -> Result<Code> {
        Ok(match self.readers[run].advance()? {
            Some(relation) => self.code(run, relation),
            None => EXHAUSTED | run as Code,
        })
    }

    #[inline]
    fn code(&self, run: usize, relation: Relation) -> Code {
        let column = ((Relation::FARTHEST.0 + 1 - relation.0) as Code) << COLUMN_SHIFT;
        run as Code
            | match relation {
                Relation::SAME => 0,
                Relation::FARTHEST => column,
                _ => column | self.readers[run].column(relation.offset()) << RUN_BITS,
            }
    }

    /// The winner, and the loser with its code relative to the winner.
    #[inline]
    fn play(&self, left: Code, right: Code) -> (Code, Code) {
        let (low, high) = (left.min(right), left.max(right));
        if (left ^ right) <= RUN_MASK && (RUN_MASK + 1..EXHAUSTED).contains(&low) {
            self.break_tie(low, high)
        } else {
            (low, high)
        }
    }

    fn break_tie(&self, earlier: Code, later: Code) -> (Code, Code) {
        let keys = [earlier, later].map(|code| self.readers[run_in(code)].key());
        let known = relation_in(earlier).offset().min(keys[0].len()).min(keys[1].len());
        let shared = known + shared_prefix(&keys[0][known..], &keys[1][known..]);
        let (winner, loser, loser_key) = if keys[0].get(shared) <= keys[1].get(shared) {
            (earlier, later, keys[1])
        } else {
            (later, earlier, keys[0])
        };
        (winner, self.code(run_in(loser), Relation::new(loser_key, shared)))
    }
}

#[inline]
fn run_in(code: Code) -> usize {
    (code & RUN_MASK) as usize
}

#[inline]
fn relation_in(code: Code) -> Relation {
    match (code >> COLUMN_SHIFT) as usize {
        0 => Relation::SAME,
        column => Relation(Relation::FARTHEST.0 + 1 - column),
    }
}
