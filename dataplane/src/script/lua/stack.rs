//! One frame of a Lua stack. Its methods check every index and type, and none can raise an error.

use std::ffi::{CString, c_int, c_void};
use std::{ptr, slice};

use mlua_sys::{self as ffi, lua_State};

use super::{Builtin, Env, Fallible, Native, Raise, Shared, trampoline};

/// A place in the frame, counted from 1.
pub type Index = c_int;

/// What is at one place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// The place is above the top.
    Absent,
    Nil,
    Bool(bool),
    Number(f64),
    Text(&'a [u8]),
    Table,
    Function,
    Thread,
    /// `cjson.null`, the only userdata there is.
    Null,
}

impl Value<'_> {
    pub fn is_true(self) -> bool {
        !matches!(self, Self::Absent | Self::Nil | Self::Bool(false))
    }

    pub fn type_name(self) -> &'static str {
        match self {
            Self::Absent => "no value",
            Self::Nil => "nil",
            Self::Bool(_) => "boolean",
            Self::Number(_) => "number",
            Self::Text(_) => "string",
            Self::Table => "table",
            Self::Function => "function",
            Self::Thread => "thread",
            Self::Null => "userdata",
        }
    }
}

/// A function's arguments are never popped, so their text lives for all of `'a`.
pub struct Stack<'a> {
    state: *mut lua_State,
    shared: &'a Shared,
    args: Index,
    top: Index,
    /// The top may go this far without asking Lua.
    room: Index,
}

impl<'a> Stack<'a> {
    /// # Safety
    ///
    /// `state` must be the idle main thread that `shared` belongs to, and nothing else may use it.
    #[inline]
    pub(super) unsafe fn of_main_thread(state: *mut lua_State, shared: &'a Shared) -> Self {
        // SAFETY: the state is valid.
        let top = unsafe { ffi::lua_gettop(state) };
        Self { state, shared, args: 0, top, room: top.max(ffi::LUA_MINSTACK) }
    }

    /// # Safety
    ///
    /// `state` must have just entered a C function, which does not return during `'a`.
    #[inline]
    pub(super) unsafe fn of_function(state: *mut lua_State, shared: &'a Shared) -> Self {
        // SAFETY: the state is valid.
        let top = unsafe { ffi::lua_gettop(state) };
        Self { state, shared, args: top, top, room: top + ffi::LUA_MINSTACK }
    }

    /// How many arguments the function has.
    #[inline]
    pub fn args(&self) -> Index {
        self.args
    }

    #[inline]
    pub fn top(&self) -> Index {
        self.top
    }

    /// Makes room for `more` values. A function has room for 20 without it.
    #[inline]
    pub fn reserve(&mut self, more: Index) -> Fallible {
        if more > self.room - self.top {
            // SAFETY: it can raise only when an allocation is refused.
            if unsafe { ffi::lua_checkstack(self.state, more) } == 0 {
                return Err(Raise::message("stack overflow"));
            }
            self.room = self.top + more;
        }
        Ok(())
    }

    pub fn used_bytes(&self) -> usize {
        self.shared.used_bytes.get()
    }

    #[inline]
    pub fn set_limit_bytes(&mut self, limit: usize) {
        self.shared.limit_bytes.set(limit);
    }

    /// Fails if the state's memory, with `more` bytes, is past its limit.
    #[inline]
    pub fn check_memory(&self, more: usize) -> Fallible {
        match self.shared.used_bytes.get().saturating_add(more) > self.shared.limit_bytes.get() {
            true => Err(Raise::message("not enough memory")),
            false => Ok(()),
        }
    }

    pub fn collect_garbage(&mut self) {
        // SAFETY: no value has a finalizer.
        unsafe { ffi::lua_gc(self.state, ffi::LUA_GCCOLLECT, 0) };
    }

    #[inline]
    fn existing(&self, index: Index) -> Index {
        assert!(0 < index && index <= self.top, "no such place on the stack");
        index
    }

    #[inline]
    fn table(&self, index: Index) -> Index {
        // SAFETY: the place exists.
        let kind = unsafe { ffi::lua_type(self.state, self.existing(index)) };
        assert!(kind == ffi::LUA_TTABLE, "the value is no table");
        index
    }

    /// Accounts for a value that is about to be pushed.
    #[inline]
    fn grow(&mut self) -> *mut lua_State {
        assert!(self.top < self.room, "no room was reserved on the stack");
        self.top += 1;
        self.state
    }

    /// Accounts for values that are about to be popped.
    #[inline]
    fn shrink(&mut self, count: Index) -> *mut lua_State {
        assert!(0 <= count && count <= self.top - self.args, "an argument cannot be popped");
        self.top -= count;
        self.state
    }

