//! What scripts can call: Lua's libraries, less all that leaves the sandbox, and Redis's own.

mod arguments;
mod base;
mod bit;
mod json;
mod matcher;
mod message_pack;
mod packing;
mod patterns;
mod server;

use super::lua::{Builtin, Fallible, Native, Raise, Stack};
use crate::protocol::Protocol;
pub use arguments::to_text;
pub use server::push_error;

/// How deep tables may nest on their way to or from JSON, MessagePack or a reply.
pub const MAX_DEPTH: usize = 1000;

/// What a script can reach outside Lua.
pub trait World {
    /// Is called every few microseconds, and returns whether the script may go on.
    fn tick(&mut self) -> bool;

    /// Runs the command that is the stack's arguments, and pushes its reply. Returns whether that
    /// is an error.
    fn call(&mut self, stack: &mut Stack<'_>, protocol: Protocol) -> Fallible<bool>;

    /// Whether the script's user may run the command that is the stack's arguments.
    fn permits(&mut self, _: &Stack<'_>) -> Result<bool, &'static str> {
        Ok(false)
    }
}

/// What natives are given. It lasts for one run, so no script inherits another's options.
pub struct Env<'a> {
    pub world: &'a mut dyn World,
    /// What `redis.setresp` has chosen.
    pub protocol: Protocol,
    json: json::Options,
}

impl<'a> Env<'a> {
    #[inline]
    pub fn new(world: &'a mut dyn World) -> Self {
        Self { world, protocol: Protocol::Resp2, json: json::Options::DEFAULT }
    }

    /// For a native that may work for long. Nobody sees its error.
    fn tick(&mut self) -> Fallible {
        if self.world.tick() { Ok(()) } else { Err(ended()) }
    }
}

/// What unwinds a script that may not go on.
pub fn ended() -> Raise {
    Raise::message("the script was ended")
}

type Natives = &'static [(&'static str, Native)];

const LIBRARIES: &[(&str, Natives)] = &[
    ("base", base::NATIVES),
    ("bit", bit::NATIVES),
    ("cjson", json::NATIVES),
    ("cmsgpack", message_pack::NATIVES),
    ("patterns", patterns::NATIVES),
    ("server", server::NATIVES),
    ("struct", packing::NATIVES),
];

/// Makes the sandbox in a new state, and pushes the table that `prelude.lua` returns.
pub fn open(stack: &mut Stack<'_>, env: &mut Env<'_>) {
    for open in [Builtin::OpenBase, Builtin::OpenMath, Builtin::OpenString, Builtin::OpenTable] {
        stack.push_builtin(open);
        assert!(stack.call(env, 0, None), "Lua's libraries open");
        stack.pop();
    }
    assert!(stack.compile(include_bytes!("prelude.lua"), b"=prelude"), "the prelude compiles");
    stack.push_table(0, LIBRARIES.len());
    let all = stack.top();
    for (library, natives) in LIBRARIES {
        stack.push_table(0, natives.len());
        for &(name, native) in *natives {
            stack.push_native(native);
            stack.set_field(all + 1, name);
        }
        stack.set_field(all, library);
    }
    stack.push_builtin(Builtin::Guard);
    stack.push_builtin(Builtin::BoundInsert);
    stack.push_null();
    stack.push_text(crate::commands::REDIS_VERSION);
    assert!(stack.call(env, 5, None), "the prelude runs: {:?}", stack.last());
}
