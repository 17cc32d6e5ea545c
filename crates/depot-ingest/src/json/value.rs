//! One JSON value, parsed. Numbers stay text until their column's type is known, so none is rounded on the way.
//!
//! It also takes what people and Python leave in JSON: comments, a comma at the end, NaN and the infinities.

use std::borrow::Cow;
use std::fmt;

use crate::error::shown;
use crate::limits::DEEPEST_JSON;
use crate::values::{Cell, Kind, number};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Value<'a> {
    #[default]
    Null,
    Literal(&'a str),
    Text(Cow<'a, str>),
    Array(Vec<Value<'a>>),
    Object(Vec<(Cow<'a, str>, Value<'a>)>),
    /// To be kept as JSON, whatever it holds.
    Whole(Box<Value<'a>>),
}

pub(crate) struct Parser<'a> {
    pub text: &'a str,
    pub at: usize,
}

type Parsed<T> = Result<T, String>;

/// The length of the comment, or of the line of a code fence, at the start of a text. `None` if it does not end there.
pub(crate) fn remark(text: &[u8]) -> Option<usize> {
    match text {
        [b'/', b'/', ..] | [b'`', b'`', ..] => memchr::memchr2(b'\n', b'\r', text),
        [b'/', b'*', rest @ ..] => memchr::memmem::find(rest, b"*/").map(|end| end + 4),
        _ => Some(0),
    }
}

/// Where the string that starts a text ends, and whether it has escapes.
pub(crate) fn string_end(text: &[u8]) -> Option<(usize, bool)> {
    let (mut at, mut has_escapes) = (1, false);
    loop {
        at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some((at + 1, has_escapes));
        }
        (at, has_escapes) = (at + 2, true);
    }
}

pub(crate) fn is_in_literal(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+-.".contains(byte)
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    /// The next byte that matters.
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            let rest = &self.text.as_bytes()[self.at..];
            self.at += match *rest.first()? {
                b' ' | b'\n' | b'\r' | b'\t' | 0x1e => 1,
                byte @ (b'/' | b'`') => match remark(rest) {
                    Some(0) => return Some(byte),
                    None if rest.starts_with(b"/*") => return Some(byte),
                    length => length.unwrap_or(rest.len()),
                },
                byte => return Some(byte),
            };
        }
    }

    pub fn takes(&mut self, byte: u8) -> bool {
        let is_there = self.peek() == Some(byte);
        self.at += usize::from(is_there);
        is_there
    }

    fn expected(&self, what: &str) -> String {
        match &self.text[self.at..] {
            "" => format!("expected {what}, and the JSON ends"),
            rest => format!("expected {what} at {}", shown(&rest[..rest.floor_char_boundary(20)])),
        }
    }

    fn string(&mut self) -> Parsed<Cow<'a, str>> {
        let rest = &self.text[self.at..];
        let (end, has_escapes) = string_end(rest.as_bytes()).ok_or("a quote is never closed")?;
        self.at += end;
        if !has_escapes {
            return Ok(Cow::Borrowed(&rest[1..end - 1]));
        }
        serde_json::from_str(&rest[..end])
            .map(Cow::Owned)
            .map_err(|_| format!("{} has a bad escape", shown(&rest[1..end - 1])))
    }

    /// Parses items up to a closing bracket.
    fn items<T>(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        self.at += 1;
        while !self.takes(close) {
            items.push(item(self)?);
            if !self.takes(b',') && self.peek() != Some(close) {
                return Err(self.expected(&format!("a comma or {}", char::from(close))));
            }
        }
        Ok(items)
    }

    pub fn value(&mut self, depth: usize) -> Parsed<Value<'a>> {
        Ok(match self.peek() {
            Some(b'{' | b'[') if depth >= DEEPEST_JSON => {
                return Err(format!("it is nested more than {DEEPEST_JSON} deep"));
            }
            Some(b'"') => Value::Text(self.string()?),
            Some(b'[') => Value::Array(self.items(b']', |it| it.value(depth + 1))?),
            Some(b'{') => {
                let members = self.items(b'}', |it| {
                    let key = if it.peek() == Some(b'"') {
                        it.string()?
                    } else {
                        return Err(it.expected("a key in double quotes"));
                    };
                    if it.takes(b':') { Ok((key, it.value(depth + 1)?)) } else { Err(it.expected("a colon")) }
                })?;
                repeated(&members).map_or(Ok(()), |key| Err(format!("an object has the key {} twice", shown(key))))?;
                Value::Object(members)
            }
            _ => {
                let rest = &self.text[self.at..];
                let word = &rest[..rest.bytes().take_while(is_in_literal).count()];
                let is_number = number::plain(word).is_some() || number::special(word).is_some();
                if !is_number && !matches!(word, "null" | "true" | "false") {
                    return Err(self.expected("a value"));
                }
                self.at += word.len();
                if word == "null" { Value::Null } else { Value::Literal(word) }
            }
        })
    }

    /// A text that is one value.
    pub fn whole(text: &'a str) -> Parsed<Value<'a>> {
        let mut parser = Self::new(text);
        let value = parser.value(0)?;
        if parser.peek().is_none() { Ok(value) } else { Err(parser.expected("nothing more")) }
    }
}

fn repeated<'a>(members: &'a [(Cow<'_, str>, Value<'_>)]) -> Option<&'a str> {
    let mut keys = members.iter().map(|it| &*it.0);
    if members.len() <= 16 {
        return keys.enumerate().find(|(place, key)| members[..*place].iter().any(|it| it.0 == *key)).map(|it| it.1);
    }
    let mut seen = std::collections::HashSet::with_capacity(members.len());
    keys.find(|key| !seen.insert(*key))
}

impl<'a> Value<'a> {
    /// `None` if it is nested.
    pub fn cell(&self) -> Option<Cell<'_>> {
        match self {
            Value::Null => Some(Cell::default()),
            Value::Literal(text) => Some(Cell { text, kind: Kind::Literal }),
            Value::Text(text) => Some(Cell { text, kind: Kind::Text }),
            _ => None,
        }
    }

    pub fn get(&self, key: &str) -> Option<&Value<'a>> {
        let Value::Object(members) = self else { return None };
        members.iter().find(|it| it.0 == key).map(|it| &it.1)
    }
}

/// As strict JSON, with no spaces.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |place: usize| if place == 0 { "" } else { "," };
        match self {
            Value::Null => f.write_str("null"),
            Value::Literal(text) if serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => f.write_str(text),
            Value::Literal(text) => write!(f, "\"{text}\""),
            Value::Text(text) => serde_json::Value::from(&**text).fmt(f),
            Value::Whole(value) => value.fmt(f),
            Value::Array(items) => {
                f.write_str("[")?;
                items.iter().enumerate().try_for_each(|(place, item)| write!(f, "{}{item}", comma(place)))?;
                f.write_str("]")
            }
            Value::Object(members) => {
                f.write_str("{")?;
                for (place, (key, value)) in members.iter().enumerate() {
                    write!(f, "{}{}:{value}", comma(place), serde_json::Value::from(&**key))?;
                }
                f.write_str("}")
            }
        }
    }
}
