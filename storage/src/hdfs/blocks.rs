//! Asking a NameNode where a file's blocks are, which `hdfs-native` keeps to itself.

use std::io;
use std::sync::Arc;

use hadoop_native::config::Configuration;
use hadoop_native::rpc::{RpcConnection, RpcConnectionSettings};
use prost::Message;
use tokio::sync::Mutex;

use super::{NO_FOLDER, explain};
use crate::Block;
use crate::remote::runtime;
use crate::site::Keys;

// The fields that are needed of the messages of `ClientProtocol.getBlockLocations`.
#[derive(Message)]
struct Request {
    #[prost(string, required, tag = "1")]
    path: String,
    #[prost(uint64, required, tag = "2")]
    offset: u64,
    #[prost(uint64, required, tag = "3")]
    length: u64,
}

#[derive(Message)]
struct Response {
    #[prost(message, required, tag = "1")]
    file: LocatedBlocks,
}

#[derive(Message)]
struct LocatedBlocks {
    #[prost(message, repeated, tag = "2")]
    blocks: Vec<LocatedBlock>,
}

#[derive(Message)]
struct LocatedBlock {
    #[prost(message, required, tag = "1")]
    block: ExtendedBlock,
    #[prost(uint64, tag = "2")]
    offset: u64,
    #[prost(message, repeated, tag = "3")]
    nodes: Vec<DataNode>,
}

#[derive(Message)]
struct ExtendedBlock {
    #[prost(uint64, tag = "4")]
    length: u64,
}

#[derive(Message)]
struct DataNode {
    #[prost(message, required, tag = "1")]
    id: DataNodeId,
}

#[derive(Message)]
struct DataNodeId {
    #[prost(string, tag = "1")]
    address: String,
    #[prost(string, tag = "2")]
    host: String,
}

type Connection = RpcConnection<()>;

pub(super) struct Locator {
    namenodes: Vec<String>,
    user: String,
    configuration: Configuration,
    /// To the NameNode that answered last.
    active: Mutex<Option<Arc<Connection>>>,
}

impl Locator {
    pub fn new(namenodes: Vec<String>, user: String, keys: Keys) -> io::Result<Self> {
        let configuration = Configuration::new(Some(NO_FOLDER.into()), Some(keys.into_iter().collect()));
        Ok(Self {
            namenodes,
            user,
            configuration: configuration.map_err(io::Error::other)?,
            active: Mutex::default(),
        })
    }

    pub async fn blocks(&self, path: &str) -> io::Result<Vec<Block>> {
        let known = self.active.lock().await.clone();
        if let Some(connection) = known
            && let Ok(blocks) = ask(&connection, path).await
        {
            return Ok(blocks);
        }
        let mut last_error = io::Error::other("no NameNode is configured");
        for namenode in &self.namenodes {
            let try_one = async {
                let connection = self.connect(namenode).await?;
                let blocks = ask(&connection, path).await?;
                *self.active.lock().await = Some(Arc::new(connection));
                Ok(blocks)
            };
            match try_one.await {
                Err(error) => last_error = error,
                blocks => return blocks,
            }
        }
        Err(last_error)
    }

    async fn connect(&self, namenode: &str) -> io::Result<Connection> {
        let settings = RpcConnectionSettings {
            protocol: "org.apache.hadoop.hdfs.protocol.ClientProtocol",
            token_kind: "HDFS_DELEGATION_TOKEN",
            token_service: namenode,
            token_service_aliases: &[],
            token: None,
            effective_user: Some(self.user.clone()),
            auth: None,
            server_principal: None,
        };
        let connection = Connection::connect(namenode, settings, None, &self.configuration, runtime()?).await;
        connection.map_err(|error| explain(error.into()))
    }
}

async fn ask(connection: &Connection, path: &str) -> io::Result<Vec<Block>> {
    let request = Request { path: path.into(), offset: 0, length: i64::MAX as u64 };
    let answer = connection.call("getBlockLocations", &request.encode_length_delimited_to_vec()).await;
    let answer =
        Response::decode_length_delimited(answer.map_err(|error| explain(error.into_error().into()))?)?;
    let convert = |LocatedBlock { block, offset, nodes }| {
        let mut hosts: Vec<_> = nodes.into_iter().flat_map(|node| [node.id.host, node.id.address]).collect();
        hosts.sort_unstable();
        hosts.dedup();
        Block { range: offset..offset.saturating_add(block.length), hosts }
    };
    Ok(answer.file.blocks.into_iter().map(convert).collect())
}
