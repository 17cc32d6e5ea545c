//! Queries that are worth running on a dataset, from its profile and from what it joins with.

use async_trait::async_trait;
use depot_core::{DatasetName, Field, View, quote_identifier};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::members::Member;
use crate::search::words;
use crate::table::{json_rows, table, texts};
use crate::task::Answer;
use crate::{Preview, Primitive, Request, Result, Task};

/// A column with at most this many distinct values is something to group by.
const FEW: u64 = 50;
/// A join with a lower score is likely to be an accident.
const CONVINCING: f64 = 0.15;

#[derive(Deserialize)]
struct Column {
    column: String,
    rows: u64,
    nulls: u64,
    distinct: Option<u64>,
    key: Option<String>,
    mean: Option<f64>,
    kind: Option<String>,
}

#[derive(Deserialize)]
struct Join {
    column: String,
    other_dataset: DatasetName,
    other_column: String,
    inclusion: Option<String>,
    score: f64,
}

fn items<T: DeserializeOwned>(preview: &Preview) -> Result<Vec<T>> {
    json_rows(&preview.rows)?.iter().map(|row| Ok(serde_json::from_str(row)?)).collect()
}

/// Whether a column's name says that its numbers are labels, and no quantities.
pub(crate) fn is_label(column: &str) -> bool {
    words(column)
        .last()
        .is_some_and(|word| ["id", "key", "code", "no", "number", "index", "zip"].contains(&word.as_str()))
}

pub(crate) struct Suggesting;

#[async_trait]
impl Primitive for Suggesting {
    fn arguments(&self) -> &[&str] {
        &["dataset"]
    }

    fn needs(&self, request: &Request) -> Result<Vec<Request>> {
        let dataset = request.needed("dataset")?;
        Ok(["profile", "related"].map(|primitive| Request::new(primitive).with("dataset", dataset)).into())
    }

    async fn open(&self, view: View, request: &Request, inputs: &[Preview]) -> Result<Box<dyn Task>> {
        let ([profile, related], member) = (<&[Preview; 2]>::try_from(inputs)?, Member::named(&view, request).await?);
        let at = request
            .needed("dataset")?
            .contains('@')
            .then(|| format!(" AT (VERSION => {})", member.version.version.number));
        let from = member.version.dataset.name.quoted() + &at.unwrap_or_default();
        let all = [joins(&view, &from, &member, &items(related)?).await?, summaries(&from, &member, &items(profile)?)]
            .concat();
        let rows = table([
            ("kind", texts(&all, |it| Some(it.0))),
            ("question", texts(&all, |it| Some(&it.1))),
            ("sql", texts(&all, |it| Some(&it.2))),
        ])?;
        Ok(Box::new(Answer("suggestions", Preview::new(rows, profile.confidence.midpoint(related.confidence)))))
    }
}

