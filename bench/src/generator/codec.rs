//! Steps to bytes and bytes to replies, in RESP and in the native protocol.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};

use anyhow::{Result, bail};
use heatsink_wire::{
    Answer, Framing, Hello, Message, Part, ReplyReader, RequestBuilder, RoutingTable,
    reply_frame_len,
};
use serde::Serialize;

use crate::control;
use crate::resp::{self, Reply};
use crate::workload::{Action, Dataset, Step, Verb, Workload};

/// The language of a load's connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// The Redis protocol, which every server speaks
    Resp,
    /// Heatsink's rkyv frames, sent to the core that owns each key
    Native,
}

/// Opens a native connection to `core`, and learns which core owns which keys.
pub fn dial_native(address: SocketAddr, core: usize) -> Result<(TcpStream, RoutingTable)> {
    let mut stream = control::dial(address)?;
    stream.write_all(&Hello::new(Some(core as u16)).encode())?;
    let mut inbox = Vec::new();
    let measure = |input: &[u8]| Ok(Answer::decode(input)?.map(|(_, length)| length));
    control::read_message(&mut stream, &mut inbox, measure)?;
    match Answer::decode(&inbox)?.expect("a whole answer was read").0 {
        Answer::Welcome(welcome) => Ok((stream, welcome.routing)),
        Answer::Refusal(why) => bail!("the server refused the connection: {}", why.escape_debug()),
    }
}

/// One action's request, built beforehand but for the key's number and the value.
struct Template {
    /// The arguments after the value.
    options: Vec<String>,
    /// In RESP, what precedes the key's number, what follows it, and what follows the value.
    head: Vec<u8>,
    middle: Vec<u8>,
    tail: Vec<u8>,
}

impl Template {
    fn new(action: &Action, dataset: &Dataset) -> Self {
        let verb = action.verb;
        let mut options = match verb {
            Verb::Add => vec!["NX".to_string()],
            Verb::Replace => vec!["XX".to_string()],
            _ => Vec::new(),
        };
        options.extend(action.ttl_secs.iter().flat_map(|ttl| ["EX".to_string(), ttl.to_string()]));
        let (mut head, mut middle, mut tail) = (Vec::new(), b"\r\n".to_vec(), b"\r\n".to_vec());
        let (before_key, after_key) = match verb {
            Verb::Call(call) => call.shape(),
            _ => (&[verb.command()][..], usize::from(verb.stores()) + options.len()),
        };
        resp::write_header(b'*', before_key.len() + 1 + after_key, &mut head);
        before_key.iter().for_each(|word| resp::write_bulk(word.as_bytes(), &mut head));
        resp::write_header(b'$', dataset.key_bytes(), &mut head);
        head.extend_from_slice(dataset.prefix(verb));
        resp::write_header(b'$', dataset.value(0).len(), &mut middle);
        options.iter().for_each(|option| resp::write_bulk(option.as_bytes(), &mut tail));
        Self { options, head, middle, tail }
    }
}

/// Writes the requests of one workload.
pub struct Encoder<'a> {
    protocol: Protocol,
    dataset: &'a Dataset,
    templates: Vec<Template>,
    frame: RequestBuilder,
    key: Vec<u8>,
    /// The number of the next new element.
    fresh: u32,
}

impl<'a> Encoder<'a> {
    pub fn new(protocol: Protocol, workload: &Workload, dataset: &'a Dataset) -> Self {
        let templates = workload.mix.iter().map(|action| Template::new(action, dataset)).collect();
        Self {
            protocol,
            dataset,
            templates,
            frame: RequestBuilder::new(),
            key: Vec::new(),
            fresh: workload.keys,
        }
    }

    /// Appends `steps`, numbered from `first_id`.
    #[inline]
    pub fn encode(&mut self, steps: &[Step], first_id: u32, out: &mut Vec<u8>) {
        match self.protocol {
            Protocol::Resp => self.encode_resp(steps, out),
            Protocol::Native => self.encode_native(steps, first_id, out),
        }
    }

    fn encode_resp(&mut self, steps: &[Step], out: &mut Vec<u8>) {
        for step in steps {
            let template = &self.templates[usize::from(step.action)];
            out.extend_from_slice(&template.head);
            if let Verb::Call(call) = step.verb {
                out.extend_from_slice(&Dataset::digits(step.key / self.dataset.elements()));
                out.extend_from_slice(b"\r\n");
                call.write_arguments(step.key, self.fresh, self.dataset, out);
                self.fresh = self.fresh.wrapping_add(1);
                continue;
            }
            out.extend_from_slice(&Dataset::digits(step.key));
            if step.verb.stores() {
                out.extend_from_slice(&template.middle);
                out.extend_from_slice(self.dataset.value(step.key));
                out.extend_from_slice(&template.tail);
            } else {
                out.extend_from_slice(b"\r\n");
            }
        }
    }

    fn encode_native(&mut self, steps: &[Step], first_id: u32, out: &mut Vec<u8>) {
        for (number, step) in steps.iter().enumerate() {
            self.key.clear();
            self.dataset.write_key(step.verb, step.key, &mut self.key);
            self.frame.begin(first_id.wrapping_add(number as u32));
            self.frame.arg(step.verb.command().as_bytes());
            self.frame.arg(&self.key);
            if step.verb.stores() {
                self.frame.arg(self.dataset.value(step.key));
                let options = &self.templates[usize::from(step.action)].options;
                options.iter().for_each(|option| self.frame.arg(option.as_bytes()));
            }
        }
        self.frame.finish(out);
    }
}

/// Hands each whole reply in `input` to `on_reply`, with its request's number where the protocol
/// carries one. Returns how many bytes they took.
#[inline]
pub fn decode(
    protocol: Protocol,
    input: &[u8],
    mut on_reply: impl FnMut(Option<u32>, Reply<'_>) -> Result<()>,
) -> Result<usize> {
    let mut rest = input;
    match protocol {
        Protocol::Resp => {
            while let Some((reply, length)) = resp::parse(rest)? {
                on_reply(None, reply)?;
                rest = &rest[length..];
            }
        }
        Protocol::Native => {
            while let Framing::Complete(length) = reply_frame_len(rest)? {
                let mut frame = ReplyReader::parse(rest)?;
                while let Some(message) = frame.message() {
                    match message {
                        Message::Reply { id, .. } => on_reply(Some(id), scalar(frame.part())?)?,
                        Message::Push => {}
                        Message::Fatal(text) => bail!("the server sent {}", Reply::Error(text)),
                    }
                }
                rest = &rest[length..];
            }
        }
    }
    Ok(input.len() - rest.len())
}

#[inline]
fn scalar(part: Option<Part<'_>>) -> Result<Reply<'_>> {
    Ok(match part {
        Some(Part::Nil) => Reply::Nil,
        Some(Part::Int(number)) => Reply::Integer(number),
        Some(Part::Bytes(value)) => Reply::Bulk(value),
        Some(Part::Status(text)) => Reply::Status(text),
        Some(Part::Error(text)) => Reply::Error(text),
        other => bail!("the server sent {other:?}, which answers no request of this load"),
    })
}
