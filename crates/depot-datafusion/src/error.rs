//! Carrying the lake's errors through DataFusion, and out again.

use datafusion::arrow::error::ArrowError;
use datafusion::common::utils::datafusion_strsim::levenshtein;
use datafusion::common::{Column, SchemaError};
use datafusion::error::{DataFusionError, Result};
use datafusion::sql::sqlparser::parser::ParserError;
use depot_core::{BoxError, Error, describe};

pub(crate) trait InLake<T> {
    /// Wraps the lake's error so that [`Error::find`] gets it back.
    fn in_lake(self) -> Result<T>;
}

impl<T, E: Into<Error>> InLake<T> for Result<T, E> {
    fn in_lake(self) -> Result<T> {
        self.map_err(|error| DataFusionError::External(Box::new(error.into())))
    }
}

/// The column that `wanted` may be a misspelling of.
fn nearest<'a>(wanted: &Column, known: &'a [Column]) -> Option<&'a Column> {
    let (name, most) = (wanted.name.to_lowercase(), (wanted.name.chars().count() / 3).min(3));
    let distances = known.iter().map(|it| (levenshtein(&name, &it.name.to_lowercase()), it));
    distances.filter(|it| it.0 <= most).min_by_key(|it| it.0).map(|it| it.1)
}

/// The error without DataFusion's layers of wrapping: the lake's own, or else one plain message.
pub fn plain_error(error: &DataFusionError) -> BoxError {
    if let Some(own) = Error::find(error) {
        return own.clone().into();
    }
    match error.find_root() {
        DataFusionError::SQL(error, _) => match error.as_ref() {
            ParserError::ParserError(text) | ParserError::TokenizerError(text) => format!("wrong SQL: {text}"),
            ParserError::RecursionLimitExceeded => "the SQL is nested too deeply".to_owned(),
        },
        DataFusionError::ArrowError(error, _) => match error.as_ref() {
            ArrowError::DivideByZero => "division by zero".to_owned(),
            ArrowError::ExternalError(error) => describe(error.as_ref()),
            other => other.to_string(),
        },
        DataFusionError::External(error) => describe(error.as_ref()),
        DataFusionError::ResourcesExhausted(text) => format!("the query needs more than its memory limit: {text}"),
        DataFusionError::NotImplemented(text) => format!("not supported: {text}"),
        DataFusionError::SchemaError(error, _)
            if let SchemaError::FieldNotFound { field, valid_fields } = error.as_ref() =>
        {
            let known: Vec<String> = valid_fields.iter().take(40).map(Column::quoted_flat_name).collect();
            let more = if valid_fields.len() > known.len() { ", and more" } else { "" };
            let known = if known.is_empty() {
                String::new()
            } else {
                format!("; the columns here are {}{more}", known.join(", "))
            };
            let near = nearest(field, valid_fields).map(|it| format!(" (did you mean {}?)", it.quoted_flat_name()));
            let near = near.unwrap_or_default();
            format!("there is no column {}{near}{known}", field.quoted_flat_name())
        }
        other => other.message().into_owned(),
    }
    .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug)]
    struct Unreadable(std::io::Error);

    impl std::fmt::Display for Unreadable {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("cannot read a.json")
        }
    }

    impl std::error::Error for Unreadable {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&self.0)
        }
    }

    #[test]
    fn a_foreign_error_keeps_its_cause_and_says_it_once() {
        for (cause, text) in
            [("line 2 is cut short", "cannot read a.json: line 2 is cut short"), ("a.json", "cannot read a.json")]
        {
            let error = DataFusionError::External(Box::new(Unreadable(std::io::Error::other(cause))));
            assert_eq!(plain_error(&error.context("scanning")).to_string(), text);
        }
    }
}
