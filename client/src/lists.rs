//! The typed calls on lists.

use std::time::Duration;

use bytes::Bytes;

use crate::calls::{Call, keyed, list, typed_calls};
use crate::{Arg, Client, Command, Pipeline, Queued, Result, Value};

/// One end of a list.
///
/// ```
/// # use heatsink::settings::{Engine::Memory, Values};
/// # let server = heatsink::Server::start(Values { port: 0, engine: Memory, ..Values::default() })?;
/// # let client = heatsink_client::blocking::Client::connect(server.address())?;
/// use std::time::Duration;
/// use heatsink_client::End::{Left, Right};
///
/// let wait = Duration::from_millis(10);
/// assert_eq!(client.list_push("jobs", Right, ["a", "b", "c", "d", "e"])?, 5);
/// let job = client.list_move_waiting("jobs", Left, "running", Right, wait)?.unwrap();
/// assert_eq!(client.list_remove("running", 1, job)?, 1);
///
/// assert_eq!(client.list_pop("jobs", Right)?.unwrap(), "e");
/// assert_eq!(client.list_move("jobs", Left, "jobs", Right)?.unwrap(), "b");
/// client.list_trim("jobs", 1, -1)?;
/// assert_eq!(client.list_range("jobs", 0, -1)?, ["d", "b"]);
/// assert_eq!(client.list_get("jobs", -1)?.unwrap(), "b");
/// let popped = client.list_pop_waiting(["urgent", "jobs"], Left, wait)?;
/// assert_eq!(popped, Some(("jobs".into(), "d".into())));
/// assert_eq!(client.list_len("jobs")?, 1);
/// assert_eq!(client.list_pop_waiting(["urgent"], Left, wait)?, None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The head, at index 0.
    Left,
    /// The tail.
    Right,
}

impl End {
    fn choose(self, left: &'static str, right: &'static str) -> &'static str {
        if self == Self::Left { left } else { right }
    }

    fn word(self) -> &'static str {
        self.choose("LEFT", "RIGHT")
    }
}

/// The server takes 0 to mean for ever.
pub(crate) fn seconds(wait: Duration) -> f64 {
    wait.max(Duration::from_millis(1)).as_secs_f64()
}

fn key_and_element(reply: Value) -> Result<Option<(Bytes, Bytes)>> {
    let Some(pair) = reply.into_option() else { return Ok(None) };
    let [key, element] = pair.into_array()?;
    Ok(Some((key.into_bytes()?, element.into_bytes()?)))
}

typed_calls! {
    /// Adds one or more elements at one end of a list, in turn, and returns its length.
    fn list_push(key: impl AsRef<[u8]>, end: End, elements: impl IntoIterator<Item = impl Arg>) -> u64 {
        Command::write(end.choose("LPUSH", "RPUSH")).arg(key.as_ref()).args(elements)
            => Value::into_count
    }

    /// Removes and returns the element at one end of a list.
    fn list_pop(key: impl AsRef<[u8]>, end: End) -> Option<Bytes> {
        Command::write(end.choose("LPOP", "RPOP")).arg(key.as_ref()) => Value::into_optional_bytes
    }

    /// Pops from the first of the lists that has an element, waiting up to `wait` for one, and
    /// returns the key and the element.
    ///
    /// The client's timeout must be longer than `wait`. A call that times out or is dropped stops
    /// waiting, and an element that was already on its way to it is put back.
    fn list_pop_waiting(
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
        end: End,
        wait: Duration,
    ) -> Option<(Bytes, Bytes)> {
        keyed(Command::write(end.choose("BLPOP", "BRPOP")), keys).arg(seconds(wait)) => key_and_element
    }

    /// Moves an element from an end of one list to an end of another, and returns it.
    fn list_move(source: impl AsRef<[u8]>, from: End, target: impl AsRef<[u8]>, to: End) -> Option<Bytes> {
        Command::write("LMOVE").args([source.as_ref(), target.as_ref()]).args([from.word(), to.word()])
            => Value::into_optional_bytes
    }

    /// As `list_move`, waiting up to `wait` for an element. The client's timeout must be longer.
    fn list_move_waiting(
        source: impl AsRef<[u8]>,
        from: End,
        target: impl AsRef<[u8]>,
        to: End,
        wait: Duration,
    ) -> Option<Bytes> {
        Command::write("BLMOVE")
            .args([source.as_ref(), target.as_ref()])
            .args([from.word(), to.word()])
            .arg(seconds(wait))
            => Value::into_optional_bytes
    }

    /// The length of a list, which is 0 if there is none.
    fn list_len(key: impl AsRef<[u8]>) -> u64 {
        Command::read("LLEN").arg(key.as_ref()) => Value::into_count
    }

    /// The element at `index`. A negative index counts from the tail.
    fn list_get(key: impl AsRef<[u8]>, index: i64) -> Option<Bytes> {
        Command::read("LINDEX").arg(key.as_ref()).arg(index) => Value::into_optional_bytes
    }

    /// The elements from index `start` to index `stop`, both included.
    fn list_range(key: impl AsRef<[u8]>, start: i64, stop: i64) -> Vec<Bytes> {
        Command::read("LRANGE").arg(key.as_ref()).args([start, stop])
            => |elements| list(elements, Value::into_bytes)
    }

    /// Keeps only the elements from index `start` to index `stop`, both included.
    fn list_trim(key: impl AsRef<[u8]>, start: i64, stop: i64) -> () {
        Command::write("LTRIM").arg(key.as_ref()).args([start, stop]) => Value::into_done
    }

    /// Removes up to `count` occurrences of an element, and says how many. A negative count goes
    /// from the tail, and 0 removes all.
    fn list_remove(key: impl AsRef<[u8]>, count: i64, element: impl Arg) -> u64 {
        Command::write("LREM").arg(key.as_ref()).arg(count).arg(element) => Value::into_count
    }
}
