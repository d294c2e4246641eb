//! A core's Lua state, with the scripts and functions that it has compiled.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use hashbrown::HashMap;

use super::convert::error_text;
use super::execution::Scratch;
use super::libraries::{Function, checked_name};
use super::library::{self, Env, World, to_text};
use super::lua::{Builtin, Fallible, Index, LIBRARY_CHUNK, Lua, SCRIPT_CHUNK, Stack, Value};
use super::{Flags, Library, Scripts, Sha, Target, Traits, flags, parse_sha, sha1_hex};
use crate::commands::{CommandError, Outcome};
use crate::protocol::Protocol;

// What stays at the bottom of the stack, above the table that the prelude returns.
pub const HANDLER: Index = 2;
pub const GLOBALS: Index = 3;
pub const KEYS_NAME: Index = 4;
pub const ARGV_NAME: Index = 5;
const LOAD_LIBRARY: Index = 6;
/// The table of compiled functions.
pub const SLOTS: Index = 7;

thread_local! {
    /// There is a second only once a script has run during the turns that another gives the core.
    static IDLE: RefCell<Vec<Machine>> = const { RefCell::new(Vec::new()) };
}

pub struct Compiled {
    pub slot: i32,
    pub traits: Arc<Traits>,
}

pub struct Machine(Box<Parts>);

pub struct Parts {
    pub lua: Lua,
    pub programs: Programs,
    pub scratch: Scratch,
}

#[derive(Default)]
pub struct Programs {
    scripts: HashMap<Sha, Compiled>,
    /// By name in lower case.
    functions: HashMap<Vec<u8>, Compiled>,
    free_slots: Vec<i32>,
    slots: i32,
    drops_seen: u64,
    lower_case: Vec<u8>,
}

/// The world of code that cannot call commands.
struct Loading {
    deadline: Option<Instant>,
}

impl World for Loading {
    fn tick(&mut self) -> bool {
        self.deadline.is_none_or(|deadline| Instant::now() < deadline)
    }

    fn call(&mut self, _: &mut Stack<'_>, _: Protocol) -> Fallible<bool> {
        Err(library::ended())
    }
}

impl Machine {
    fn new() -> Self {
        let mut lua = Lua::new(usize::MAX);
        let stack = &mut lua.stack();
        library::open(stack, &mut Env::new(&mut Loading { deadline: None }));
        stack.push_field(1, "environment");
        stack.set_globals();
        stack.push_builtin(Builtin::LocateError);
        stack.push_field(1, "globals");
        stack.push_text("KEYS");
        stack.push_text("ARGV");
        stack.push_field(1, "load_library");
        stack.push_table(0, 0);
        assert_eq!(stack.top(), SLOTS);
        Self(Box::new(Parts { lua, programs: Programs::default(), scratch: Scratch::new() }))
    }

    /// Runs `work` on this thread's machine.
    #[inline]
    pub fn with<T>(memory_bytes: usize, work: impl FnOnce(&mut Parts) -> T) -> T {
        let mut machine = IDLE.with_borrow_mut(Vec::pop).unwrap_or_else(Self::new);
        machine.0.lua.stack().set_limit_bytes(memory_bytes);
        let result = work(&mut machine.0);
        let mut stack = machine.0.lua.stack();
        stack.truncate(SLOTS);
        // What one script leaves behind must not starve the next.
        if stack.used_bytes() > memory_bytes / 4 {
            stack.collect_garbage();
            if stack.used_bytes() > memory_bytes / 5 {
                return result;
            }
        }
        IDLE.with_borrow_mut(|idle| idle.push(machine));
        result
    }
}

fn last_text(stack: &Stack<'_>) -> String {
    String::from_utf8_lossy(&to_text(stack.last()).unwrap_or_default()).into_owned()
}

/// Pushes a script's function.
fn compile_script(stack: &mut Stack<'_>, body: &[u8]) -> Outcome<Flags> {
    let flags = Flags::of_script(body)?;
    if !stack.compile(flags::code(body), SCRIPT_CHUNK.as_bytes()) {
        let text = format!("Error compiling script (new function): {}", last_text(stack));
        return Err(CommandError::other(text));
    }
    Ok(flags)
}

/// Whether a script compiles. It needs no machine, as the core's may be busy.
pub fn check_script(body: &[u8], memory_bytes: usize) -> Outcome<Flags> {
    compile_script(&mut Lua::new(memory_bytes).stack(), body)
}

/// Runs a library's code, and pushes the list of what it registers.
fn run_library(stack: &mut Stack<'_>, code: &[u8], deadline: Option<Instant>) -> Outcome<Index> {
    stack.push_copy(LOAD_LIBRARY);
    if !stack.compile(flags::code(code), LIBRARY_CHUNK.as_bytes()) {
        return Err(CommandError::other(format!("Error compiling function: {}", last_text(stack))));
    }
    let mut world = Loading { deadline };
    if stack.call(&mut Env::new(&mut world), 1, None) {
        return Ok(stack.top());
    }
    let cause = if world.tick() { error_text(stack) } else { "ERR FUNCTION LOAD timeout".into() };
    Err(CommandError::other(format!("Error registering functions: {cause}")))
}

