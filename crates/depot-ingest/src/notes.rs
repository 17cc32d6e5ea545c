//! What a reading of files has to tell.

use std::collections::BTreeMap;

const MOST_WARNINGS: usize = 20;

#[derive(Debug, Clone, Default)]
pub(crate) struct Notes {
    /// A few words each, such as `decimal commas`.
    pub guesses: Vec<String>,
    pub warnings: Vec<String>,
    /// What settles the same questions for the next delivery, by the names of the flags.
    pub remembered: BTreeMap<String, String>,
    /// Of that, what each file has shown of its own layout, by its relative path.
    pub layouts: BTreeMap<String, BTreeMap<String, String>>,
    /// The file that is being read, where there are several.
    pub file: Option<String>,
}

impl Notes {
    pub fn guess(&mut self, guess: impl Into<String>) {
        let guess = guess.into();
        if !self.guesses.contains(&guess) && self.guesses.len() < MOST_WARNINGS {
            self.guesses.push(guess);
        }
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        match (self.warnings.len(), &self.file) {
            (..MOST_WARNINGS, Some(file)) => self.warnings.push(format!("{file}: {}", warning.into())),
            (..MOST_WARNINGS, None) => self.warnings.push(warning.into()),
            (MOST_WARNINGS, _) => self.warnings.push("there are more warnings than these".into()),
            _ => {}
        }
    }

    pub fn remember(&mut self, flag: &str, value: impl Into<String>) {
        self.remembered.insert(flag.to_owned(), value.into());
    }
}
