//! Sorting batches in bounded memory. Sorted runs go to temporary files, and are merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{BufReader, BufWriter, Seek};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeBinaryArray, RecordBatch, UInt64Array};
use arrow::compute::{SortOptions, interleave_record_batch};
use arrow::datatypes::{DataType, UInt64Type};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use arrow::row::{OwnedRow, RowConverter, Rows, SortField};

use crate::error::Cause;
use crate::{Error, Result};

const RUN_MEMORY: usize = 64 << 20;
/// Each run that is being merged has one batch in memory, of about this size.
const BATCH_MEMORY: usize = 1 << 20;
/// This many runs of one size become one of the next.
const FAN_IN: usize = 32;

pub(crate) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// A stable sort by some of the columns.
pub(crate) struct Sorter {
    keys: Vec<(usize, SortOptions)>,
    run_memory: usize,
    held: Vec<RecordBatch>,
    held_bytes: usize,
    batch_rows: usize,
    /// Oldest first, each with the number of merges that made it.
    runs: Vec<(u32, std::fs::File)>,
}

fn temporary(error: ArrowError) -> Error {
    match error {
        ArrowError::IoError(_, source) => Cause::Temporary(source).into(),
        other => other.into(),
    }
}

/// The same rows. A view array may share buffers that are far larger than its own values.
pub(crate) fn compact(batch: &RecordBatch) -> Result<RecordBatch> {
    let compact = |column: &ArrayRef| -> ArrayRef {
        match column.data_type() {
            DataType::Utf8View => Arc::new(column.as_string_view().gc()),
            DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
            _ => column.clone(),
        }
    };
    Ok(RecordBatch::try_new(batch.schema(), batch.columns().iter().map(compact).collect())?)
}

fn key_rows(keys: &[(usize, SortOptions)], converter: &mut Option<RowConverter>, batch: &RecordBatch) -> Result<Rows> {
    let columns: Vec<ArrayRef> = keys.iter().map(|(index, _)| batch.column(*index).clone()).collect();
    let field =
        |(column, key): (&ArrayRef, &(_, SortOptions))| SortField::new_with_options(column.data_type().clone(), key.1);
    let converter = match converter {
        Some(converter) => converter,
        none => none.insert(RowConverter::new(columns.iter().zip(keys).map(field).collect())?),
    };
    Ok(converter.convert_columns(&columns)?)
}

impl Sorter {
    pub fn new(keys: Vec<(usize, SortOptions)>) -> Self {
        Self { keys, run_memory: RUN_MEMORY, held: Vec::new(), held_bytes: 0, batch_rows: 8192, runs: Vec::new() }
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let batch = compact(batch)?;
        // Sorting takes a key and an index for each row.
        self.held_bytes += batch.get_array_memory_size() + 48 * batch.num_rows();
        self.held.push(batch);
        if self.held_bytes < self.run_memory {
            return Ok(());
        }
        let (mut level, mut run) = (0, spill(self.sort_held()?)?);
        while self.runs.iter().rev().take_while(|(other, _)| *other == level).count() + 1 >= FAN_IN {
            let mut peers = self.runs.split_off(self.runs.len() + 1 - FAN_IN);
            peers.push((level, run));
            (level, run) = (level + 1, spill(self.merge(peers, None)?)?);
        }
        self.runs.push((level, run));
        Ok(())
    }

    /// All the rows, in order.
    pub fn finish(mut self) -> Result<Batches> {
        let (last, runs) = (self.sort_held()?, std::mem::take(&mut self.runs));
        if runs.is_empty() { Ok(last) } else { self.merge(runs, Some(last)) }
    }

