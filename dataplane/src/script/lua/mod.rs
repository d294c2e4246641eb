//! Lua 5.1 behind a safe interface.
//!
//! Lua raises an error by `longjmp`, which must never skip a Rust destructor. So Rust code uses
//! only operations that run no metamethod, and no allocation is refused while it runs. It returns
//! its errors as a [`Raise`], and they are raised once its frames are gone.

#![allow(unsafe_code)]

mod stack;

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::ptr::{self, NonNull};

use mlua_sys::{self as ffi, lua_State};

use super::library::Env;
pub use stack::{Index, Stack, Value};

/// How many instructions run between two calls of [`World::tick`](super::library::World::tick).
const TICK_INSTRUCTIONS: c_int = 1000;
const ALIGN: usize = 8;

/// An error for the script that called a [`Native`].
pub enum Raise {
    /// It gets the caller's position in front.
    Message(String),
    /// What is wrong with the argument at this index.
    Argument(Index, String),
    /// The value on top of the stack.
    Top,
}

impl Raise {
    pub fn message(text: impl Into<String>) -> Self {
        Self::Message(text.into())
    }

    pub fn argument(index: Index, text: impl Into<String>) -> Self {
        Self::Argument(index, text.into())
    }
}

pub type Fallible<T = ()> = Result<T, Raise>;

/// A function that Lua can call. Its results are all that it leaves above its arguments.
pub type Native = fn(&mut Stack<'_>, &mut Env<'_>) -> Fallible;

/// What all threads of a state have in common.
struct Shared {
    used_bytes: Cell<usize>,
    limit_bytes: Cell<usize>,
    /// Whether Lua's own code runs, so that an allocation may fail.
    in_lua: Cell<bool>,
    /// The `Env` of the innermost [`Stack::call`].
    env: Cell<*mut c_void>,
    /// The chunk and line of the last error that [`locate_error`] saw.
    error_line: Cell<Option<(&'static str, i32)>>,
}

/// One Lua state, with no library opened.
pub struct Lua {
    state: NonNull<lua_State>,
    shared: NonNull<Shared>,
}

impl Lua {
    pub fn new(limit_bytes: usize) -> Self {
        let shared = NonNull::from(Box::leak(Box::new(Shared {
            used_bytes: Cell::new(0),
            limit_bytes: Cell::new(limit_bytes),
            in_lua: Cell::new(false),
            env: Cell::new(ptr::null_mut()),
            error_line: Cell::new(None),
        })));
        // SAFETY: `shared` is what `allocate` expects, and is freed only after the state.
        let state = unsafe { ffi::lua_newstate(allocate, shared.as_ptr().cast()) };
        let state = NonNull::new(state).expect("no allocation is refused");
        // SAFETY: the state is new.
        unsafe { set_hook(state.as_ptr(), TICK_INSTRUCTIONS) };
        Self { state, shared }
    }

    /// The main thread's stack. What is left on it is there the next time.
    #[inline]
    pub fn stack(&mut self) -> Stack<'_> {
        // SAFETY: both live as long as `self`, which is borrowed exclusively.
        unsafe { Stack::of_main_thread(self.state.as_ptr(), self.shared.as_ref()) }
    }
}

impl Drop for Lua {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the state, and it was the last user of `shared`.
        unsafe {
            ffi::lua_close(self.state.as_ptr());
            drop(Box::from_raw(self.shared.as_ptr()));
        }
    }
}

unsafe extern "C" fn allocate(
    shared: *mut c_void,
    block: *mut c_void,
    old_size: usize,
    new_size: usize,
) -> *mut c_void {
    // SAFETY: `Lua::new` gave this pointer.
    let shared = unsafe { &*shared.cast::<Shared>() };
    let used = (shared.used_bytes.get() - old_size).saturating_add(new_size);
    if new_size > old_size && used > shared.limit_bytes.get() && shared.in_lua.get() {
        return ptr::null_mut();
    }
    shared.used_bytes.set(used);
    let layout = |size| Layout::from_size_align(size, ALIGN).expect("it is within a limit");
    // SAFETY: Lua passes a block of ours with its size, or null with 0.
    let block = unsafe {
        match (block.is_null(), new_size) {
            (true, 0) => return ptr::null_mut(),
            (false, 0) => {
                alloc::dealloc(block.cast(), layout(old_size));
                return ptr::null_mut();
            }
            (true, _) => alloc::alloc(layout(new_size)),
            (false, _) => alloc::realloc(block.cast(), layout(old_size), new_size),
        }
    };
    if block.is_null() {
        alloc::handle_alloc_error(layout(new_size));
    }
    block.cast()
}

