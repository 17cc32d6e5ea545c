//! Where the records of a JSON file are.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use super::scan::Scanner;
use super::value::{Parser, Value};
use crate::decode::Text;
use crate::error::{listed, unsettled};
use crate::notes::Notes;
use crate::reader::Context;
use crate::source::Source;
use crate::{Format, ReadOptions, Result};

/// How far down an array of records is looked for, and how many are kept in mind.
const DEEPEST: usize = 3;
const MOST: usize = 64;
const USUAL_KEYS: [&str; 8] = ["features", "data", "results", "records", "items", "rows", "value", "hits"];

#[derive(Debug, Clone)]
pub(super) enum Form {
    /// One on each line, so that a broken one spoils no other.
    Lines,
    /// In the array under these keys of each top-level value. With no keys, an object is a record too.
    Under(Vec<String>),
    /// The file is one object, which is the record.
    Whole,
    /// The file is small and has its data by column or the like. These are its records.
    Turned(Arc<[String]>),
}

impl Form {
    /// Calls `each` with the text and the line of each record, until it returns false.
    pub fn records(&self, scanner: &mut Scanner, each: &mut dyn FnMut(&str, u64) -> bool) -> Result<()> {
        if let Form::Turned(records) = self {
            records.iter().zip(1..).all(|(record, number)| each(record, number));
            return Ok(());
        }
        while scanner.peek()?.is_some() {
            let goes_on = match self {
                Form::Under(keys) => under(scanner, keys, each)? && scanner.takes(b',').map(|_| true)?,
                Form::Whole => under(scanner, &[], each)?,
                _ => scanner.line().map(|(text, line)| each(text, line))?,
            };
            if !goes_on {
                break;
            }
        }
        Ok(())
    }
}

fn under(scanner: &mut Scanner, keys: &[String], each: &mut dyn FnMut(&str, u64) -> bool) -> Result<bool> {
    let (next, line) = (scanner.peek()?, scanner.line);
    let Some((wanted, keys)) = keys.split_first() else {
        let mut record = |scanner: &mut Scanner| scanner.value().map(|(text, line)| each(text, line));
        return if next == Some(b'[') { scanner.enter(|it, _| record(it)) } else { record(scanner) };
    };
    let mut is_found = false;
    let goes_on = next != Some(b'{')
        || scanner.enter(|it, key| match key.as_ref() == Some(wanted) {
            true if !std::mem::replace(&mut is_found, true) => under(it, keys, each),
            true => Err(format!("line {}: an object has the key {wanted:?} twice", it.line).into()),
            false => it.skip(0),
        })?;
    if is_found { Ok(goes_on) } else { Err(format!("line {line}: there is no key {wanted:?}").into()) }
}

/// Passes a value, and notes the keys of the arrays of objects in it, and whether it has an id.
fn look(
    scanner: &mut Scanner,
    keys: &mut Vec<String>,
    found: &mut Vec<Vec<String>>,
    has_id: &mut bool,
) -> Result<bool> {
    *has_id |= matches!(keys.as_slice(), [key] if ["id", "_id", "uuid"].contains(&key.to_lowercase().as_str()));
    match scanner.peek()? {
        Some(b'{') if keys.len() < DEEPEST => scanner.enter(|it, key| {
            keys.extend(key);
            look(it, keys, found, has_id).inspect(|_| drop(keys.pop()))
        }),
        Some(b'[') => {
            let mut has_objects = None;
            scanner.enter(|it, _| {
                has_objects = has_objects.or(Some(it.peek()? == Some(b'{')));
                it.skip(0)
            })?;
            let is_usual = keys.last().is_some_and(|key| USUAL_KEYS.contains(&key.as_str()));
            found.extend((has_objects.unwrap_or(is_usual) && found.len() < MOST).then(|| keys.clone()));
            Ok(true)
        }
        _ => scanner.skip(0),
    }
}

