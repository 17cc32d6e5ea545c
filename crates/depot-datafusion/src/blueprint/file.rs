//! The TOML of a blueprint, and its parameters.

use std::collections::BTreeMap;

use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::tokenizer::Token;
use depot_core::{BlueprintRecord, DatasetName, quote_literal};
use serde::Deserialize;
use toml::{Table, Value};

use crate::sql::columns::parse_expr;
use crate::sql::parse::{offset, tokenize};

/// The text is copied into the catalog, and each step is planned with those before it.
const LONGEST_TEXT: usize = 256 << 10;
const MOST_STEPS: usize = 100;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Layout {
    description: Option<String>,
    #[serde(default)]
    parameters: Table,
    #[serde(default)]
    step: Vec<Table>,
}

/// An operator. Its texts are SQL expressions, or the names of columns.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Operator {
    Filter(String),
    Map(Table),
    Drop(Vec<String>),
    Join {
        with: String,
        on: Value,
        how: Option<String>,
    },
    Aggregate {
        #[serde(default)]
        by: Vec<String>,
        #[serde(default)]
        values: Table,
    },
    Mask {
        columns: Vec<String>,
        last: Option<Value>,
        first: Option<Value>,
    },
    Pseudonym {
        columns: Vec<String>,
        key: String,
    },
    Generalize(Table),
    Suppress {
        by: Vec<String>,
        min: Value,
    },
}

#[derive(Debug)]
pub(super) struct Step {
    /// A dataset, or the sink of an earlier step.
    pub source: String,
    pub operator: Operator,
    pub sink: String,
}

#[derive(Debug)]
pub(super) struct File {
    pub description: Option<String>,
    pub parameters: Parameters,
    pub steps: Vec<Step>,
}

#[derive(Debug)]
pub(super) struct Parameters(BTreeMap<String, Value>);

impl File {
    pub fn read(record: &BlueprintRecord) -> Result<Self> {
        if record.text.len() > LONGEST_TEXT {
            return plan_err!("a blueprint can have at most 256 KiB");
        }
        let layout: Layout = toml::from_str(record.text.trim_start_matches('\u{feff}'))
            .map_err(|error| plan_datafusion_err!("the blueprint is not valid: {}", error.to_string().trim_end()))?;
        if !(1..=MOST_STEPS).contains(&layout.step.len()) {
            return plan_err!("a blueprint has from 1 to {MOST_STEPS} steps, each under [[step]]");
        }
        let (parameters, mut steps) = (Parameters::new(layout.parameters, &record.arguments)?, Vec::new());
        for (table, number) in layout.step.into_iter().zip(1..) {
            let step = Step::read(table, number, &steps, &parameters);
            steps.push(step.map_err(|problem| plan_datafusion_err!("step {number} of the blueprint: {problem}"))?);
        }
        Ok(Self { description: layout.description, parameters, steps })
    }
}

impl Step {
    fn read(mut table: Table, number: usize, earlier: &[Step], parameters: &Parameters) -> Result<Self, String> {
        let mut name = |key: &str| match table.remove(key) {
            Some(Value::String(name)) => Ok(Some(name)),
            Some(_) => Err(format!("its {key} must be a name in quotes")),
            None => Ok(None),
        };
        let source = name("source")?.or_else(|| earlier.last().map(|step| step.sink.clone()));
        let source = parameters.name(&source.ok_or("the first step needs a source")?)?;
        let sink = name("sink")?.unwrap_or_else(|| format!("step_{number}"));
        let sink = DatasetName::new("main", &sink).map_err(|error| error.to_string())?.name().to_owned();
        if earlier.iter().any(|step| step.sink == sink) {
            return Err(format!("an earlier step has the sink {sink}"));
        }
        if table.len() != 1 {
            let all = "filter, map, drop, join, aggregate, mask, pseudonym, generalize or suppress";
            let found =
                if table.is_empty() { "none".to_owned() } else { Vec::from_iter(table.keys().cloned()).join(" and ") };
            return Err(format!("a step has one operator, which is {all}; this has {found}"));
        }
        // Going through text keeps the order of the keys.
        let mut operator =
            toml::from_str(&table.to_string()).map_err(|error: toml::de::Error| error.message().to_owned())?;
        if let Operator::Join { with, .. } = &mut operator {
            *with = parameters.name(with)?;
        }
        Ok(Self { source, operator, sink })
    }

