//! The query of one step.

use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use depot_core::{Schema, quote_identifier};
use toml::Value;

use super::file::{Operator, Parameters, literal};

/// A dataset or a sink, as a step reads it.
#[derive(Debug, Clone)]
pub(super) struct Relation {
    /// What follows `FROM`.
    pub sql: String,
    /// The name by which expressions know it.
    pub name: String,
    pub columns: Vec<String>,
}

/// The name and the value of each column.
type Outputs = Vec<(String, String)>;

impl Relation {
    fn place(&self, name: &str) -> Result<usize> {
        let found = Schema::position_among(self.columns.iter().map(String::as_str), name);
        found.ok_or_else(|| {
            plan_datafusion_err!("{} has no column {name}; it has {}", self.name, self.columns.join(", "))
        })
    }

    fn column(&self, name: &str) -> Result<String> {
        Ok(quote_identifier(&self.columns[self.place(name)?]))
    }

    fn outputs(&self) -> Outputs {
        self.columns.iter().map(|name| (name.clone(), quote_identifier(name))).collect()
    }

    fn qualified(&self) -> Outputs {
        self.columns
            .iter()
            .map(|name| (name.clone(), format!("{}.{}", quote_identifier(&self.name), quote_identifier(name))))
            .collect()
    }

    fn select(&self, outputs: &Outputs, rest: &str) -> Result<String> {
        if outputs.is_empty() {
            return plan_err!("it leaves no column");
        }
        let item = |(name, value): &(String, String)| match quote_identifier(name) {
            name if name == *value => name,
            name => format!("{value} AS {name}"),
        };
        Ok(format!("SELECT {} FROM {}{rest}", Vec::from_iter(outputs.iter().map(item)).join(", "), self.sql))
    }

    /// Passes some columns through a function, each with further arguments.
    fn through<'a>(&self, function: &str, columns: impl IntoIterator<Item = (&'a String, String)>) -> Result<String> {
        let mut outputs = self.outputs();
        for (name, arguments) in columns {
            outputs[self.place(name)?].1 = format!("{function}({}, {arguments})", self.column(name)?);
        }
        if outputs == self.outputs() { plan_err!("it names no column") } else { self.select(&outputs, "") }
    }

    fn list(&self, names: &[String]) -> Result<String> {
        Ok(names.iter().map(|name| self.column(name)).collect::<Result<Vec<_>>>()?.join(", "))
    }
}

impl Operator {
    /// `inputs` has its source, and then what it joins.
    pub fn query(&self, inputs: &[Relation], parameters: &Parameters) -> Result<String> {
        let (source, mut outputs) = (&inputs[0], inputs[0].outputs());
        match self {
            Self::Filter(condition) => {
                Ok(format!("SELECT * FROM {} WHERE {}", source.sql, parameters.expression(condition)?))
            }
            Self::Map(values) => {
                for (name, value) in values {
                    match source.place(name) {
                        Ok(place) => outputs[place].1 = parameters.value(value)?,
                        Err(_) => outputs.push((name.clone(), parameters.value(value)?)),
                    }
                }
                source.select(&outputs, "")
            }
            Self::Drop(names) => {
                let gone = names.iter().map(|name| source.column(name)).collect::<Result<Vec<_>>>()?;
                outputs.retain(|(_, value)| !gone.contains(value));
                source.select(&outputs, "")
            }
            Self::Join { on, how, .. } => join(source, &inputs[1], on, how.as_deref(), parameters),
            Self::Aggregate { by, values } => {
                outputs = by.iter().map(|name| Ok(outputs[source.place(name)?].clone())).collect::<Result<_>>()?;
                for (name, value) in values {
                    outputs.push((name.clone(), parameters.value(value)?));
                }
                source.select(
                    &outputs,
                    &if by.is_empty() { String::new() } else { format!(" GROUP BY {}", source.list(by)?) },
                )
            }
            Self::Mask { columns, last, first } => {
                let [last, first] = [last, first].map(|it| parameters.value(it.as_ref().unwrap_or(&Value::Integer(0))));
                let shown = format!("{}, {}", last?, first?);
                source.through("mask", columns.iter().map(|name| (name, shown.clone())))
            }
            Self::Pseudonym { columns, key } => {
                let key = parameters.expression(key)?;
                source.through("pseudonym", columns.iter().map(|name| (name, key.clone())))
            }
            Self::Generalize(steps) => {
                let step = |it: &Value| {
                    if it.as_str().is_some_and(|it| it.starts_with('$')) { parameters.value(it) } else { literal(it) }
                };
                source.through(
                    "generalize",
                    steps.iter().map(|(name, it)| Ok((name, step(it)?))).collect::<Result<Vec<_>>>()?,
                )
            }
            Self::Suppress { by, .. } if by.is_empty() => plan_err!("it names no column"),
            Self::Suppress { by, min } => {
                let (by, min) = (source.list(by)?, parameters.value(min)?);
                source.select(&outputs, &format!(" QUALIFY count(*) OVER (PARTITION BY {by}) >= ({min})"))
            }
        }
    }
}

/// A column on the right that has the name of one on the left gets its relation's name in front.
fn join(left: &Relation, right: &Relation, on: &Value, how: Option<&str>, parameters: &Parameters) -> Result<String> {
    let how = match how.unwrap_or("inner") {
        how @ ("inner" | "left") => how.to_uppercase(),
        other => return plan_err!("a join is inner or left, and not {other}"),
    };
    let (mut outputs, mut others) = (left.qualified(), right.qualified());
    let condition = match on.clone().try_into::<Vec<String>>() {
        Ok(keys) if !keys.is_empty() => {
            let pair = |key: &String| Ok((outputs[left.place(key)?].1.clone(), others[right.place(key)?].1.clone()));
            let pairs = keys.iter().map(pair).collect::<Result<Vec<_>>>()?;
            others.retain(|(_, value)| pairs.iter().all(|pair| pair.1 != *value));
            Vec::from_iter(pairs.iter().map(|(left, right)| format!("{left} = {right}"))).join(" AND ")
        }
        _ if let Some(condition) = on.as_str() => parameters.expression(condition)?,
        _ => return plan_err!("a join is on a list of columns that both sides have, or on a condition"),
    };
    for (name, value) in others {
        outputs.push((if left.place(&name).is_ok() { format!("{}_{name}", right.name) } else { name }, value));
    }
    left.select(&outputs, &format!(" {how} JOIN {} ON {condition}", right.sql))
}