fn text<'a>(value: &Value<'a>) -> Option<Cow<'a, str>> {
    if let Value::Text(text) = value { Some(text.clone()) } else { None }
}

fn items<'v, 'a>(value: &'v Value<'a>) -> Option<&'v [Value<'a>]> {
    if let Value::Array(items) = value { Some(items) } else { None }
}

fn zipped<'a>(names: &Value<'a>, rows: &[Value<'a>]) -> Option<Vec<Value<'a>>> {
    let names: Vec<_> = items(names)?.iter().map(text).collect::<Option<_>>()?;
    let record = |row| {
        Some(Value::Object(
            names.iter().cloned().zip(items(row).filter(|it| it.len() == names.len())?.to_vec()).collect(),
        ))
    };
    rows.iter().map(record).collect()
}

/// The records with pandas's labels for them, unless those only count from 0.
fn indexed<'a>(mut records: Vec<Value<'a>>, labels: &[Value<'a>]) -> Vec<Value<'a>> {
    if labels.iter().zip(0_u64..).any(|(label, place)| label.cell().is_none_or(|it| it.text != place.to_string())) {
        for (record, label) in records.iter_mut().zip(labels) {
            let name = if record.get("index").is_some() { "level_0" } else { "index" };
            if let Value::Object(members) = record {
                members.insert(0, (name.into(), label.clone()));
            }
        }
    }
    records
}

fn of_arrays<'a>(rows: &[Value<'a>]) -> Option<(Vec<Value<'a>>, &'static str)> {
    if let [Value::Object(_), Value::Array(records)] = rows {
        return Some((records.clone(), "the records of the inner array, and nothing beside them"));
    }
    let numbered = (1..=items(rows.first()?)?.len()).map(|place| Value::Text(format!("column{place}").into()));
    let named = zipped(&rows[0], &rows[1..]).map(|records| (records, "arrays under a header"));
    named.or_else(|| Some((zipped(&Value::Array(numbered.collect()), rows)?, "arrays with no header")))
}

/// The records of a document that has them as arrays, by column, or by key, as pandas writes them.
fn turned<'a>(document: &Value<'a>) -> Option<(Vec<Value<'a>>, &'static str)> {
    let members = match document {
        Value::Array(rows) => return of_arrays(rows),
        Value::Object(members) => members,
        _ => return None,
    };
    if let Some((names, rows)) = document.get("columns").zip(document.get("data").and_then(items)) {
        let labels = document.get("index").and_then(items).unwrap_or_default();
        return Some((indexed(zipped(names, rows)?, labels), "arrays under a header"));
    }
    let parts = |value: &Value<'a>| match value {
        Value::Array(items) if items.iter().all(|it| it.cell().is_some()) => {
            Some(items.iter().map(|it| ("0".into(), it.clone())).collect())
        }
        Value::Object(members) => Some(members.clone()),
        _ => None,
    };
    let all: Vec<Vec<(Cow<'a, str>, Value<'a>)>> = members.iter().map(|it| parts(&it.1)).collect::<Option<_>>()?;
    let first = all.first().filter(|first| {
        !first.is_empty() && all.iter().all(|it| it.iter().map(|it| &it.0).eq(first.iter().map(|it| &it.0)))
    })?;
    // A column has values of one kind.
    let is_even = |values: &mut dyn Iterator<Item = &Value<'a>>| {
        values.filter(|it| **it != Value::Null).map(std::mem::discriminant).collect::<HashSet<_>>().len() < 2
    };
    let are_columns = all.iter().all(|own| is_even(&mut own.iter().map(|it| &it.1)));
    let are_records = (0..first.len()).all(|place| is_even(&mut all.iter().map(|own| &own[place].1)));
    if first.iter().all(|it| it.0.parse::<u64>().is_ok()) || are_columns && !are_records {
        let record = |row: usize| {
            Value::Object(members.iter().zip(&all).map(|(it, values)| (it.0.clone(), values[row].1.clone())).collect())
        };
        let is_keyed = matches!(members[0].1, Value::Object(_));
        let labels: Vec<_> = first.iter().filter(|_| is_keyed).map(|it| Value::Text(it.0.clone())).collect();
        return Some((indexed((0..first.len()).map(record).collect(), &labels), "JSON by column"));
    }
    let record = |((key, _), own): (&(Cow<'a, str>, _), &Vec<_>)| {
        Value::Object([vec![("key".into(), Value::Text(key.clone()))], own.clone()].concat())
    };
    (all.len() > 1 && first.iter().all(|it| it.0 != "key"))
        .then(|| (members.iter().zip(&all).map(record).collect(), "a record under each key"))
}

