//! The file that an export makes: a line that names the format, the records in protobuf, and a checksum of both.

use anyhow::{Context, ensure};
use prost::Message;
use xxhash_rust::xxh3::xxh3_128;

use super::records::{Records, STARTS};

const NAME: &[u8] = b"ryarn state ";
const VERSION: &[u8] = b"1\n";

#[derive(Message)]
struct State {
    #[prost(btree_map = "string, bytes", tag = "1")]
    records: Records,
}

pub fn pack(records: Records) -> Vec<u8> {
    let mut bytes = [NAME, VERSION, &State { records }.encode_to_vec()].concat();
    bytes.extend(xxh3_128(&bytes).to_be_bytes());
    bytes
}

pub fn unpack(bytes: &[u8]) -> anyhow::Result<Records> {
    let versioned = bytes.strip_prefix(NAME).context("it is not a file that `ryarn state export` wrote")?;
    ensure!(
        versioned.starts_with(VERSION),
        "it is not in format 1; import it with the release that wrote it"
    );
    let (state, _) = (bytes.split_last_chunk())
        .filter(|(content, checksum)| xxh3_128(content) == u128::from_be_bytes(**checksum))
        .context("it is damaged or cut short; use another copy")?;
    let State { records } = State::decode(state.get(NAME.len() + VERSION.len()..).unwrap_or_default())?;
    ensure!(records.contains_key(STARTS), "it holds no cluster's state");
    Ok(records)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_file_is_accepted() {
        let records = Records::from([(STARTS.into(), vec![1]), ("node/a".into(), vec![1, 2, 3])]);
        let bytes = pack(records.clone());
        assert_eq!(unpack(&bytes).unwrap(), records);
        for place in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[place] ^= 1;
            assert!(unpack(&damaged).is_err() && unpack(&bytes[..place]).is_err(), "{place}");
        }
        assert!(unpack(b"ryarn state 2\n").unwrap_err().to_string().contains("format 1"));
    }
}
