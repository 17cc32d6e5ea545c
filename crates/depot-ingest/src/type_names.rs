//! Types by their names in SQL, for the serde form of [`ReadOptions`](crate::ReadOptions).

use depot_core::{Field, FieldId, Type};

use crate::limits::DEEPEST_COLUMN;

/// A name that [`parse`] takes back.
pub(crate) fn name(kind: &Type) -> String {
    match kind {
        Type::List(element) => format!("{}[]", name(&element.kind)),
        Type::Map { key, value } => format!("MAP({}, {})", name(&key.kind), name(&value.kind)),
        Type::Struct(fields) => {
            let member = |field: &Field| format!("\"{}\" {}", field.name.replace('"', "\"\""), name(&field.kind));
            format!("STRUCT<{}>", fields.iter().map(member).collect::<Vec<_>>().join(", "))
        }
        _ => kind.to_string(),
    }
}

pub(crate) fn parse(text: &str) -> Option<Type> {
    nested(text, 0)
}

fn nested(text: &str, depth: usize) -> Option<Type> {
    let text = (depth <= DEEPEST_COLUMN).then(|| text.trim())?;
    let field =
        |name: &str, kind: &str, nullable: bool| Some(Field::new(FieldId(0), name, nested(kind, depth + 1)?, nullable));
    let inside = |word: &str| {
        let rest = text.split_at_checked(word.len()).filter(|it| it.0.eq_ignore_ascii_case(word))?.1.trim_start();
        let within = |open: char, close: char| rest.strip_prefix(open)?.strip_suffix(close);
        within('<', '>').or(within('(', ')'))
    };
    if let Some(element) = text.strip_suffix("[]").or(inside("ARRAY")) {
        return Some(Type::List(Box::new(field("element", element, true)?)));
    }
    if let Some(both) = inside("MAP") {
        let [key, value] = parts(both)[..] else { return None };
        let (key, value) = (field("key", key, false)?, field("value", value, true)?);
        return Some(Type::Map { key: Box::new(key), value: Box::new(value) });
    }
    if let Some(members) = inside("STRUCT") {
        let each = |text: &str| member(text.trim()).and_then(|(name, kind)| field(&name, kind, true));
        return parts(members).into_iter().map(each).collect::<Option<Vec<_>>>().map(Type::Struct);
    }
    scalar(&text.to_ascii_uppercase())
}

/// Splits at the commas that are outside brackets and quotes.
fn parts(text: &str) -> Vec<&str> {
    let (mut depth, mut is_quoted) = (0_i64, false);
    let is_border = |character: char| {
        match character {
            '"' => is_quoted = !is_quoted,
            '(' | '<' if !is_quoted => depth += 1,
            ')' | '>' if !is_quoted => depth -= 1,
            _ => {}
        }
        character == ',' && depth == 0 && !is_quoted
    };
    text.split(is_border).collect()
}

/// The name of a struct's field, and the text of its type.
fn member(text: &str) -> Option<(String, &str)> {
    let Some(quoted) = text.strip_prefix('"') else {
        return text.split_once(char::is_whitespace).map(|(name, kind)| (name.to_lowercase(), kind));
    };
    let mut end = quoted.find('"')?;
    while quoted[end..].starts_with("\"\"") {
        end += 2 + quoted[end + 2..].find('"')?;
    }
    Some((quoted[..end].replace("\"\"", "\""), &quoted[end + 1..]))
}

fn scalar(text: &str) -> Option<Type> {
    let (before, numbers, after) = match text.split_once('(') {
        Some((before, rest)) => {
            let (numbers, after) = rest.split_once(')')?;
            (before, numbers.split(',').map(|it| it.trim().parse::<u32>().ok()).collect::<Option<Vec<_>>>()?, after)
        }
        None => (text, Vec::new(), ""),
    };
    let words = before.split_whitespace().chain(after.split_whitespace()).collect::<Vec<_>>().join(" ");
    let decimal = |precision: u32, scale: u32| {
        let kind = Type::Decimal { precision: precision as u8, scale: scale as u8 };
        ((1..=38).contains(&precision) && scale <= precision).then_some(kind)
    };
    Some(match (words.as_str(), numbers.as_slice()) {
        ("BOOLEAN" | "BOOL", []) => Type::Boolean,
        ("TINYINT", []) => Type::Int8,
        ("SMALLINT" | "INT2", []) => Type::Int16,
        ("INT" | "INTEGER" | "INT4", []) => Type::Int32,
        ("BIGINT" | "INT8", []) => Type::Int64,
        ("TINYINT UNSIGNED" | "UTINYINT", []) => Type::Uint8,
        ("SMALLINT UNSIGNED" | "USMALLINT", []) => Type::Uint16,
        ("INT UNSIGNED" | "INTEGER UNSIGNED", []) => Type::Uint32,
        ("BIGINT UNSIGNED" | "UBIGINT", []) => Type::Uint64,
        ("REAL" | "FLOAT" | "FLOAT4", []) => Type::Float32,
        ("DOUBLE" | "DOUBLE PRECISION" | "FLOAT8", []) => Type::Float64,
        ("DECIMAL" | "NUMERIC", []) => decimal(38, 10)?,
        ("DECIMAL" | "NUMERIC", [precision]) => decimal(*precision, 0)?,
        ("DECIMAL" | "NUMERIC", [precision, scale]) => decimal(*precision, *scale)?,
        ("VARCHAR" | "TEXT" | "CHAR" | "STRING", [] | [_]) => Type::Text,
        ("BYTEA" | "BLOB" | "BINARY" | "VARBINARY", []) => Type::Binary,
        ("DATE", []) => Type::Date,
        ("TIME" | "TIME WITHOUT TIME ZONE", [] | [0..=6]) => Type::Time,
        ("TIMESTAMP" | "TIMESTAMP WITHOUT TIME ZONE" | "DATETIME", [] | [0..=6]) => Type::Timestamp,
        ("TIMESTAMP" | "TIMESTAMP WITHOUT TIME ZONE", [7..=9]) => Type::TimestampNs,
        ("TIMESTAMPTZ" | "TIMESTAMP WITH TIME ZONE", [] | [0..=6]) => Type::TimestampTz,
        ("TIMESTAMPTZ" | "TIMESTAMP WITH TIME ZONE", [7..=9]) => Type::TimestampTzNs,
        ("UUID", []) => Type::Uuid,
        ("JSON", []) => Type::Json,
        _ => return None,
    })
}