/// Finds out what functions a library has, by running its code.
pub fn load_library(
    code: &[u8],
    memory_bytes: usize,
    time: Option<Duration>,
) -> Outcome<Arc<Library>> {
    let name = Library::name_in(code)?;
    let functions = Machine::with(memory_bytes, |machine| {
        let stack = &mut machine.lua.stack();
        let list = run_library(stack, code, time.map(|time| Instant::now() + time))?;
        let (mut functions, mut keys, mut bytes) = (Vec::new(), HashSet::new(), 0);
        while stack.push_item(list, functions.len() as i32 + 1) == Value::Table {
            let mut field = |name| to_text(stack.push_field(list + 1, name)).map(Vec::from);
            let name = checked_name("Function", &field("function_name").unwrap_or_default())?;
            let flags = Flags::parse(&field("flags").unwrap_or_default()).unwrap_or_default();
            let (description, traits) =
                (field("description"), Traits { flags, ..Traits::default() });
            bytes += description.as_ref().map_or(0, Vec::len);
            let function = Function { name, description, traits: Arc::new(traits) };
            if !keys.insert(function.key()) {
                return Err(CommandError::other("Function already exists in the library"));
            } else if bytes > memory_bytes {
                return Err(CommandError::other("the descriptions are past script-maxmemory"));
            }
            functions.push(function);
            stack.truncate(list);
        }
        Ok(functions)
    })?;
    if functions.is_empty() {
        return Err(CommandError::other("No functions registered"));
    }
    Ok(Arc::new(Library { name, code: code.into(), functions }))
}

pub fn no_script() -> CommandError {
    CommandError::Coded("NOSCRIPT", "No matching script.".into())
}

impl Programs {
    /// What to run for `target`, compiled now if it has not been.
    #[inline]
    pub fn find(
        &mut self,
        stack: &mut Stack<'_>,
        node: &Scripts,
        target: Target<'_>,
    ) -> Outcome<&Compiled> {
        let drops = node.drops.load(Acquire);
        if std::mem::replace(&mut self.drops_seen, drops) != drops {
            self.sweep(stack);
        }
        let (sha, body) = match target {
            Target::Digest(text) => (parse_sha(text).ok_or_else(no_script)?, None),
            Target::Source(body) => (sha1_hex(body), Some(body)),
            Target::Function(name) => {
                self.lower_case.clear();
                self.lower_case.extend(name.iter().take(2048).map(u8::to_ascii_lowercase));
                if !self.functions.contains_key(&self.lower_case) {
                    self.add_library(stack, node, name)?;
                }
                return Ok(&self.functions[&self.lower_case]);
            }
        };
        let Self { scripts, free_slots, slots, .. } = self;
        let vacant = match scripts.entry(sha) {
            hashbrown::hash_map::Entry::Occupied(found) => {
                let compiled = found.into_mut();
                if !compiled.traits.used.load(Relaxed) {
                    compiled.traits.used.store(true, Relaxed);
                }
                return Ok(compiled);
            }
            hashbrown::hash_map::Entry::Vacant(vacant) => vacant,
        };
        let cached = node.cache().get(&sha).cloned();
        let body = body.or(cached.as_ref().map(|script| &*script.body)).ok_or_else(no_script)?;
        let flags = compile_script(stack, body)?;
        let traits = match &cached {
            Some(script) => script.traits.clone(),
            None => node.keep(sha, body, flags, false)?.traits.clone(),
        };
        Ok(vacant.insert(Compiled { slot: store(stack, free_slots, slots), traits }))
    }

    #[cold]
    fn add_library(&mut self, stack: &mut Stack<'_>, node: &Scripts, name: &[u8]) -> Outcome {
        let library = node.libraries().function(name).map(|(library, _)| library.clone());
        let library = library.ok_or(CommandError::other("Function not found"))?;
        // It ended in time when it was loaded, and does the same each time.
        let list = run_library(stack, &library.code, None)?;
        for (item, function) in (1..).zip(&library.functions) {
            if stack.push_item(list, item) != Value::Table {
                return Err(CommandError::other("the library registers other functions each time"));
            }
            stack.push_field(list + 1, "callback");
            let slot = store(stack, &mut self.free_slots, &mut self.slots);
            self.functions
                .insert(function.key(), Compiled { slot, traits: function.traits.clone() });
            stack.pop();
        }
        stack.pop();
        Ok(())
    }

    /// Forgets what the node has dropped.
    #[cold]
    fn sweep(&mut self, stack: &mut Stack<'_>) {
        let mut stays = |compiled: &Compiled| {
            let dropped = compiled.traits.dropped.load(Relaxed);
            if dropped {
                stack.push_nil();
                stack.set_item(SLOTS, compiled.slot);
                self.free_slots.push(compiled.slot);
            }
            !dropped
        };
        self.scripts.retain(|_, compiled| stays(compiled));
        self.functions.retain(|_, compiled| stays(compiled));
    }
}

/// Pops a function into a free slot.
fn store(stack: &mut Stack<'_>, free_slots: &mut Vec<i32>, slots: &mut i32) -> i32 {
    let slot = free_slots.pop().unwrap_or(*slots + 1);
    *slots = slot.max(*slots);
    stack.set_item(SLOTS, slot);
    slot
}