type Suggestion = (&'static str, String, String);

async fn joins(view: &View, from: &str, member: &Member, edges: &[Join]) -> Result<Vec<Suggestion>> {
    let (mut all, mut seen) = (Vec::new(), Vec::new());
    for Join { column, other_dataset, other_column, inclusion, .. } in edges.iter().filter(|it| it.score >= CONVINCING)
    {
        if seen.contains(&other_dataset) || seen.len() >= 3 {
            continue;
        }
        seen.push(other_dataset);
        let (other, own, theirs) = (other_dataset.quoted(), quote_identifier(column), quote_identifier(other_column));
        let Some(joined) = Member::of(view, view.resolve(&other_dataset.clone().into()).await?).await? else {
            continue;
        };
        // No two columns of the result have one name.
        let item = |Field { name, .. }: &Field| match member.schema.position(name) {
            Some(_) => {
                format!(", b.{} AS {}", quote_identifier(name), quote_identifier(&format!("{name} in {other_dataset}")))
            }
            None => format!(", b.{}", quote_identifier(name)),
        };
        let more: String = joined.schema.fields.iter().filter(|it| it.name != *other_column).map(item).collect();
        let sql = format!("SELECT a.*{more} FROM {from} a JOIN {other} b ON a.{own} = b.{theirs} LIMIT 100");
        all.push(("join", format!("What does {other_dataset} say about each {column}?"), sql));
        if inclusion.as_deref().is_none_or(|it| it == "other in column") {
            let sql = format!(
                "SELECT * FROM {from} a WHERE NOT EXISTS (SELECT 1 FROM {other} b WHERE b.{theirs} = a.{own}) LIMIT 100"
            );
            all.push(("check", format!("Which rows have no match in {other_dataset}?"), sql));
        }
    }
    Ok(all)
}

fn summaries(from: &str, member: &Member, columns: &[Column]) -> Vec<Suggestion> {
    use crate::sketch::Class::{Boolean, Date, Integer, Text, Timestamp};
    let class = |it: &Column| member.class(member.schema.position(&it.column)?);
    let is_few = |it: &Column| it.distinct.is_some_and(|distinct| (2..=FEW.min(it.rows / 2)).contains(&distinct));
    let is_measure = |it: &&Column| {
        it.mean.is_some()
            && it.kind.is_none()
            && !is_label(&it.column)
            && (it.key.is_none() || class(it) != Some(Integer))
    };
    let measure = columns.iter().filter(is_measure).max_by_key(|it| it.distinct).map(|it| &it.column);
    let values = measure.map_or("count(*) AS row_count".to_owned(), |it| {
        format!("count(*) AS row_count, avg({}) AS {}", quote_identifier(it), quote_identifier(&format!("mean {it}")))
    });
    let (what, mut all) = (measure.map_or("the number of rows", String::as_str), Vec::new());
    for Column { column, .. } in columns
        .iter()
        .filter(|it| is_few(it) && (matches!(class(it), Some(Text | Boolean)) || it.kind.is_some()))
        .take(2)
    {
        let sql = format!("SELECT {}, {values} FROM {from} GROUP BY 1 ORDER BY 2 DESC", quote_identifier(column));
        all.push(("group", format!("How does {what} differ by {column}?"), sql));
    }
    if let Some(Column { column, .. }) =
        columns.iter().find(|it| matches!(class(it), Some(Date | Timestamp { .. })) && it.distinct > Some(1))
    {
        let sql = format!(
            "SELECT date_trunc('month', {}) AS {}, {values} FROM {from} GROUP BY 1 ORDER BY 1",
            quote_identifier(column),
            quote_identifier(&format!("month of {column}"))
        );
        all.push(("trend", format!("How does {what} change with {column}?"), sql));
    }
    if let Some(column) = measure {
        all.push((
            "top",
            format!("Which rows have the highest {column}?"),
            format!("SELECT * FROM {from} ORDER BY {} DESC NULLS LAST LIMIT 10", quote_identifier(column)),
        ));
    }
    if let Some(Column { column, .. }) = columns.iter().find(|it| it.key.as_deref() == Some("likely")) {
        let sql = format!(
            "SELECT {0}, count(*) AS row_count FROM {from} WHERE {0} IS NOT NULL GROUP BY 1 HAVING count(*) > 1 LIMIT 100",
            quote_identifier(column)
        );
        all.push(("check", format!("Is {column} really a key?"), sql));
    }
    if let Some(Column { column, .. }) =
        columns.iter().filter(|it| it.nulls > 0 && it.nulls * 2 < it.rows).min_by_key(|it| it.nulls)
    {
        all.push((
            "check",
            format!("Which rows lack {column}?"),
            format!("SELECT * FROM {from} WHERE {} IS NULL LIMIT 100", quote_identifier(column)),
        ));
    }
    all.push(("sample", "What do its rows look like?".to_owned(), format!("SELECT * FROM {from} LIMIT 10")));
    all
}
