//! What is asked for, and how long it may take.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use depot_core::units::parse_duration;

use crate::Result;

/// The arguments that every primitive takes.
pub(crate) const BUDGET: [&str; 3] = ["tolerance", "within", "strategy"];

/// A primitive and its arguments.
///
/// Each takes `tolerance`, a share of the cost of its exact result such as `30%`, or `within`, a duration. With
/// `strategy` `greedy` it gives each preview on the way to the best that fits, and with `best-fit` only that one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    primitive: String,
    pub(crate) arguments: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Budget {
    Exact,
    Tolerance(f64),
    Within(Duration),
}

impl Request {
    /// A request for the primitive of this name, with no arguments.
    pub fn new(primitive: &str) -> Self {
        Self { primitive: primitive.to_owned(), arguments: BTreeMap::new() }
    }

    /// Sets an argument.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.arguments.insert(name.to_owned(), value.to_string());
        self
    }

    /// The name of its primitive.
    pub fn primitive(&self) -> &str {
        &self.primitive
    }

    /// An argument, if it is given.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.arguments.get(name).map(String::as_str)
    }

    /// An argument that must be given.
    pub fn needed(&self, name: &str) -> Result<&str> {
        Ok(self.text(name).ok_or_else(|| format!("{} needs the argument {name}", self.primitive))?)
    }

    /// An argument that must be within a range.
    pub fn number<T: FromStr + PartialOrd + ToString>(
        &self,
        name: &str,
        range: std::ops::RangeInclusive<T>,
    ) -> Result<Option<T>> {
        let Some(text) = self.text(name) else { return Ok(None) };
        let wrong = || {
            format!(
                "{name} must be from {} to {}, and not {text:?}",
                range.start().to_string(),
                range.end().to_string()
            )
        };
        Ok(Some(text.parse().ok().filter(|it| range.contains(it)).ok_or_else(wrong)?))
    }

    /// An argument that is true or false, and false if it is not given.
    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.number(name, false..=true)?.unwrap_or(false))
    }

    pub(crate) fn check(&self, known: &[&str]) -> Result<()> {
        match self.arguments.keys().find(|name| !known.contains(&name.as_str()) && !BUDGET.contains(&name.as_str())) {
            Some(name) => Err(format!(
                "{} has no argument {name}; it has {}",
                self.primitive,
                [known, &BUDGET].concat().join(", ")
            )
            .into()),
            None => self.budget().and(self.is_greedy()).map(drop),
        }
    }

    pub(crate) fn budget(&self) -> Result<Option<Budget>> {
        match (self.text("tolerance"), self.text("within")) {
            (Some(_), Some(_)) => Err("give a tolerance or a time, and not both".into()),
            (_, Some(time)) => Ok(Some(Budget::Within(parse_duration(time)?.min(Duration::from_secs(1 << 30))))),
            // A bare 0.5 could be either half or half a percent.
            (Some(text), _) => match text.trim().trim_end_matches('%').parse::<f64>() {
                Ok(percent @ 0.0..=100.0) if text.contains('%') || percent.fract() == 0.0 => {
                    Ok(Some(Budget::Tolerance(percent / 100.0)))
                }
                _ => Err(format!("a tolerance is a percentage such as 30%, and not {text:?}").into()),
            },
            (None, None) => Ok(None),
        }
    }

    pub(crate) fn is_greedy(&self) -> Result<bool> {
        match self.text("strategy") {
            None | Some("best-fit") => Ok(false),
            Some("greedy") => Ok(true),
            Some(other) => Err(format!("the strategy is greedy or best-fit, and not {other:?}").into()),
        }
    }

    /// The same work, whatever its budget.
    pub(crate) fn work(&self) -> Self {
        let mut work = self.clone();
        work.arguments.retain(|name, _| !BUDGET.contains(&name.as_str()));
        work
    }

    /// Takes the budget and the strategy of another, where it has none of its own.
    pub(crate) fn inheriting(mut self, other: &Self) -> Self {
        let has_budget = self.text("tolerance").or(self.text("within")).is_some();
        for name in BUDGET.into_iter().filter(|name| *name == "strategy" || !has_budget) {
            if let Some(value) = other.text(name) {
                self.arguments.entry(name.to_owned()).or_insert_with(|| value.to_owned());
            }
        }
        self
    }
}
