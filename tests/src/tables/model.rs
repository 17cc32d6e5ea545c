//! A table in memory, with values and predicates that are hard on statistics.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use depot_core::Scalar;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

pub type Value = Option<Scalar>;

/// The types of each family, from narrow to wide.
pub const FAMILIES: [&[&str]; 6] = [
    &["TINYINT", "INT", "BIGINT"],
    &["REAL", "DOUBLE"],
    &["DECIMAL(9, 2)", "DECIMAL(18, 2)", "DECIMAL(38, 2)"],
    &["VARCHAR"],
    &["TIMESTAMP"],
    &["INT UNSIGNED", "BIGINT UNSIGNED"],
];

#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    pub name: String,
    pub family: usize,
    pub width: usize,
    pub default: Value,
}

impl Column {
    pub fn kind(&self) -> &'static str {
        FAMILIES[self.family][self.width]
    }

    pub fn value(&self, random: &mut StdRng) -> Value {
        let ints = |random: &mut StdRng, values: &[i128]| Scalar::Int(*values.choose(random).unwrap());
        let small = random.random_range(-3..4);
        Some(match self.kind() {
            _ if random.random_ratio(1, 7) => return None,
            "TINYINT" => ints(random, &[small, small, -128, 127]),
            "INT" => ints(random, &[small, 128, i32::MIN.into(), i32::MAX.into()]),
            "BIGINT" => ints(random, &[small, 1 << 53, (1 << 53) + 1, -i128::from(i64::MAX), i64::MAX.into()]),
            "INT UNSIGNED" => ints(random, &[small.abs(), 1 << 31, u32::MAX.into()]),
            "BIGINT UNSIGNED" => ints(random, &[small.abs(), 1 << 31, 1 << 63, u64::MAX.into()]),
            "DECIMAL(9, 2)" => ints(random, &[small, small * 100, 999_999_999]),
            "DECIMAL(18, 2)" => ints(random, &[small, -(10_i128.pow(18) - 1), (1 << 53) + 1]),
            "DECIMAL(38, 2)" => ints(random, &[small, 10_i128.pow(37) + small, 1 - 10_i128.pow(38)]),
            "TIMESTAMP" => ints(random, &[small, small * 86_400_000_000, 1_900_000_000_000_100 + small]),
            "VARCHAR" => {
                let stem = ["", "a", &"k".repeat(63), &"k".repeat(200), &"\u{10ffff}".repeat(20), "Ö"]
                    .choose(random)
                    .unwrap()
                    .to_string();
                Scalar::Text(stem + ["", "a", "é", "z"].choose(random).unwrap())
            }
            kind => {
                let tenth = if kind == "REAL" { f64::from(0.3_f32) } else { 0.3 };
                let floats = [small as f64, tenth, f64::from(0.3_f32), f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
                Scalar::Float(*floats.choose(random).unwrap())
            }
        })
    }

    pub fn literal(&self, value: &Value) -> String {
        let text = match (value, self.family) {
            (None, _) => return format!("CAST(NULL AS {})", self.kind()),
            (Some(Scalar::Int(digits)), 2) => {
                format!("{}{}.{:02}", if *digits < 0 { "-" } else { "" }, digits.abs() / 100, digits.abs() % 100)
            }
            (Some(Scalar::Int(micros)), 4) => return format!("to_timestamp_micros({micros})"),
            (Some(Scalar::Int(number)), _) => number.to_string(),
            (Some(Scalar::Float(number)), _) => number.to_string(),
            (Some(Scalar::Text(text)), _) => return format!("'{text}'"),
            _ => unreachable!(),
        };
        format!("CAST('{text}' AS {})", self.kind())
    }
}

/// Every table also has a column `id`, which is the key of `rows`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Table {
    pub columns: Vec<Column>,
    pub rows: BTreeMap<i64, Vec<Value>>,
}

pub enum Predicate {
    Compare(usize, &'static str, Value),
    In(usize, Vec<Value>),
    IsNull(usize),
    Ids(i64, i64),
    Not(Box<Predicate>),
    Both(Box<Predicate>, &'static str, Box<Predicate>),
}

impl Predicate {
    pub fn random(table: &Table, random: &mut StdRng, depth: u32) -> Self {
        let place = random.random_range(0..table.columns.len());
        let present: Vec<&Value> = table.rows.values().map(|row| &row[place]).collect();
        let value = |random: &mut StdRng| match present.choose(random).filter(|_| random.random_bool(0.6)) {
            Some(value) => (*value).clone(),
            None => table.columns[place].value(random),
        };
        let inner = |random: &mut StdRng| Box::new(Self::random(table, random, depth + 1));
        match random.random_range(0..if depth < 2 { 11 } else { 8 }) {
            0..5 => Self::Compare(place, ["=", "=", "<>", "<", "<=", ">", ">="].choose(random).unwrap(), value(random)),
            5 => Self::In(place, (0..random.random_range(1..7)).map(|_| value(random)).collect()),
            6 => Self::IsNull(place),
            7 => {
                let first = random.random_range(0..=table.rows.keys().last().copied().unwrap_or(0));
                Self::Ids(first, first + random.random_range(0..9))
            }
            8 => Self::Not(inner(random)),
            _ => Self::Both(inner(random), ["AND", "OR"].choose(random).unwrap(), inner(random)),
        }
    }

    pub fn sql(&self, table: &Table) -> String {
        let column = |place: &usize| &table.columns[*place];
        match self {
            Self::Compare(at, operator, value) => {
                format!("{} {operator} {}", column(at).name, column(at).literal(value))
            }
            Self::In(at, values) => {
                let values: Vec<String> = values.iter().map(|value| column(at).literal(value)).collect();
                format!("{} IN ({})", column(at).name, values.join(", "))
            }
            Self::IsNull(at) => format!("{} IS NULL", column(at).name),
            Self::Ids(first, last) => format!("id BETWEEN {first} AND {last}"),
            Self::Not(inner) => format!("NOT ({})", inner.sql(table)),
            Self::Both(left, word, right) => format!("({}) {word} ({})", left.sql(table), right.sql(table)),
        }
    }

    /// SQL's three values. NaN equals itself, and is above every number.
    fn truth(&self, id: i64, row: &[Value]) -> Option<bool> {
        let order = |at: &usize, value: &Value| row[*at].as_ref()?.partial_cmp(value.as_ref()?);
        let any = |truths: Vec<Option<bool>>| {
            if truths.contains(&Some(true)) { Some(true) } else { (!truths.contains(&None)).then_some(false) }
        };
        match self {
            Self::Compare(at, operator, value) => Some(match order(at, value)? {
                Ordering::Less => operator.contains('<'),
                Ordering::Equal => operator.contains('='),
                Ordering::Greater => operator.contains('>'),
            }),
            Self::In(at, values) => any(values.iter().map(|value| Some(order(at, value)?.is_eq())).collect()),
            Self::IsNull(at) => Some(row[*at].is_none()),
            Self::Ids(first, last) => Some((*first..=*last).contains(&id)),
            Self::Not(inner) => inner.truth(id, row).map(|it| !it),
            Self::Both(left, "OR", right) => any(vec![left.truth(id, row), right.truth(id, row)]),
            Self::Both(left, _, right) => {
                any([left, right].map(|it| it.truth(id, row).map(|it| !it)).into()).map(|it| !it)
            }
        }
    }

    pub fn ids(&self, table: &Table) -> Vec<i64> {
        table.rows.iter().filter(|(id, row)| self.truth(**id, row) == Some(true)).map(|(id, _)| *id).collect()
    }
}
