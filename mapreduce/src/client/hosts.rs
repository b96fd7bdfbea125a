//! Finding the hosts that hold most of each split, for input on HDFS.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use ryarn_storage::{Block, Storage, in_parallel};

use super::splits::InputFile;
use crate::wire::{Piece, Split};

/// The names and addresses of the usual three copies.
const HOSTS_PER_SPLIT: usize = 6;

/// The blocks of each file, by its URL.
pub(super) struct BlockMap(HashMap<Vec<u8>, Vec<Block>>);

impl BlockMap {
    pub fn find(storage: &Storage, files: &[InputFile]) -> Result<Self> {
        let with_blocks = files.iter().filter(|file| file.block_size.is_some() && file.whole.length > 0);
        let urls: Vec<_> = with_blocks.map(|file| file.whole.path.clone()).collect();
        let Some(first) = urls.first() else { return Ok(Self(HashMap::new())) };
        // The job can do without, and a task reports a lasting fault in full.
        let found = in_parallel(&storage.locate_bytes(first)?, urls, |url| {
            let blocks = storage.locate_bytes(&url)?.blocks().unwrap_or_default();
            anyhow::Ok((url, blocks))
        });
        Ok(Self(found?.into_iter().collect()))
    }

    pub fn place(&self, split: &mut Split) {
        let mut held = BTreeMap::<&String, u64>::new();
        for Piece { path, start, length, .. } in &split.pieces {
            let Some(blocks) = self.0.get(path) else { continue };
            let end = start.saturating_add(*length);
            let from_start = &blocks[blocks.partition_point(|block| block.range.end <= *start)..];
            for Block { range, hosts } in from_start.iter().take_while(|block| block.range.start < end) {
                let bytes = range.end.min(end).saturating_sub(range.start.max(*start));
                hosts.iter().for_each(|host| *held.entry(host).or_default() += bytes);
            }
        }
        let mut held = Vec::from_iter(held);
        held.sort_by_key(|&(_, bytes)| Reverse(bytes));
        let most = held.first().map_or(0, |&(_, bytes)| bytes);
        let near = held.into_iter().take(HOSTS_PER_SPLIT).take_while(|&(_, bytes)| bytes > most / 2);
        split.hosts = near.map(|(host, _)| host.clone()).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_is_near_the_hosts_that_hold_most_of_it() {
        let block = |range, hosts: [&str; 2]| Block { range, hosts: hosts.map(String::from).into() };
        let map = BlockMap([(b"f".into(), vec![block(0..10, ["a", "b"]), block(10..20, ["b", "c"])])].into());
        let hosts = |start, length| {
            let piece = Piece { path: b"f".into(), start, length, ..Piece::default() };
            let mut split = Split { pieces: vec![piece], ..Split::default() };
            map.place(&mut split);
            split.hosts.concat()
        };
        assert_eq!(
            [hosts(0, 10), hosts(10, 10), hosts(9, 11), hosts(0, 20), hosts(20, 5)],
            ["ab", "bc", "bc", "b", ""]
        );
    }
}