/// # Safety
///
/// `state` must be a thread of a [`Lua`] that outlives `'a`.
#[inline]
unsafe fn shared_of<'a>(state: *mut lua_State) -> &'a Shared {
    let mut shared = ptr::null_mut();
    // SAFETY: the allocator's argument is the `Shared`.
    unsafe {
        ffi::lua_getallocf(state, &raw mut shared);
        &*shared.cast()
    }
}

/// # Safety
///
/// `state` must be a thread of a [`Lua`].
unsafe fn set_hook(state: *mut lua_State, instructions: c_int) {
    // SAFETY: it only stores its arguments.
    unsafe { ffi::lua_sethook(state, Some(hook), ffi::LUA_MASKCOUNT, instructions) };
}

unsafe extern "C-unwind" fn hook(state: *mut lua_State, _: *mut ffi::lua_Debug) {
    // SAFETY: Lua code runs only inside `Stack::call`, which has lent its `Env`. No frame here
    // has a destructor when the error is raised, and Lua leaves a hook room for the value.
    unsafe {
        let goes_on = (*shared_of(state).env.get().cast::<Env<'_>>()).world.tick();
        // Failing at every instruction gets past any `pcall`.
        set_hook(state, if goes_on { TICK_INSTRUCTIONS } else { 1 });
        if !goes_on {
            ffi::lua_pushnil(state);
            ffi::lua_error(state);
        }
    }
}

/// How a [`Native`] ended, in a form that has no destructor.
#[derive(Clone, Copy)]
enum Ending {
    Results(c_int),
    Message,
    Argument(Index),
    Top,
}

fn run_native(native: Native, stack: &mut Stack<'_>, env: &mut Env<'_>) -> Ending {
    let (ending, text) = match native(stack, env).and_then(|()| stack.check_memory(0)) {
        Ok(()) => return Ending::Results(stack.top() - stack.args()),
        Err(Raise::Top) => return Ending::Top,
        Err(Raise::Message(text)) => (Ending::Message, text),
        Err(Raise::Argument(index, text)) => (Ending::Argument(index), text),
    };
    stack.truncate(stack.args());
    stack.push_text(text);
    ending
}

/// Calls the [`Native`] that is its upvalue.
unsafe extern "C-unwind" fn trampoline(state: *mut lua_State) -> c_int {
    // SAFETY: `Stack::push_native` made this closure, and scripts cannot change upvalues. Lua code
    // runs only inside `Stack::call`, which has lent its `Env`. When an error is raised, no value
    // with a destructor is left, and the stack has the room that every C function gets.
    unsafe {
        let native = ffi::lua_touserdata(state, ffi::lua_upvalueindex(1));
        let native = std::mem::transmute::<*mut c_void, Native>(native);
        let shared = shared_of(state);
        shared.in_lua.set(false);
        let mut stack = Stack::of_function(state, shared);
        let ending = run_native(native, &mut stack, &mut *shared.env.get().cast());
        shared.in_lua.set(true);
        match ending {
            Ending::Results(count) => count,
            Ending::Top => ffi::lua_error(state),
            Ending::Argument(at) => ffi::luaL_argerror(state, at, ffi::lua_tostring(state, -1)),
            Ending::Message => {
                ffi::luaL_where(state, 1);
                ffi::lua_insert(state, -2);
                ffi::lua_concat(state, 2);
                ffi::lua_error(state)
            }
        }
    }
}

/// `guard(f, check)` gives a function that acts as the C function `f`, except that a first
/// argument with a metatable is replaced by what `check` returns for it.
unsafe extern "C-unwind" fn guard(state: *mut lua_State) -> c_int {
    unsafe extern "C-unwind" fn guarded(state: *mut lua_State) -> c_int {
        // SAFETY: `guard` set the upvalues. The first is `f`'s own, so `f` can run in this frame.
        unsafe {
            if ffi::lua_getmetatable(state, 1) != 0 {
                ffi::lua_pop(state, 1);
                ffi::lua_pushvalue(state, ffi::lua_upvalueindex(3));
                ffi::lua_pushvalue(state, 1);
                ffi::lua_call(state, 1, 1);
                ffi::lua_replace(state, 1);
            }
            ffi::lua_tocfunction(state, ffi::lua_upvalueindex(2)).map_or(0, |inner| inner(state))
        }
    }
    // SAFETY: only the prelude calls it, with functions of Lua's libraries, which have at most
    // one upvalue. This frame has no destructor.
    unsafe {
        if ffi::lua_getupvalue(state, 1, 1).is_null() {
            ffi::lua_pushnil(state);
        }
        ffi::lua_insert(state, 1);
        ffi::lua_pushcclosure(state, guarded, 3);
    }
    1
}

/// `bound_insert(table.insert)` gives a function that refuses to shift more places than could be
/// in use. Lua would walk up to 2^32 empty ones, and call no hook meanwhile.
unsafe extern "C-unwind" fn bound_insert(state: *mut lua_State) -> c_int {
    unsafe extern "C-unwind" fn insert(state: *mut lua_State) -> c_int {
        const VALUE_BYTES: usize = 16;
        // SAFETY: the upvalue is a C function that has none of its own, so it can run in this
        // frame, which has no destructor.
        unsafe {
            if ffi::lua_gettop(state) == 3 && ffi::lua_type(state, 1) == ffi::LUA_TTABLE {
                // Lua drops the upper bits too.
                let position = ffi::lua_tointeger_(state, 2) as c_int;
                let shifted = ffi::lua_objlen(state, 1).saturating_add_signed(-(position as isize));
                if shifted > shared_of(state).used_bytes.get() / VALUE_BYTES {
                    return ffi::luaL_argerror(state, 2, c"position out of bounds".as_ptr());
                }
            }
            ffi::lua_tocfunction(state, ffi::lua_upvalueindex(1)).map_or(0, |inner| inner(state))
        }
    }
    // SAFETY: only the prelude calls it, with one argument. This frame has no destructor.
    unsafe { ffi::lua_pushcclosure(state, insert, 1) };
    1
}

/// Indexes its first argument with its second, as Lua code would.
unsafe extern "C-unwind" fn index(state: *mut lua_State) -> c_int {
    // SAFETY: both values exist after `lua_settop`, and this frame has no destructor.
    unsafe {
        ffi::lua_settop(state, 2);
        ffi::lua_gettable(state, 1);
    }
    1
}

/// A message handler that notes which line of the user's code was running.
unsafe extern "C-unwind" fn locate_error(state: *mut lua_State) -> c_int {
    // SAFETY: all zeros is a valid `lua_Debug`, and `lua_getinfo` sets its source to a C string.
    unsafe {
        let mut frame: ffi::lua_Debug = std::mem::zeroed();
        let mut level = 1;
        while level < 16 && ffi::lua_getstack(state, level, &raw mut frame) != 0 {
            ffi::lua_getinfo(state, c"Sl".as_ptr(), &raw mut frame);
            let source = CStr::from_ptr(frame.source).to_bytes();
            if let Some(chunk) = USER_CHUNKS.into_iter().find(|it| it.as_bytes() == source) {
                shared_of(state).error_line.set(Some((chunk, frame.currentline)));
                break;
            }
            level += 1;
        }
    }
    1
}

/// The name of a script's chunk.
pub const SCRIPT_CHUNK: &str = "@user_script";
/// The name of a library's chunk.
pub const LIBRARY_CHUNK: &str = "@user_function";
const USER_CHUNKS: [&str; 2] = [SCRIPT_CHUNK, LIBRARY_CHUNK];

/// The C functions that Rust code can push.
#[derive(Clone, Copy)]
pub enum Builtin {
    OpenBase,
    OpenMath,
    OpenString,
    OpenTable,
    Guard,
    BoundInsert,
    Index,
    LocateError,
}

impl Builtin {
    fn function(self) -> ffi::lua_CFunction {
        match self {
            Self::OpenBase => ffi::luaopen_base,
            Self::OpenMath => ffi::luaopen_math,
            Self::OpenString => ffi::luaopen_string,
            Self::OpenTable => ffi::luaopen_table,
            Self::Guard => guard,
            Self::BoundInsert => bound_insert,
            Self::Index => index,
            Self::LocateError => locate_error,
        }
    }
}