    fn sort_held(&mut self) -> Result<Batches> {
        let (held, bytes, mut converter) = (std::mem::take(&mut self.held), std::mem::take(&mut self.held_bytes), None);
        let keys = held.iter().map(|batch| key_rows(&self.keys, &mut converter, batch)).collect::<Result<Vec<_>>>()?;
        let mut order: Vec<(usize, usize)> = held
            .iter()
            .enumerate()
            .flat_map(|(index, batch)| (0..batch.num_rows()).map(move |row| (index, row)))
            .collect();
        order.sort_by_key(|(index, row)| keys[*index].row(*row));
        self.batch_rows =
            (order.len() * BATCH_MEMORY).checked_div(bytes).unwrap_or(usize::MAX).clamp(1, self.batch_rows);
        let step = self.batch_rows;
        Ok(Box::new((0..order.len()).step_by(step).map(move |start| {
            let places = &order[start..order.len().min(start + step)];
            compact(&interleave_record_batch(&held.iter().collect::<Vec<_>>(), places)?)
        })))
    }

    fn merge(&self, runs: Vec<(u32, std::fs::File)>, last: Option<Batches>) -> Result<Batches> {
        let open = |(_, file)| -> Result<Batches> {
            let batches = StreamReader::try_new(BufReader::new(file), None).map_err(temporary)?;
            Ok(Box::new(batches.map(|batch| batch.map_err(temporary))))
        };
        let sources = runs.into_iter().map(open).chain(last.map(Ok)).collect::<Result<Vec<_>>>()?;
        let (keys, batch_rows) = (self.keys.clone(), self.batch_rows);
        let cursors = sources.iter().map(|_| None).collect();
        let mut merge = Merge { keys, batch_rows, converter: None, sources, cursors, heads: BinaryHeap::new() };
        (0..merge.sources.len()).try_for_each(|source| merge.refill(source))?;
        Ok(Box::new(std::iter::from_fn(move || merge.next_batch().transpose())))
    }
}

fn spill(batches: Batches) -> Result<std::fs::File> {
    let (mut file, mut writer) = (tempfile::tempfile().map_err(Cause::Temporary)?, None);
    for batch in batches {
        let batch = batch?;
        let writer = match &mut writer {
            Some(writer) => writer,
            none => none.insert(StreamWriter::try_new(BufWriter::new(&file), batch.schema_ref()).map_err(temporary)?),
        };
        writer.write(&batch).map_err(temporary)?;
    }
    if let Some(mut writer) = writer.take() {
        writer.finish().and_then(|()| writer.flush()).map_err(temporary)?;
    }
    drop(writer);
    file.rewind().map_err(Cause::Temporary)?;
    Ok(file)
}

struct Merge {
    keys: Vec<(usize, SortOptions)>,
    batch_rows: usize,
    converter: Option<RowConverter>,
    sources: Vec<Batches>,
    /// The batch that each source is in, its keys, and its next row.
    cursors: Vec<Option<(RecordBatch, Rows, usize)>>,
    heads: BinaryHeap<Reverse<(OwnedRow, usize)>>,
}

impl Merge {
    fn refill(&mut self, source: usize) -> Result<()> {
        self.cursors[source] = None;
        if let Some(batch) = self.sources[source].next().transpose()? {
            let keys = key_rows(&self.keys, &mut self.converter, &batch)?;
            self.heads.push(Reverse((keys.row(0).owned(), source)));
            self.cursors[source] = Some((batch, keys, 0));
        }
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let (mut batches, mut slots, mut places) = (Vec::new(), vec![None; self.sources.len()], Vec::new());
        while places.len() < self.batch_rows
            && let Some(Reverse((_, source))) = self.heads.pop()
            && let Some((batch, keys, row)) = &mut self.cursors[source]
        {
            let slot = *slots[source].get_or_insert_with(|| {
                batches.push(batch.clone());
                batches.len() - 1
            });
            let rival = self.heads.peek().map(|Reverse((key, source))| (key.row(), *source));
            while *row < keys.num_rows()
                && places.len() < self.batch_rows
                && rival.is_none_or(|rival| (keys.row(*row), source) < rival)
            {
                places.push((slot, *row));
                *row += 1;
            }
            if *row < keys.num_rows() {
                self.heads.push(Reverse((keys.row(*row).owned(), source)));
            } else {
                slots[source] = None;
                self.refill(source)?;
            }
        }
        if places.is_empty() {
            return Ok(None);
        }
        compact(&interleave_record_batch(&batches.iter().collect::<Vec<_>>(), &places)?).map(Some)
    }
}

