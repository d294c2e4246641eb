//! Durable storage, through its public interface and the files it leaves.

#![allow(clippy::unwrap_used, reason = "a panic is how a test and its helpers fail")]

mod check;
mod cold;
mod collections;
mod commit;
mod damage;
mod disk;
mod folder;
mod full;
mod replication;
mod rows;
mod simulation;
mod support;
mod threads;
mod tree;
