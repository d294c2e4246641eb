//! Durable storage, through its public interface and the files it leaves.

mod cold;
mod collections;
mod commit;
mod damage;
mod folder;
mod rows;
mod simulation;
mod support;
mod threads;
mod tree;