/// A row of some list of files, and a hash that stands for its values.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Mark {
    pub hash: u128,
    pub file: usize,
    pub position: u64,
}

/// Brings the rows with equal hashes together, in the order in which they came.
pub(crate) struct Marks(Sorter);

impl Marks {
    pub fn new() -> Self {
        Self(Sorter::new(vec![(0, SortOptions::default())]))
    }

    pub fn push(&mut self, marks: &[Mark]) -> Result<()> {
        let hashes: Vec<u8> = marks.iter().flat_map(|mark| mark.hash.to_be_bytes()).collect();
        let columns: [(_, ArrayRef); 3] = [
            ("hash", Arc::new(FixedSizeBinaryArray::try_new(16, hashes.into(), None)?)),
            ("file", Arc::new(UInt64Array::from_iter_values(marks.iter().map(|mark| mark.file as u64)))),
            ("position", Arc::new(UInt64Array::from_iter_values(marks.iter().map(|mark| mark.position)))),
        ];
        self.0.push(&RecordBatch::try_from_iter(columns)?)
    }

    pub fn sorted(self) -> Result<impl Iterator<Item = Result<Mark>> + Send> {
        let marks = |batch: RecordBatch| {
            let [files, positions] = [1, 2].map(|index| batch.column(index).as_primitive::<UInt64Type>().values());
            let mark = |(row, hash): (usize, &[u8])| {
                let hash = u128::from_be_bytes(hash.try_into().unwrap_or_default());
                Ok(Mark { hash, file: files[row] as usize, position: positions[row] })
            };
            batch.column(0).as_fixed_size_binary().iter().flatten().enumerate().map(mark).collect()
        };
        Ok(self.0.finish()?.flat_map(move |batch| batch.map_or_else(|error| vec![Err(error)], marks)))
    }

    pub fn visit(self, mut visit: impl FnMut(Mark)) -> Result<()> {
        self.sorted()?.try_for_each(|mark| mark.map(&mut visit))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::StringViewArray;

    use super::*;

    #[test]
    fn any_amount_of_spilling_gives_the_order_of_a_stable_sort() {
        let rows: Vec<(Option<String>, u64)> =
            (0..9000).map(|n| ((n % 11 > 0).then(|| format!("a key of some length {}", n * 7919 % 101)), n)).collect();
        let mut expected = rows.clone();
        expected.sort_by(|a, b| b.0.cmp(&a.0));
        for run_memory in [1, 20_000, usize::MAX] {
            let mut sorter = Sorter { run_memory, ..Sorter::new(vec![(0, SortOptions::new(true, false))]) };
            for chunk in rows.chunks(7) {
                let keys: ArrayRef = Arc::new(chunk.iter().map(|it| it.0.as_deref()).collect::<StringViewArray>());
                let numbers: ArrayRef = Arc::new(UInt64Array::from_iter_values(chunk.iter().map(|it| it.1)));
                let columns = [("key", keys, true), ("number", numbers, false)];
                sorter.push(&RecordBatch::try_from_iter_with_nullable(columns).unwrap()).unwrap();
            }
            assert!(sorter.runs.len() < 2 * FAN_IN && sorter.runs.is_empty() == (run_memory == usize::MAX));
            let numbers =
                |batch: Result<RecordBatch>| batch.unwrap().column(1).as_primitive::<UInt64Type>().values().to_vec();
            let found: Vec<u64> = sorter.finish().unwrap().flat_map(numbers).collect();
            assert_eq!(found, expected.iter().map(|it| it.1).collect::<Vec<_>>());
        }
    }
}
