//! Why a node cannot join its cluster, or stay in it.

use std::net::SocketAddr;
use std::path::PathBuf;

use heatsink_engine::storage::{StorageError, label};
use heatsink_wire::MAX_NODES;

use super::registry::FORMAT;
use crate::cluster::NodeId;
use crate::cluster::etcd::{EtcdError, TlsError};

const AS_NEW: &str = "start with an empty --dir to join as a new node";

/// Each displays as one line, with the cause and the remedy. None has touched any data.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each is described by its message")]
pub enum Refusal {
    #[error(transparent)]
    Etcd(#[from] EtcdError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Folder(#[from] StorageError),
    #[error("cannot start a thread: {0}; raise `ulimit -u`")]
    Thread(#[from] std::io::Error),
    #[error(
        "a write can never have {min_in_sync} copies with --replicas {replicas}; \
         raise --replicas, or lower --min-in-sync"
    )]
    Unwritable { replicas: u8, min_in_sync: u8 },
    #[error(
        "cannot advertise {0:?}: {1}; give --advertise the address that others reach this node at"
    )]
    Advertise(String, String),
    #[error(
        "the key {0} in etcd is not one that Heatsink wrote; restore it, or choose another --cluster-name"
    )]
    Damaged(String),
    #[error(
        "the cluster {name:?} is of version {found}, which is incompatible with this build's \
         version {FORMAT}; run the same release of heatsink on all its nodes"
    )]
    Version { name: String, found: u32 },
    #[error(
        "the cluster {name:?} has --{setting} {theirs}, and this node has {ours}; \
         start it with --{setting} {theirs}"
    )]
    Disagrees { name: String, setting: &'static str, theirs: String, ours: String },
    #[error(
        "{dir:?} belongs to a node of the cluster {name:?}, and may hold only a stale part of its \
         keys; start it with --etcd, or choose another --dir"
    )]
    NeedsEtcd { dir: PathBuf, name: String },
    #[error(
        "this node belongs to the cluster {name:?} (id {id:032x}), and etcd has no cluster \
         {asked:?}: it was wiped, or is another etcd; correct --etcd and --cluster-name, or \
         restore etcd from its snapshot"
    )]
    Wiped { name: String, id: u128, asked: String },
    #[error(
        "this node belongs to another cluster, {name:?} with the id {id:032x}, and {asked:?} in \
         this etcd has the id {found:032x}; correct --etcd and --cluster-name, or {AS_NEW}"
    )]
    OtherCluster { name: String, id: u128, asked: String, found: u128 },
    #[error(
        "etcd has version {found} of the table, and this node has seen version {seen}: etcd was \
         set back; restore a later snapshot of it"
    )]
    SetBack { found: u64, seen: u64 },
    #[error("this node was drained or forgotten, and is no longer in the cluster; {AS_NEW}")]
    Removed,
    #[error(
        "node {0} is running at {1} on the same data, so one of the two folders is a copy; {AS_NEW}"
    )]
    Copied(NodeId, SocketAddr),
    #[error(
        "{dir:?} is an older copy of the folder of node {node}: its count is {found}, and that \
         node's has reached {reached}; use the original, or {AS_NEW}"
    )]
    OlderCopy { dir: PathBuf, node: NodeId, found: u64, reached: u64 },
    #[error(
        "{0:?} has lost its data, but not the file `{file}` that names its node; put the data \
         back, or {AS_NEW}",
        file = label::FILE
    )]
    Emptied(PathBuf),
    #[error("node {0} is running with the same address, {1}; choose another --advertise or --port")]
    DuplicateAddress(NodeId, SocketAddr),
    #[error(
        "{dir:?} holds a single node's data, which cannot be merged into the existing cluster \
         {name:?}; choose a new --cluster-name to found a cluster on that data, or {AS_NEW}"
    )]
    HasData { dir: PathBuf, name: String },
    #[error(
        "the cluster has the most nodes it can, {MAX_NODES}; drop dead ones with \
         `heatsink cluster forget`"
    )]
    Full,
}
