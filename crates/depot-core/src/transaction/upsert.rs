//! Updating and inserting rows by a key, in bounded memory.
//!
//! The new rows and the table's keys are each sorted by the hash of the key, and merged. The new rows are then sorted
//! by the place of the row that they update; those that update none come last, in the order of their origins.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeBinaryArray, Int64Array, RecordBatch, UInt64Array};
use arrow::compute::SortOptions;
use arrow::datatypes::{Int64Type, SchemaRef, UInt64Type};
use depot_format::{DatasetName, FieldIds, FileStats, Predicate, Schema};
use futures::TryStreamExt;
use roaring::RoaringTreemap;

use super::draft::Tally;
use super::{Draft, Transaction};
use crate::conform::{Purpose, conform};
use crate::constraints::describe_row;
use crate::constraints::keys::{key_hashes, within};
use crate::error::Cause;
use crate::sorter::{Mark, Marks, Sorter};
use crate::{DataWriter, Result, RowFilter, RowPlace, Snapshot};

/// With more keys than this, any later row within their bounds is a conflict.
const MOST_KEPT: usize = 1 << 18;
const NO_FILE: i64 = i64::MAX;

/// Takes rows for [`Transaction::upsert`].
pub struct Upserter {
    /// The columns that the rows have.
    schema: Schema,
    arrow: SchemaRef,
    key: Vec<usize>,
    /// It only checks rows, if they have all the table's columns.
    whole: Option<DataWriter>,
    rows: Sorter,
    stats: FileStats,
    keys: Option<HashSet<u128>>,
}

/// The rows to delete, by file.
type Missing = BTreeMap<i64, RoaringTreemap>;

fn by_first(columns: usize) -> Sorter {
    Sorter::new((0..columns).map(|place| (place, SortOptions::default())).collect())
}

/// Two columns, and then those of `values`.
fn led_by(first: ArrayRef, second: UInt64Array, values: &RecordBatch) -> Result<RecordBatch> {
    let own = [("_depot_first", first, true), ("_depot_second", Arc::new(second) as ArrayRef, true)];
    let rest = values
        .schema_ref()
        .fields()
        .iter()
        .zip(values.columns())
        .map(|(it, values)| (it.name().as_str(), values.clone(), true));
    Ok(RecordBatch::try_from_iter_with_nullable(own.into_iter().chain(rest))?)
}

fn values(batch: &RecordBatch) -> Result<RecordBatch> {
    Ok(batch.project(&Vec::from_iter(2..batch.num_columns()))?)
}

impl Upserter {
    fn prepare(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let batch = conform(batch, &self.schema, &self.arrow, Purpose::Write)?;
        if let Some(place) = self.key.iter().find(|place| batch.column(**place).null_count() > 0) {
            let (column, problem) = (self.schema.fields[*place].name.clone(), "is in the key, and has no value".into());
            return Err(Cause::Column { column, problem }.into());
        }
        self.whole.iter().try_for_each(|writer| writer.check(&batch)).map(|()| batch)
    }

    /// Says whether [`Upserter::push`] would take these rows.
    #[doc(hidden)]
    pub fn check(&self, batch: &RecordBatch) -> Result<()> {
        self.prepare(batch).map(drop)
    }

    /// Takes rows, each with a number that says where it is from.
    pub fn push(&mut self, batch: &RecordBatch, origins: impl Iterator<Item = u64>) -> Result<()> {
        let batch = self.prepare(batch)?;
        let keys = batch.project(&self.key)?;
        let hashes: Vec<u128> = key_hashes(&keys).into_iter().flatten().collect();
        self.stats.merge(&FileStats::of(&keys));
        self.keys.iter_mut().for_each(|keys| keys.extend(&hashes));
        self.keys.take_if(|keys| keys.len() > MOST_KEPT);
        let hashes: Vec<u8> = hashes.into_iter().flat_map(u128::to_be_bytes).collect();
        let hashes = Arc::new(FixedSizeBinaryArray::try_new(16, hashes.into(), None)?);
        self.rows.push(&led_by(hashes, UInt64Array::from_iter_values(origins), &batch)?)
    }

    /// Gives each row the place of the one that it updates, and adds the others of the table to `missing`.
    fn pair(
        self,
        old: Marks,
        table: &Snapshot,
        missing: &mut Missing,
        describe: &dyn Fn(u64) -> String,
    ) -> Result<Sorter> {
        let (mut old, mut paired, mut last) = (old.sorted()?, by_first(2), None);
        let (mut next, place) = (old.next().transpose()?, |it: Mark| (table.files()[it.file].id(), it.position));
        for batch in self.rows.finish()? {
            let (batch, mut places) = (batch?, Vec::<RowPlace>::new());
            let origins = batch.column(1).as_primitive::<UInt64Type>().values();
            let key =
                |row| describe_row(self.key.iter().map(|it| (&self.schema.fields[*it], batch.column(it + 2))), row);
            for (row, hash) in batch.column(0).as_fixed_size_binary().iter().flatten().enumerate() {
                let (hash, mut found) = (u128::from_be_bytes(hash.try_into().unwrap_or_default()), None);
                if let Some((_, other)) = last.replace((hash, origins[row])).filter(|it| it.0 == hash) {
                    let (first, second) = (describe(other), describe(origins[row]));
                    return Err(
                        Cause::RepeatedKey(format!("{first} and {second} have the same key ({})", key(row))).into()
                    );
                }
                while let Some(mark) = next.filter(|mark| mark.hash <= hash) {
                    if mark.hash < hash {
                        missing.entry(place(mark).0).or_default().insert(mark.position);
                    } else if found.replace(place(mark)).is_some() {
                        let name = &table.version().dataset.name;
                        let problem = format!("{name} already has several rows with the key ({})", key(row));
                        return Err(Cause::RepeatedKey(problem).into());
                    }
                    next = old.next().transpose()?;
                }
                places.push(found.unwrap_or((NO_FILE, origins[row])));
            }
            let files = Arc::new(Int64Array::from_iter_values(places.iter().map(|it| it.0)));
            paired.push(&led_by(files, places.iter().map(|it| it.1).collect(), &values(&batch)?)?)?;
        }
        for mark in next.map(Ok).into_iter().chain(old) {
            let (file, position) = place(mark?);
            missing.entry(file).or_default().insert(position);
        }
        Ok(paired)
    }
}

