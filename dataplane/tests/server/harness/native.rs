//! A blocking client of the native protocol that, unlike the library, sends any command.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use heatsink_wire::{
    Answer, Framing, Hello, Message, Part, ReplyReader, RequestBuilder, reply_frame_len,
};

use super::{Client, Value};

/// One native connection. It gives replies in RESP3's terms.
pub struct NativeClient {
    stream: TcpStream,
    received: Vec<u8>,
    decoded: VecDeque<(Option<u32>, Value)>,
}

impl NativeClient {
    /// Connects and shakes hands.
    pub fn connect(address: SocketAddr) -> Self {
        let stream = Client::connect(address).stream().try_clone().unwrap();
        let mut client = Self { stream, received: Vec::new(), decoded: VecDeque::new() };
        client.stream.write_all(&Hello::new(None).encode()).unwrap();
        loop {
            if let Some((answer, len)) = Answer::decode(&client.received).unwrap() {
                assert!(matches!(answer, Answer::Welcome(_)), "{answer:?}");
                client.received.drain(..len);
                return client;
            }
            client.receive();
        }
    }

    fn receive(&mut self) {
        let mut buffer = [0; 16 << 10];
        let len = self.stream.read(&mut buffer).expect("a reply");
        assert_ne!(len, 0, "the server closed the connection");
        self.received.extend_from_slice(&buffer[..len]);
    }

    /// Sends a line such as `SET key value`, and reads its reply.
    pub fn run(&mut self, line: &str) -> Value {
        self.pipeline(&[line.split(' ').collect()]).remove(0)
    }

    /// Sends all commands in one frame, and gives their replies in the same order.
    pub fn pipeline<W: AsRef<[u8]>>(&mut self, commands: &[Vec<W>]) -> Vec<Value> {
        self.send(0, commands);
        let mut replies = vec![None; commands.len()];
        for _ in commands {
            let (id, reply) = self.read();
            let id = id.unwrap_or_else(|| panic!("unasked: {reply:?}"));
            assert_eq!(replies[id as usize].replace(reply), None, "a second reply");
        }
        replies.into_iter().flatten().collect()
    }

    /// The socket.
    pub fn stream(&self) -> &TcpStream {
        &self.stream
    }

    /// Sends all commands in one frame, with ids from `first_id` on.
    pub fn send<W: AsRef<[u8]>>(&mut self, first_id: u32, commands: &[Vec<W>]) {
        let (mut builder, mut frame) = (RequestBuilder::new(), Vec::new());
        (first_id..).zip(commands).for_each(|(id, command)| builder.call(id, command));
        builder.finish(&mut frame);
        self.stream.write_all(&frame).expect("send");
    }

    /// Reads the next reply with its id, or the next push.
    pub fn read(&mut self) -> (Option<u32>, Value) {
        loop {
            if let Some(message) = self.decoded.pop_front() {
                return message;
            }
            let Framing::Complete(len) = reply_frame_len(&self.received).unwrap() else {
                self.receive();
                continue;
            };
            let frame: Vec<_> = self.received.drain(..len).collect();
            let mut reader = ReplyReader::parse(&frame).unwrap();
            while let Some(message) = reader.message() {
                self.decoded.push_back(match message {
                    Message::Reply { id, .. } => (Some(id), read(&mut reader)),
                    Message::Push => (None, Value::Push(read(&mut reader).items().to_vec())),
                    Message::Fatal(text) => panic!("a protocol error: {}", text.escape_ascii()),
                });
            }
        }
    }
}

fn read(reader: &mut ReplyReader<'_>) -> Value {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    match reader.part().expect("a value") {
        Part::Nil => Value::Null,
        Part::Int(number) => Value::Integer(number),
        Part::Bytes(bytes) => Value::bulk(bytes),
        Part::Status(bytes) => Value::Simple(text(bytes)),
        Part::Error(bytes) => Value::Error(text(bytes)),
        Part::Double(number) => Value::Double(number.to_string()),
        Part::Bool(truth) => Value::Boolean(truth),
        Part::Array(len) => Value::Array((0..len).map(|_| read(reader)).collect()),
        Part::Set(len) => Value::Set((0..len).map(|_| read(reader)).collect()),
        Part::Map(len) => Value::Map((0..len).map(|_| (read(reader), read(reader))).collect()),
    }
}