    /// # Safety
    ///
    /// The value must stay in its place for all of `'v`.
    #[inline]
    unsafe fn read<'v>(&self, index: Index) -> Value<'v> {
        let (state, index) = (self.state, self.existing(index));
        // SAFETY: the place exists, and each value is read as its own type.
        unsafe {
            match ffi::lua_type(state, index) {
                ffi::LUA_TSTRING => {
                    let mut len = 0;
                    let text = ffi::lua_tolstring(state, index, &raw mut len);
                    Value::Text(slice::from_raw_parts(text.cast(), len))
                }
                ffi::LUA_TNUMBER => Value::Number(ffi::lua_tonumber(state, index)),
                ffi::LUA_TNIL => Value::Nil,
                ffi::LUA_TBOOLEAN => Value::Bool(ffi::lua_toboolean(state, index) != 0),
                ffi::LUA_TTABLE => Value::Table,
                ffi::LUA_TFUNCTION => Value::Function,
                ffi::LUA_TTHREAD => Value::Thread,
                _ => Value::Null,
            }
        }
    }

    #[inline]
    pub fn get(&self, index: Index) -> Value<'_> {
        // SAFETY: whatever pops takes `&mut self`.
        unsafe { self.read(index) }
    }

    /// The value on top.
    #[inline]
    pub fn last(&self) -> Value<'_> {
        self.get(self.top)
    }

    #[inline]
    pub fn arg(&self, index: Index) -> Value<'a> {
        // SAFETY: nothing pops or replaces an argument.
        if index > self.args { Value::Absent } else { unsafe { self.read(index) } }
    }

    /// A number, or a string as Lua reads it in arithmetic.
    #[inline]
    pub fn to_number(&self, index: Index) -> Option<f64> {
        let (state, index) = (self.state, self.existing(index));
        // SAFETY: the place exists, and neither call changes it.
        unsafe { (ffi::lua_isnumber(state, index) != 0).then(|| ffi::lua_tonumber(state, index)) }
    }

    /// What `#` gives for a table.
    pub fn length(&self, table: Index) -> usize {
        // SAFETY: it is a table.
        unsafe { ffi::lua_objlen(self.state, self.table(table)) }
    }

    /// Pops values until `top` are left.
    #[inline]
    pub fn truncate(&mut self, top: Index) {
        // SAFETY: the stack only shrinks.
        unsafe { ffi::lua_settop(self.shrink(self.top - top), top) }
    }

    #[inline]
    pub fn pop(&mut self) {
        self.truncate(self.top - 1);
    }

    /// Moves the top value down to `index`, and shifts those above it up.
    pub fn insert(&mut self, index: Index) {
        assert!(index > self.args, "an argument cannot be moved");
        // SAFETY: the place exists.
        unsafe { ffi::lua_insert(self.state, self.existing(index)) }
    }

    #[inline]
    pub fn push_nil(&mut self) {
        // SAFETY: there is room.
        unsafe { ffi::lua_pushnil(self.grow()) }
    }

    pub fn push_null(&mut self) {
        // SAFETY: there is room.
        unsafe { ffi::lua_pushlightuserdata(self.grow(), ptr::null_mut()) }
    }

    #[inline]
    pub fn push_bool(&mut self, value: bool) {
        // SAFETY: there is room.
        unsafe { ffi::lua_pushboolean(self.grow(), value.into()) }
    }

    #[inline]
    pub fn push_number(&mut self, value: f64) {
        // SAFETY: there is room.
        unsafe { ffi::lua_pushnumber(self.grow(), value) }
    }

    #[inline]
    pub fn push_text(&mut self, text: impl AsRef<[u8]>) {
        let text = text.as_ref();
        let start = if text.is_empty() { c"".as_ptr() } else { text.as_ptr().cast() };
        // SAFETY: there is room, and Lua copies the bytes.
        unsafe { ffi::lua_pushlstring_(self.grow(), start, text.len()) }
    }

    /// Pushes a table with room for this many numbered and named values.
    #[inline]
    pub fn push_table(&mut self, items: usize, fields: usize) {
        let hint = |count: usize| count.min(1 << 20) as c_int;
        // SAFETY: there is room, and the sizes are far below Lua's limit.
        unsafe { ffi::lua_createtable(self.grow(), hint(items), hint(fields)) }
    }

    #[inline]
    pub fn push_copy(&mut self, index: Index) {
        let index = self.existing(index);
        // SAFETY: there is room, and the place exists.
        unsafe { ffi::lua_pushvalue(self.grow(), index) }
    }

    pub fn push_native(&mut self, native: Native) {
        // SAFETY: there is room, and the closure takes the place of its upvalue.
        unsafe {
            ffi::lua_pushlightuserdata(self.grow(), native as *mut c_void);
            ffi::lua_pushcclosure(self.state, trampoline, 1);
        }
    }

    pub fn push_builtin(&mut self, builtin: Builtin) {
        // SAFETY: there is room.
        unsafe { ffi::lua_pushcclosure(self.grow(), builtin.function(), 0) }
    }

    /// Pushes `table[item]`.
    #[inline]
    pub fn push_item(&mut self, table: Index, item: i32) -> Value<'_> {
        let table = self.table(table);
        // SAFETY: there is room, and it is a table.
        unsafe { ffi::lua_rawgeti_(self.grow(), table, item) };
        self.last()
    }

    /// Pushes `table[name]`.
    pub fn push_field(&mut self, table: Index, name: &str) -> Value<'_> {
        self.push_text(name);
        // SAFETY: it is a table, and the value takes the place of the key.
        unsafe { ffi::lua_rawget_(self.state, self.table(table)) };
        self.last()
    }

    /// Pops a value into `table[item]`.
    #[inline]
    pub fn set_item(&mut self, table: Index, item: i32) {
        let table = self.table(table);
        // SAFETY: it is a table, and the limit on memory keeps it below Lua's on size.
        unsafe { ffi::lua_rawseti_(self.shrink(1), table, item) }
    }

    /// Pops a value and, from below it, its key, into a table.
    #[inline]
    pub fn set(&mut self, table: Index) -> Fallible {
        let fault = match self.get(self.top - 1) {
            Value::Nil => Some("table index is nil"),
            Value::Number(key) if key.is_nan() => Some("table index is NaN"),
            _ => None,
        };
        if let Some(fault) = fault {
            self.pop();
            self.push_text(fault);
            return Err(Raise::Top);
        }
        let table = self.table(table);
        // SAFETY: as in `set_item`, and the key is valid.
        unsafe { ffi::lua_rawset(self.shrink(2), table) };
        Ok(())
    }

    /// Pops a value into `table[name]`.
    pub fn set_field(&mut self, table: Index, name: &str) {
        self.push_text(name);
        self.insert(self.top - 1);
        assert!(self.set(table).is_ok(), "a string is a valid key");
    }

    /// Pops a table, which becomes the globals of the chunks that are compiled from now on.
    pub fn set_globals(&mut self) {
        self.table(self.top);
        // SAFETY: it is a table.
        unsafe { ffi::lua_replace(self.shrink(1), ffi::LUA_GLOBALSINDEX) }
    }

    /// Calls `visit` with each value of a table on top of the stack, and its key below it.
    /// `visit` may pop neither, and may not change the table.
    pub fn each_pair(
        &mut self,
        table: Index,
        mut visit: impl FnMut(&mut Self) -> Fallible,
    ) -> Fallible {
        self.reserve(2)?;
        let (table, key) = (self.table(table), self.top + 1);
        self.push_nil();
        // SAFETY: it is a table, there is room, and the key on top is the one that came last.
        while unsafe { ffi::lua_next(self.state, table) } != 0 {
            self.top += 1;
            visit(self)?;
            assert!(self.top > key, "the pair was popped");
            self.truncate(key);
        }
        self.top -= 1;
        Ok(())
    }

    /// Compiles source text, never bytecode. Pushes the function, or fails and pushes a message.
    pub fn compile(&mut self, source: &[u8], name: &[u8]) -> bool {
        if source.first() == Some(&ffi::LUA_SIGNATURE[0]) {
            self.push_text("bytecode cannot be loaded");
            return false;
        }
        let name = name.iter().copied().take_while(|&byte| byte != 0).collect::<Vec<_>>();
        let name = CString::new(name).expect("it ends before the first zero");
        let state = self.grow();
        self.shared.in_lua.set(true);
        // SAFETY: there is room, and Lua catches its own errors.
        let status = unsafe {
            ffi::luaL_loadbuffer(state, source.as_ptr().cast(), source.len(), name.as_ptr())
        };
        self.shared.in_lua.set(false);
        status == 0
    }

    /// Calls the function that is below `args` arguments. Replaces them all with its first result,
    /// or fails and replaces them with its error, after `handler` has seen that.
    #[inline]
    pub fn call(&mut self, env: &mut Env<'_>, args: Index, handler: Option<Index>) -> bool {
        let handler = handler.map_or(0, |index| self.existing(index));
        let state = self.shrink(args + 1);
        self.top += 1;
        let outer = self.shared.env.replace(ptr::from_mut(env).cast());
        self.shared.in_lua.set(true);
        // SAFETY: the values exist, Lua catches every error, and `env` is lent for the whole call.
        let status = unsafe { ffi::lua_pcall(state, args, 1, handler) };
        self.shared.in_lua.set(false);
        self.shared.env.set(outer);
        status == 0
    }

    /// The chunk and line that [`Builtin::LocateError`] has noted since the last time.
    pub fn take_error_line(&mut self) -> Option<(&'static str, i32)> {
        self.shared.error_line.take()
    }
}
