//! Walking through a JSON document of any size, to find where its records start and end.

use super::value::{Parser, is_in_literal, remark, string_end};
use crate::Result;
use crate::decode::{Text, line_ends};
use crate::limits::{BATCH_BYTES, DEEPEST_JSON};

pub(super) struct Scanner {
    pub text: Text,
    /// How far the buffer has been read, and the line there.
    at: usize,
    pub line: u64,
}

/// The length of the value at the start of a text. Its parser judges whether it is a good one.
fn extent(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0_usize);
    loop {
        let byte = *text.get(at)?;
        at += match byte {
            b'"' => string_end(&text[at..])?.0,
            b'/' => remark(&text[at..])?.max(1),
            _ if depth == 0 && !matches!(byte, b'{' | b'[') => text.iter().position(|it| !is_in_literal(it))?,
            _ => 1,
        };
        match byte {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth == 0 {
            return Some(at);
        }
    }
}

impl Scanner {
    pub fn new(text: Text) -> Self {
        Self { text, at: 0, line: 1 }
    }

    fn rest(&self) -> &[u8] {
        &self.text.buffer.as_bytes()[self.at..]
    }

    fn advance(&mut self, length: usize) -> &str {
        self.line += line_ends(&self.rest()[..length]);
        self.at += length;
        &self.text.buffer[self.at - length..self.at]
    }

    /// Reads more. False if there is no more.
    fn more(&mut self) -> Result<bool> {
        let was_over = self.text.is_over;
        self.text.buffer.drain(..std::mem::take(&mut self.at));
        self.text.line = self.line;
        if self.text.buffer.len() < BATCH_BYTES / 2 {
            self.text.fill(BATCH_BYTES)?
        } else {
            self.text.grow()?
        }
        Ok(!was_over)
    }

    /// The length of what `find` looks for, or `None` if the file ends before that does.
    fn until(&mut self, find: impl Fn(&[u8]) -> Option<usize>) -> Result<Option<usize>> {
        loop {
            match find(self.rest()) {
                None if self.more()? => {}
                found => return Ok(found),
            }
        }
    }

    /// The next byte that matters.
    pub fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            let is_blank = |byte: &&u8| matches!(byte, b' ' | b'\n' | b'\r' | b'\t' | 0x1e);
            let length = self.rest().iter().take_while(is_blank).count();
            // A line feed may follow the last carriage return, and a remark is known by two bytes.
            if length + 1 >= self.rest().len() && !self.text.is_over {
                self.advance(length - usize::from(self.rest()[..length].ends_with(b"\r")));
                self.more()?;
                continue;
            }
            if length > 0 {
                self.advance(length);
            }
            match self.until(remark)? {
                Some(0) => return Ok(self.rest().first().copied()),
                None if self.rest().starts_with(b"/*") => return Err(self.expected("the end of a comment")),
                length => self.advance(length.unwrap_or(self.rest().len())),
            };
        }
    }

    pub fn expected(&self, what: &str) -> depot_core::BoxError {
        let found =
            self.text.buffer[self.at..].chars().next().map_or("the file ends".into(), |it| format!("found {it:?}"));
        format!("line {}: expected {what}, and {found}", self.line).into()
    }

    pub fn takes(&mut self, byte: u8) -> Result<bool> {
        let is_there = self.peek()? == Some(byte);
        self.at += usize::from(is_there);
        Ok(is_there)
    }

    /// The text of the next value, and its line.
    pub fn value(&mut self) -> Result<(&str, u64)> {
        let is_nested = matches!(self.peek()?, Some(b'{' | b'[' | b'"'));
        let (line, length) = (self.line, self.until(extent)?);
        match length.or((!is_nested).then_some(self.rest().len())) {
            Some(0) => Err(self.expected("a value")),
            Some(length) => Ok((self.advance(length), line)),
            None => Err(format!("line {line}: a bracket or a quote is never closed; the file may be cut short").into()),
        }
    }

    /// The rest of the line, and its number.
    pub fn line(&mut self) -> Result<(&str, u64)> {
        let (line, length) = (self.line, self.until(|text| memchr::memchr2(b'\n', b'\r', text))?);
        let start = self.at;
        self.at += length.unwrap_or(self.rest().len());
        Ok((&self.text.buffer[start..self.at], line))
    }

    /// Calls `each` before each item of the array or object that comes next, until it returns false.
    pub fn enter(&mut self, mut each: impl FnMut(&mut Self, Option<String>) -> Result<bool>) -> Result<bool> {
        let close = if self.takes(b'[')? { b']' } else { self.takes(b'{').map(|_| b'}')? };
        while !self.takes(close)? {
            let mut key = None;
            if close == b'}' {
                if self.peek()? != Some(b'"') {
                    return Err(self.expected("a key in double quotes"));
                }
                let (text, line) = self.value()?;
                let value = Parser::whole(text).map_err(|problem| format!("line {line}: {problem}"))?;
                key = value.cell().map(|cell| cell.text.to_owned());
                self.takes(b':')?.then_some(()).ok_or_else(|| self.expected("a colon"))?;
            }
            if !each(self, key)? {
                return Ok(false);
            }
            if !self.takes(b',')? && self.peek()? != Some(close) {
                return Err(self.expected(&format!("a comma or {}", char::from(close))));
            }
        }
        Ok(true)
    }

    /// Passes a value, however large.
    pub fn skip(&mut self, depth: usize) -> Result<bool> {
        let is_nested = matches!(self.peek()?, Some(b'{' | b'['));
        match extent(self.rest()) {
            None if depth >= DEEPEST_JSON => {
                Err(format!("line {}: it is nested more than {DEEPEST_JSON} deep", self.line).into())
            }
            None if is_nested => self.enter(|it, _| it.skip(depth + 1)),
            _ => self.value().map(|_| true),
        }
    }
}
