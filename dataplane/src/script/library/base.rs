//! Stand-ins for those of Lua's functions that load bytecode, overflow, or share state with C.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::Instant;

use super::{Env, Natives};
use crate::script::lua::{Fallible, Raise, Stack, Value};

pub const NATIVES: Natives = &[
    ("clock", clock),
    ("goes_on", goes_on),
    ("loadstring", loadstring),
    ("random", random),
    ("randomseed", randomseed),
    ("rep", repeat),
    ("unpack", unpack),
];

thread_local! {
    /// The state of POSIX's `lrand48`, so that a seed gives the numbers that it gives in Redis.
    static RANDOM: Cell<u64> = Cell::new(fastrand::u64(..));
}

fn clock(stack: &mut Stack<'_>, _: &mut Env<'_>) -> Fallible {
    static FIRST_CALL: LazyLock<Instant> = LazyLock::new(Instant::now);
    stack.push_number(FIRST_CALL.elapsed().as_secs_f64());
    Ok(())
}

fn goes_on(stack: &mut Stack<'_>, env: &mut Env<'_>) -> Fallible {
    stack.push_bool(env.world.tick());
    Ok(())
}

fn loadstring(stack: &mut Stack<'_>, _: &mut Env<'_>) -> Fallible {
    let source = stack.text_arg(1)?;
    let name = stack.text_arg(if stack.is_omitted(2) { 1 } else { 2 })?;
    if !stack.compile(&source, &name) {
        stack.push_nil();
        stack.insert(stack.top() - 1);
    }
    Ok(())
}

fn random(stack: &mut Stack<'_>, _: &mut Env<'_>) -> Fallible {
    const RANGE: u64 = i32::MAX as u64;
    let state = RANDOM.get().wrapping_mul(0x5_deec_e66d).wrapping_add(11) % (1 << 48);
    RANDOM.set(state);
    let fraction = ((state >> 17) % RANGE) as f64 / RANGE as f64;
    let (low, high) = match stack.args() {
        0 => {
            stack.push_number(fraction);
            return Ok(());
        }
        1 => (1, stack.integer_arg(1)?),
        2 => (stack.integer_arg(1)?, stack.integer_arg(2)?),
        _ => return Err(Raise::message("wrong number of arguments")),
    };
    if low > high {
        return Err(Raise::argument(stack.args(), "interval is empty"));
    }
    stack.push_number((fraction * (high - low + 1) as f64).floor() + low as f64);
    Ok(())
}

fn randomseed(stack: &mut Stack<'_>, _: &mut Env<'_>) -> Fallible {
    RANDOM.set(u64::from(stack.integer_arg(1)? as u32) << 16 | 0x330e);
    Ok(())
}

fn repeat(stack: &mut Stack<'_>, env: &mut Env<'_>) -> Fallible {
    let (text, times) = (stack.text_arg(1)?, stack.integer_arg(2)?.max(0) as usize);
    stack.check_memory(text.len().saturating_mul(times))?;
    env.tick()?;
    stack.push_text(text.repeat(if text.is_empty() { 0 } else { times }));
    Ok(())
}

fn unpack(stack: &mut Stack<'_>, _: &mut Env<'_>) -> Fallible {
    if stack.arg(1) != Value::Table {
        return Err(stack.wrong_type(1, "table"));
    }
    let first = stack.integer_arg_or(2, 1)?;
    let last = stack.integer_arg_or(3, stack.length(1) as i64)?;
    let count = (last - first + 1).clamp(0, i32::MAX.into()) as i32;
    stack.reserve(count).map_err(|_| Raise::message("too many results to unpack"))?;
    (first..=last).for_each(|item| _ = stack.push_item(1, item as i32));
    Ok(())
}