impl Transaction {
    /// For rows that have `columns`, among them those of `key`. The table needs no constraint on it.
    pub async fn upserter(&mut self, name: &DatasetName, columns: &[String], key: &[String]) -> Result<Upserter> {
        let table = self.table_schema(name).await?;
        let absent = |column: &String, problem: &str| Cause::Column { column: column.clone(), problem: problem.into() };
        let field = |name: &String| {
            Ok(table.fields[table.position(name).ok_or_else(|| absent(name, "is not in the table"))?].clone())
        };
        let schema = Schema::new(columns.iter().map(field).collect::<Result<_>>()?);
        let place =
            |name: &String| schema.position(name).ok_or_else(|| absent(name, "is in the key, and is not given"));
        let mut key = key.iter().map(place).collect::<Result<Vec<_>, _>>()?;
        key.sort_unstable();
        key.dedup();
        if key.is_empty() {
            return Err(Cause::Refused("a key needs a column".into()).into());
        }
        let whole = if schema.fields.len() == table.fields.len() { Some(self.writer(name).await?) } else { None };
        let (arrow, keys) = (schema.to_arrow(FieldIds::With), Some(HashSet::new()));
        Ok(Upserter { schema, arrow, key, whole, rows: by_first(1), stats: FileStats::default(), keys })
    }

    /// Updates the rows that have these keys, in the columns that were given, and inserts the rest. A key may be there
    /// only once on each side. `describe` puts an origin into words.
    pub async fn upsert(
        &mut self,
        name: &DatasetName,
        mut rows: Upserter,
        deletes_missing: bool,
        describe: &(dyn Fn(u64) -> String + Sync),
    ) -> Result<()> {
        let mut editor = self.editor(name).await?;
        let key =
            Arc::new(Schema::new(rows.key.iter().map(|place| rows.schema.fields[*place].clone()).collect()).nullable());
        let bounds = Predicate::And(key.fields.iter().filter_map(|column| within(column, &rows.stats)).collect());
        let (table, mut old, mut missing) = (editor.snapshot().clone(), Marks::new(), Missing::new());
        let files = table.files().iter().enumerate();
        for (index, file) in files.filter(|(_, file)| deletes_missing || file.may_match(&bounds, table.schema())) {
            let mut batches = table.clone().with_schema(key.clone()).rows_of(file);
            while let Some((positions, batch)) = batches.try_next().await? {
                let mut marks = Vec::new();
                for (hash, position) in key_hashes(&batch).into_iter().zip(positions) {
                    match hash.filter(|hash| rows.keys.as_ref().is_none_or(|keys| keys.contains(hash))) {
                        Some(hash) => marks.push(Mark { hash, file: index, position }),
                        None => drop(missing.entry(file.id()).or_default().insert(position)),
                    }
                }
                old.push(&marks)?;
            }
        }
        let keys = rows.keys.take();
        for batch in rows.pair(old, &table, &mut missing, describe)?.finish()? {
            let batch = batch?;
            let files = batch.column(0).as_primitive::<Int64Type>().values();
            let positions = batch.column(1).as_primitive::<UInt64Type>().values();
            let places: Vec<RowPlace> =
                files.iter().copied().zip(positions.iter().copied()).take_while(|it| it.0 != NO_FILE).collect();
            editor.update(&places, &values(&batch.slice(0, places.len()))?).await?;
            editor.insert(&values(&batch.slice(places.len(), batch.num_rows() - places.len()))?).await?;
        }
        for (file, positions) in missing.into_iter().filter(|_| deletes_missing) {
            let mut places = positions.into_iter().map(|position| (file, position)).peekable();
            while places.peek().is_some() {
                editor.delete(&places.by_ref().take(1 << 16).collect::<Vec<_>>()).await?;
            }
        }
        let has_one = move |batch: &RecordBatch| {
            keys.as_ref().is_none_or(|keys| key_hashes(batch).iter().flatten().any(|it| keys.contains(it)))
        };
        match deletes_missing {
            true => self.record_read(table.version()),
            false => self.record_filtered_read(
                table.version(),
                RowFilter::new(key, bounds, has_one).meaning("that may have one of its keys".into()),
            ),
        }
        self.apply(name, editor.finish().await?).await?;
        let draft = Arc::unwrap_or_clone(self.table(name).await?);
        let tally = draft.tally(draft.rows_in_base());
        if !draft.is_cleared && tally != Tally::default() {
            self.keep(Draft { summary: Some(("upsert", tally)), ..draft });
        }
        Ok(())
    }
}

impl std::fmt::Debug for Upserter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Upserter").field("rows", &self.stats.rows).finish_non_exhaustive()
    }
}
