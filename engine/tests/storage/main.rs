//! Durable storage, through its public interface and the files it leaves.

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
