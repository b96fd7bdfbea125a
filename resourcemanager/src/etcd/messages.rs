//! The few messages of etcd's v3 API that are used, with only the fields that are. The numbers are etcd's.

use prost::Message;

/// A request, with the method that takes it.
pub trait Request: Message + Clone + 'static {
    const PATH: &'static str;
    type Response: Message + Default + 'static;
}

#[derive(Clone, Copy, Message)]
pub struct Header {
    #[prost(int64, tag = "3")]
    pub revision: i64,
}

#[derive(Clone, Message)]
pub struct KeyValue {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub mod_revision: i64,
    #[prost(bytes, tag = "5")]
    pub value: Vec<u8>,
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

/// Reads from `key` up to `range_end`, or that key alone if there is no end.
#[derive(Clone, Message)]
pub struct Range {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub range_end: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub limit: i64,
    /// Zero means the latest.
    #[prost(int64, tag = "4")]
    pub revision: i64,
}

#[derive(Clone, Message)]
pub struct Found {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(message, repeated, tag = "2")]
    pub kvs: Vec<KeyValue>,
    #[prost(bool, tag = "3")]
    pub more: bool,
}

impl Request for Range {
    const PATH: &'static str = "/etcdserverpb.KV/Range";
    type Response = Found;
}

#[derive(Clone, Message)]
pub struct Put {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub value: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub lease: i64,
}

#[derive(Clone, Message)]
pub struct Delete {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
}

/// Exactly one field is set.
#[derive(Clone, Message)]
pub struct Operation {
    #[prost(message, optional, tag = "1")]
    pub range: Option<Range>,
    #[prost(message, optional, tag = "2")]
    pub put: Option<Put>,
    #[prost(message, optional, tag = "3")]
    pub delete: Option<Delete>,
}

#[derive(Clone, Message)]
pub struct OperationResult {
    #[prost(message, optional, tag = "1")]
    pub found: Option<Found>,
}

/// The `target` of a comparison with the revision at which a key was last written.
const MOD_REVISION: i32 = 2;

/// Tests for equality, which is the default.
#[derive(Clone, Message)]
pub struct Compare {
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(bytes, tag = "3")]
    key: Vec<u8>,
    #[prost(int64, optional, tag = "6")]
    mod_revision: Option<i64>,
}

#[derive(Clone, Message)]
pub struct Transaction {
    #[prost(message, repeated, tag = "1")]
    compare: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    success: Vec<Operation>,
    #[prost(message, repeated, tag = "3")]
    failure: Vec<Operation>,
}

impl Transaction {
    /// Does `operations` if `key` was last written at `revision`, or is absent and that is 0. Otherwise it reads
    /// the key.
    pub fn if_unchanged(key: &[u8], revision: i64, operations: Vec<Operation>) -> Self {
        let read = Range { key: key.into(), ..Range::default() };
        Self {
            compare: vec![Compare { target: MOD_REVISION, key: key.into(), mod_revision: Some(revision) }],
            success: operations,
            failure: vec![Operation { range: Some(read), ..Operation::default() }],
        }
    }
}

#[derive(Clone, Message)]
pub struct Outcome {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(bool, tag = "2")]
    pub succeeded: bool,
    #[prost(message, repeated, tag = "3")]
    responses: Vec<OperationResult>,
}

impl Outcome {
    /// The key that made [`Transaction::if_unchanged`] fail, unless it is absent.
    pub fn obstacle(mut self) -> Option<KeyValue> {
        self.responses.pop()?.found?.kvs.pop()
    }
}

impl Request for Transaction {
    const PATH: &'static str = "/etcdserverpb.KV/Txn";
    type Response = Outcome;
}

#[derive(Clone, Message)]
pub struct Compact {
    #[prost(int64, tag = "1")]
    pub revision: i64,
}

impl Request for Compact {
    const PATH: &'static str = "/etcdserverpb.KV/Compact";
    type Response = ();
}

#[derive(Clone, Message)]
pub struct Grant {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
}

#[derive(Clone, Message)]
pub struct Renew {
    #[prost(int64, tag = "1")]
    pub id: i64,
}

#[derive(Clone, Message)]
pub struct Leased {
    #[prost(int64, tag = "2")]
    pub id: i64,
    /// Not above zero if it has expired.
    #[prost(int64, tag = "3")]
    pub seconds: i64,
}

#[derive(Clone, Message)]
pub struct Revoke {
    #[prost(int64, tag = "1")]
    pub id: i64,
}

impl Request for Grant {
    const PATH: &'static str = "/etcdserverpb.Lease/LeaseGrant";
    type Response = Leased;
}

/// The method takes a stream. One of a single message looks like a plain call.
impl Request for Renew {
    const PATH: &'static str = "/etcdserverpb.Lease/LeaseKeepAlive";
    type Response = Leased;
}

impl Request for Revoke {
    const PATH: &'static str = "/etcdserverpb.Lease/LeaseRevoke";
    type Response = ();
}

pub const WATCH_PATH: &str = "/etcdserverpb.Watch/Watch";
/// The filter that leaves only deletions.
pub const NO_PUT: i32 = 0;

#[derive(Clone, Message)]
pub struct Watch {
    #[prost(message, required, tag = "1")]
    pub create: CreateWatch,
}

#[derive(Clone, Message)]
pub struct CreateWatch {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub start_revision: i64,
    #[prost(int32, repeated, tag = "5")]
    pub filters: Vec<i32>,
}

#[derive(Clone, Message)]
pub struct Watched {
    #[prost(bool, tag = "4")]
    pub canceled: bool,
    #[prost(bytes, repeated, tag = "11")]
    pub events: Vec<Vec<u8>>,
}
