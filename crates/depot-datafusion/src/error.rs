//! Carrying the lake's errors through DataFusion, and out again.

use datafusion::arrow::error::ArrowError;
use datafusion::error::{DataFusionError, Result};
use datafusion::sql::sqlparser::parser::ParserError;
use depot_core::{BoxError, Error};

pub(crate) trait InLake<T> {
    /// Wraps the lake's error so that [`Error::find`] gets it back.
    fn in_lake(self) -> Result<T>;
}

impl<T, E: Into<Error>> InLake<T> for Result<T, E> {
    fn in_lake(self) -> Result<T> {
        self.map_err(|error| DataFusionError::External(Box::new(error.into())))
    }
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
            other => other.to_string(),
        },
        DataFusionError::NotImplemented(text) => format!("not supported: {text}"),
        other => other.message().into_owned(),
    }
    .into()
}
