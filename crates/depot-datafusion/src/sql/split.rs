//! Cutting text into statements as it arrives.

/// Finds the statements in text that arrives in pieces. Each byte is looked at once.
#[derive(Debug, Default)]
pub struct Splitter {
    text: String,
    /// Where the next statement starts, and how far it has been read.
    start: usize,
    read: usize,
    inside: Inside,
    /// The statement has something other than spaces and comments.
    has_content: bool,
}

#[derive(Debug, Default, PartialEq)]
enum Inside {
    #[default]
    Code,
    /// Text, a quoted name or a line comment, up to this ending.
    Until(String),
    /// `E'…'`, where a backslash escapes.
    Escaped,
    /// Block comments, this deep.
    Comment(usize),
}

impl Splitter {
    /// Adds text. A piece must end at the end of a line, or of the input.
    pub fn push(&mut self, text: &str) {
        self.text.drain(..self.start);
        (self.read, self.start) = (self.read - self.start, 0);
        self.text.push_str(text);
    }

    /// The next statement that a semicolon has ended.
    pub fn next_statement(&mut self) -> Option<String> {
        while let Some(first) = self.text[self.read..].chars().next() {
            let (before, rest) = self.text.split_at(self.read);
            let mut step = first.len_utf8();
            match &self.inside {
                Inside::Until(end) if rest.starts_with(end.as_str()) => (step, self.inside) = (end.len(), Inside::Code),
                Inside::Escaped if first == '\\' || rest.starts_with("''") => {
                    step += rest[1..].chars().next().map_or(0, char::len_utf8)
                }
                Inside::Escaped if first == '\'' => self.inside = Inside::Code,
                Inside::Comment(1) if rest.starts_with("*/") => (step, self.inside) = (2, Inside::Code),
                Inside::Comment(depth) if rest.starts_with("*/") => {
                    (step, self.inside) = (2, Inside::Comment(depth - 1))
                }
                Inside::Comment(depth) if rest.starts_with("/*") => {
                    (step, self.inside) = (2, Inside::Comment(depth + 1))
                }
                Inside::Code if rest.starts_with("--") => self.inside = Inside::Until("\n".into()),
                Inside::Code if rest.starts_with("/*") => (step, self.inside) = (2, Inside::Comment(1)),
                Inside::Code if first == ';' => {
                    let statement = self.start..self.read;
                    (self.start, self.read) = (self.read + 1, self.read + 1);
                    if std::mem::take(&mut self.has_content) {
                        return Some(self.text[statement].trim().to_owned());
                    }
                    continue;
                }
                Inside::Code if !first.is_whitespace() => {
                    self.has_content = true;
                    let is_word = |c: char| c.is_alphanumeric() || c == '_';
                    let ends_a_word = |text: &str| text.ends_with(is_word);
                    if first == '\'' && before.strip_suffix(['e', 'E']).is_some_and(|before| !ends_a_word(before)) {
                        self.inside = Inside::Escaped;
                    } else if matches!(first, '\'' | '"' | '`') {
                        self.inside = Inside::Until(first.into());
                    } else if first == '$' && !ends_a_word(before) {
                        let tag = rest[1..].find(|c| !is_word(c)).filter(|end| rest[1 + end..].starts_with('$'));
                        if let Some(tag) = tag {
                            (step, self.inside) = (tag + 2, Inside::Until(rest[..tag + 2].to_owned()));
                        }
                    }
                }
                _ => {}
            }
            self.read += step;
        }
        None
    }

    /// Whether a statement has begun and not ended, once [`Splitter::next_statement`] has given `None`.
    pub fn is_pending(&self) -> bool {
        self.has_content || matches!(self.inside, Inside::Comment(_))
    }

    /// The last statement, which needs no semicolon. The splitter is then empty.
    pub fn finish(&mut self) -> Option<String> {
        let rest = std::mem::take(self);
        rest.is_pending().then(|| rest.text[rest.start..].trim().to_owned())
    }

    /// All the statements of a text.
    pub fn split(text: &str) -> Vec<String> {
        let mut splitter = Self::default();
        splitter.push(text);
        let mut statements: Vec<String> = std::iter::from_fn(|| splitter.next_statement()).collect();
        statements.extend(splitter.finish());
        statements
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_semicolon_ends_a_statement() {
        for first in [
            "SELECT ';', 'it''s;', \"a;b\", `c;`",
            "SELECT 1 -- one; two\n + 1",
            "SELECT /* a; /* b; */ c; */ 1",
            "SELECT $$;$$, $x$ $$; $x$, $1",
            r"SELECT E'\';é\\', e'a'';', date'\'",
        ] {
            assert_eq!(
                Splitter::split(&format!("{first};; -- end;\n SELECT 2; -- done")),
                [first, "-- end;\n SELECT 2"]
            );
        }
    }

    #[test]
    fn a_statement_is_ready_as_soon_as_it_ends() {
        let mut splitter = Splitter::default();
        splitter.push("SELECT 1; SELECT 'a;\n");
        assert_eq!(splitter.next_statement().unwrap(), "SELECT 1");
        assert_eq!((splitter.next_statement(), splitter.is_pending()), (None, true));
        splitter.push("b';\n");
        assert_eq!(splitter.next_statement().unwrap(), "SELECT 'a;\nb'");
        assert_eq!((splitter.next_statement(), splitter.finish()), (None, None));
    }
}