    /// The datasets and sinks that it names.
    pub fn reads(&self) -> impl Iterator<Item = &String> {
        let other = if let Operator::Join { with, .. } = &self.operator { Some(with) } else { None };
        [&self.source].into_iter().chain(other)
    }
}

/// A value as SQL.
pub(super) fn literal(value: &Value) -> Result<String> {
    Ok(match value {
        Value::String(text) => quote_literal(text),
        Value::Integer(number) if *number < 0 => format!("({number})"),
        Value::Integer(number) => number.to_string(),
        Value::Float(number) if number.is_finite() => format!("({number:?})"),
        Value::Boolean(flag) => flag.to_string(),
        Value::Datetime(it) => match (it.date, it.time, it.offset) {
            (_, None, _) => format!("DATE '{it}'"),
            (None, ..) => format!("TIME '{it}'"),
            (.., None) => format!("TIMESTAMP '{it}'"),
            _ => format!("CAST('{it}' AS TIMESTAMPTZ)"),
        },
        _ => return plan_err!("{value} is not a text, a finite number, true, false, a date or a time"),
    })
}

impl Parameters {
    /// An argument must be of the kind of its parameter's default.
    fn new(defaults: Table, arguments: &BTreeMap<String, String>) -> Result<Self> {
        let mut values: BTreeMap<String, Value> = defaults.into_iter().collect();
        for (name, text) in arguments {
            let Some(default) = values.get(name) else { return plan_err!("{}", Self(values).unknown(name)) };
            let value = match (default, text.parse::<Value>()) {
                (Value::String(_), _) => Value::String(text.clone()),
                (Value::Float(_), Ok(Value::Integer(number))) => Value::Float(number as f64),
                (_, Ok(value)) if value.same_type(default) => value,
                _ => return plan_err!("the parameter {name} takes a value like {default}, and not {text:?}"),
            };
            values.insert(name.clone(), value);
        }
        values.values().try_for_each(|value| literal(value).map(drop))?;
        Ok(Self(values))
    }

    fn unknown(&self, name: &str) -> String {
        let known =
            if self.0.is_empty() { "none".to_owned() } else { Vec::from_iter(self.0.keys().cloned()).join(", ") };
        format!("the blueprint has no parameter {name}; it has {known}")
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    fn name(&self, text: &str) -> Result<String, String> {
        let Some(name) = text.strip_prefix('$') else { return Ok(text.to_lowercase()) };
        let value = self.0.get(name).ok_or_else(|| self.unknown(name))?;
        value
            .as_str()
            .map(str::to_lowercase)
            .ok_or_else(|| format!("the parameter {name} must be the name of a dataset"))
    }

    /// One expression, with a value in the place of each `$name`. Any other text of it stays as it was typed.
    pub fn expression(&self, text: &str) -> Result<String> {
        parse_expr(text)?;
        let (tokens, mut sql, mut done) = (tokenize(text)?, String::new(), 0);
        for token in &tokens {
            let Token::Placeholder(name) = &token.token else { continue };
            let name = name.trim_start_matches('$');
            let Some(value) = self.0.get(name) else { return plan_err!("{}", self.unknown(name)) };
            sql.extend([&text[done..offset(text, token.span.start)], &literal(value)?]);
            done = offset(text, token.span.end);
        }
        // A comment at its end would take in what follows.
        let end = tokens.last().map_or(done, |last| offset(text, last.span.end));
        Ok((sql + &text[done..end]).trim_start().to_owned())
    }

    /// A text is an expression, and anything else a constant.
    pub fn value(&self, value: &Value) -> Result<String> {
        value.as_str().map_or_else(|| literal(value), |text| self.expression(text))
    }
}
