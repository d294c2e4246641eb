//! Turns a usage line into the tree of arguments from which `valkey-cli` makes its hints.
//!
//! `TOKEN` is typed as it stands and `name` is a value. `[a]` is optional, `(a b)` is a group,
//! `a | b` inside either is a choice, and `a...` may repeat.

use std::iter::Peekable;

use crate::protocol::Reply;

#[derive(Default)]
pub struct Argument {
    name: String,
    kind: &'static str,
    token: Option<String>,
    optional: bool,
    multiple: bool,
    parts: Vec<Argument>,
}

pub fn parse(usage: &str) -> Vec<Argument> {
    let marks = ["[", "]", "(", ")", "..."];
    let spaced =
        marks.iter().fold(usage.to_owned(), |it, mark| it.replace(mark, &format!(" {mark} ")));
    let mut words = spaced.split_whitespace().peekable();
    let arguments = sequence(&mut words);
    assert_eq!(words.next(), None, "the usage `{usage}` is malformed");
    arguments
}

fn is_value(word: &&str) -> bool {
    word.starts_with(|first: char| first.is_ascii_lowercase())
}

fn sequence<'a>(words: &mut Peekable<impl Iterator<Item = &'a str>>) -> Vec<Argument> {
    let mut arguments = Vec::new();
    while let Some(word) = words.next_if(|word| !["]", ")", "|"].contains(word)) {
        let mut argument = match word {
            "[" | "(" => {
                let mut choices = vec![Argument::joining("block", sequence(words))];
                while words.next().expect("a bracket is closed") == "|" {
                    choices.push(Argument::joining("block", sequence(words)));
                }
                Argument { optional: word == "[", ..Argument::joining("oneof", choices) }
            }
            name if is_value(&name) => Argument::value(name),
            token => {
                let alone = Argument { kind: "pure-token", ..Argument::value(token) };
                let argument = words.next_if(is_value).map_or(alone, Argument::value);
                Argument { token: Some(token.to_owned()), ..argument }
            }
        };
        argument.multiple |= words.next_if_eq(&"...").is_some();
        arguments.push(argument);
    }
    arguments
}

impl Argument {
    fn value(name: &str) -> Self {
        Self { name: name.to_lowercase(), kind: "string", ..Self::default() }
    }

    fn joining(kind: &'static str, mut parts: Vec<Self>) -> Self {
        if parts.len() == 1 {
            return parts.remove(0);
        }
        let name = parts.iter().map(|part| part.name.as_str()).collect::<Vec<_>>().join("-");
        Self { name, kind, parts, ..Self::default() }
    }
}

pub fn reply(arguments: &[Argument], out: &mut Reply) {
    out.array(arguments.len());
    for Argument { name, kind, token, optional, multiple, parts } in arguments {
        out.map(3 + usize::from(token.is_some()) + usize::from(!parts.is_empty()));
        ["name", name, "type", kind].iter().for_each(|text| out.bulk(text));
        token.iter().flat_map(|token| ["token", token]).for_each(|text| out.bulk(text));
        out.bulk("flags");
        out.flags(&[("optional", *optional), ("multiple", *multiple)]);
        if !parts.is_empty() {
            out.bulk("arguments");
            reply(parts, out);
        }
    }
}
