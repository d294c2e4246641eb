//! A key-value server that stays fast when all traffic lands on one key.

pub mod background;
pub mod hot;
pub mod settings;