fn turn(source: &Source, options: &ReadOptions, notes: &mut Notes) -> Option<Form> {
    let mut scanner = Scanner::new(Text::open(&source.quiet(), options).ok()?);
    let (records, guess) = turned(&Parser::whole(scanner.value().ok()?.0).ok()?)
        .map(|(records, guess)| (records.iter().map(Value::to_string).collect(), guess))?;
    scanner.peek().ok()?.is_none().then(|| {
        notes.guess(guess);
        Form::Turned(records)
    })
}

pub(super) fn find(source: &Source, format: Format, context: &Context<'_>, notes: &mut Notes) -> Result<Form> {
    let keys = |path: &str| Form::Under(path.split('.').filter(|it| !it.is_empty()).map(str::to_owned).collect());
    let options = context.options;
    if let Some(path) = &options.records {
        return Ok(keys(path));
    }
    let mut scanner = Scanner::new(Text::open(&source.quiet(), options)?);
    if scanner.takes(b'[')? {
        let mut has_array = || -> Result<bool> {
            Ok(scanner.peek()? == Some(b'[')
                || scanner.skip(0)? && scanner.takes(b',')? && scanner.peek()? == Some(b'['))
        };
        return Ok(has_array().unwrap_or(false).then(|| turn(source, options, notes)).flatten().unwrap_or(keys(".")));
    }
    let (first, mut found, mut has_id) = (scanner.line, Vec::new(), false);
    let is_one_line = match look(&mut scanner, &mut Vec::new(), &mut found, &mut has_id) {
        Err(_) if format == Format::JsonLines => return Ok(Form::Lines),
        outcome => outcome.map(|_| scanner.line == first)?,
    };
    if scanner.peek()?.is_some() || format == Format::JsonLines {
        return Ok(if is_one_line { Form::Lines } else { keys(".") });
    }
    let is_earlier = |keys: &&Vec<String>| options.recalled("records") == Some(&keys.join("."));
    found.retain(|keys| is_earlier(&keys) || context.target.kind(&keys[0]).is_none());
    // A document with an id is a thing itself, and its arrays are its parts.
    found.retain(|keys| {
        !has_id || is_earlier(&keys) || keys.last().is_some_and(|it| it != "items" && USUAL_KEYS.contains(&it.as_str()))
    });
    let usual: Vec<_> =
        found.iter().filter(|keys| keys.last().is_some_and(|it| USUAL_KEYS.contains(&it.as_str()))).collect();
    let chosen = match (found.iter().find(is_earlier), found.as_slice(), usual.as_slice()) {
        (Some(keys), ..) | (_, [keys], _) | (_, _, &[keys]) => keys,
        (_, [], _) => return Ok(turn(source, options, notes).unwrap_or(Form::Whole)),
        _ => {
            let message = format!("it has several arrays of records: {}", listed(found.iter().map(|it| it.join("."))));
            return Err(unsettled(
                message,
                "choose one with --records KEY, or take it all as one row with --records .",
            ));
        }
    };
    notes.guess(format!("the records under {:?}, and nothing beside them", chosen.join(".")));
    notes.remember("records", chosen.join("."));
    Ok(Form::Under(chosen.clone()))
}
