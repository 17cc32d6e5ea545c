//! The names that users give to datasets, namespaces and pins.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::FormatError;

/// The namespace of a name that states none.
pub const DEFAULT_NAMESPACE: &str = "main";

/// The namespaces of the system tables, which no user may make.
pub const RESERVED_NAMESPACES: [&str; 2] = ["information_schema", "system"];

/// The start of the name of each column that Depot adds for itself.
pub const RESERVED_PREFIX: &str = "_depot_";

/// The kind of the findings that compare one dataset with others, and so go with any erasure.
pub const RELATED_FINDING: &str = "related";

const LONGEST: usize = 255;

/// `namespace.name`. Letter case does not count, so both parts are kept in lower case.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct DatasetName {
    namespace: String,
    name: String,
}

impl DatasetName {
    /// Checks and joins the two parts.
    pub fn new(namespace: &str, name: &str) -> Result<Self, FormatError> {
        Ok(Self { namespace: Self::part("namespace name", namespace)?, name: Self::part("dataset name", name)? })
    }

    /// Checks the name of a namespace, and gives it as it is stored.
    #[doc(hidden)]
    pub fn namespace_part(text: &str) -> Result<String, FormatError> {
        Self::part("namespace name", text)
    }

    /// Checks the name of a user, who may have a namespace of that name.
    #[doc(hidden)]
    pub fn user_part(text: &str) -> Result<String, FormatError> {
        Self::part("user name", text)
    }

    fn part(what: &'static str, text: &str) -> Result<String, FormatError> {
        let lower = text.to_lowercase();
        check_word(what, &lower)?;
        if lower.contains(['.', '@']) {
            return Err(FormatError::invalid(what, text, "it contains \".\" or \"@\""));
        }
        Ok(lower)
    }

    /// The part before the dot.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The part after the dot.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name as SQL takes it, whatever it contains.
    pub fn quoted(&self) -> String {
        format!("{}.{}", quote_identifier(&self.namespace), quote_identifier(&self.name))
    }
}

/// Checks text that becomes a key in the catalog.
pub fn check_word(what: &'static str, text: &str) -> Result<(), FormatError> {
    let reason = if text.is_empty() {
        "it is empty"
    } else if text.len() > LONGEST {
        "it is longer than 255 bytes"
    } else if text.chars().any(char::is_control) {
        "it contains a control character"
    } else if text.trim() != text {
        "it starts or ends with a space"
    } else {
        return Ok(());
    };
    Err(FormatError::invalid(what, text, reason))
}

/// Checks the label of a pin, which must not read as a version number.
pub fn check_label(label: &str) -> Result<(), FormatError> {
    check_word("label", label)?;
    if label.trim_start_matches(['-', '+']).bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(FormatError::invalid("label", label, "a number would read as a version"));
    }
    Ok(())
}

/// A name as SQL writes it in double quotes, so that it stays one name whatever it contains.
pub fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Text as SQL writes it in single quotes.
pub fn quote_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

impl FromStr for DatasetName {
    type Err = FormatError;

    fn from_str(text: &str) -> Result<Self, FormatError> {
        let (namespace, name) = text.split_once('.').unwrap_or((DEFAULT_NAMESPACE, text));
        Self::new(namespace, name)
    }
}

impl TryFrom<String> for DatasetName {
    type Error = FormatError;

    fn try_from(text: String) -> Result<Self, FormatError> {
        text.parse()
    }
}

impl From<DatasetName> for String {
    fn from(name: DatasetName) -> String {
        name.to_string()
    }
}

impl fmt::Display for DatasetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_get_a_namespace_and_lose_their_case() {
        assert_eq!("Sales".parse::<DatasetName>().unwrap().to_string(), "main.sales");
        assert_eq!("Ana.Été 1".parse::<DatasetName>().unwrap().to_string(), "ana.été 1");
    }

    #[test]
    fn a_quote_in_an_identifier_is_doubled() {
        assert_eq!(quote_identifier(r#"a "b""#), r#""a ""b""""#);
    }

    #[test]
    fn unusable_names_and_labels_are_refused() {
        for text in ["", "a.", ".a", "a.b.c", "a@1", "a\0", " a", &"x".repeat(256)] {
            assert!(text.parse::<DatasetName>().is_err(), "{text:?}");
        }
        for label in ["3", "-3", "007", ""] {
            assert!(check_label(label).is_err(), "{label:?}");
        }
        check_label("v3").unwrap();
    }
}
