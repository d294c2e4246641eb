//! The `heatsink` program.

#[global_allocator]
static ALLOCATOR: heatsink::allocator::Allocator = heatsink::allocator::Allocator;

fn main() -> std::process::ExitCode {
    // The usual soft limit of 1,024 is far below `maxclients`. If it cannot be raised, the server
    // still works, with fewer connections.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    heatsink::cli::run()
}
