//! Seeded properties of the pure rules.
#![cfg(test)]

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, Float64Array, Int64Array, RecordBatch, StringViewArray};
use depot_format::checksum::{BLOCK, Table, TableBuilder, crc32};
use depot_format::*;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

type Row = (Option<i64>, Option<f64>, Option<String>, Option<Vec<u8>>);

/// Values are few and extreme, so that they meet each other and the limits of shortened bounds.
fn row() -> impl Strategy<Value = Row> {
    let long = |unit: &'static str| {
        (60..70_usize, "[a-c]?").prop_map(move |(bytes, end)| unit.repeat(bytes / unit.len()) + &end)
    };
    (
        option::of(select(vec![i64::MIN, -1, 0, 1, i64::MAX])),
        option::of(select(vec![f64::NAN, -f64::NAN, f64::NEG_INFINITY, -0.0, 0.0, 1.5, f64::INFINITY])),
        option::of(prop_oneof!["[a-c]{0,2}", long("b"), long("é"), long("\u{10ffff}"), long("\u{d7ff}")]),
        option::of(
            (select(vec![0_u8, 7, 255]), select(vec![0, 1, 64, 65, 70])).prop_map(|(byte, count)| vec![byte; count]),
        ),
    )
}

fn batch(rows: &[Row]) -> RecordBatch {
    let kinds = [Type::Int64, Type::Float64, Type::Text, Type::Binary];
    let fields = (1..).zip(kinds).map(|(id, kind)| Field::new(FieldId(id), format!("c{id}"), kind, true));
    let columns: Vec<ArrayRef> = vec![
        Arc::new(rows.iter().map(|row| row.0).collect::<Int64Array>()),
        Arc::new(rows.iter().map(|row| row.1).collect::<Float64Array>()),
        Arc::new(rows.iter().map(|row| row.2.as_deref()).collect::<StringViewArray>()),
        Arc::new(rows.iter().map(|row| row.3.as_deref()).collect::<BinaryViewArray>()),
    ];
    RecordBatch::try_new(Schema::new(fields.collect()).to_arrow(FieldIds::With), columns).unwrap()
}

fn digest(batches: &[RecordBatch]) -> Digest {
    let mut digest = Digest::default();
    batches.iter().for_each(|batch| digest.add(batch));
    digest
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn statistics_never_hide_a_row(first in vec(row(), 0..3), second in vec(row(), 1..3), operands in row()) {
        use Comparison::*;
        let mut stats = FileStats::of(&batch(&first));
        stats.merge(&FileStats::of(&batch(&second)));
        let stats: FileStats = serde_json::from_str(&serde_json::to_string(&stats).unwrap()).unwrap();
        let (rows, operands) = (batch(&[first, second].concat()), batch(&[operands]));
        for (id, (column, operand)) in (1..).map(FieldId).zip(rows.columns().iter().zip(operands.columns())) {
            let values: Vec<_> = (0..column.len()).map(|row| Scalar::from_array(column, row)).collect();
            prop_assert_eq!(Predicate::IsNull(id).may_match(&stats), values.iter().any(Option::is_none));
            prop_assert_eq!(Predicate::IsNotNull(id).may_match(&stats), values.iter().any(Option::is_some));
            let Some(operand) = Scalar::from_array(operand, 0) else { continue };
            for comparison in [Eq, NotEq, Lt, LtEq, Gt, GtEq] {
                let matches = values.iter().flatten().any(|value| comparison.accepts(value.partial_cmp(&operand).unwrap()));
                let may_match = Predicate::Compare(id, comparison, operand.clone()).may_match(&stats);
                prop_assert!(may_match || !matches, "{:?} {:?} {:?}", values, comparison, operand);
                prop_assert!(id.0 != 1 || comparison == Eq || may_match == matches, "integer bounds are tight");
            }
        }
    }

    #[test]
    fn a_digest_ignores_order_and_sees_every_change(rows in vec(row(), 1..6), other in row(), cut in 0..6_usize) {
        let (whole, cut) = (batch(&rows), cut % rows.len());
        let expected = digest(std::slice::from_ref(&whole));
        prop_assert_eq!(digest(&[whole.slice(cut, rows.len() - cut), whole.slice(0, cut)]), expected);
        prop_assert_ne!(digest(&[whole.clone(), whole.slice(cut, 1)]), expected);
        let mut changed = rows.clone();
        changed[cut] = other;
        prop_assert_eq!(digest(&[batch(&changed)]) == expected, batch(&changed) == whole);
    }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn a_flipped_bit_is_found_by_exactly_the_reads_that_touch_its_block(
        length in prop_oneof![1..3 * BLOCK, Just(BLOCK), Just(2 * BLOCK)],
        piece in 1000..100_000_usize,
        flipped in any::<u64>(),
        reads in vec((any::<u64>(), 1..BLOCK), 1..4),
    ) {
        let mut body: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
        let mut builder = TableBuilder::default();
        body.chunks(piece).for_each(|piece| builder.update(piece));
        let (start, tail) = builder.finish();
        let object = StoredObject { key: ObjectKey::log(1), bytes: start + tail.len() as u64, tail: start, tail_crc32: crc32(&tail) };
        let table = Table::from_tail(&object, &tail).unwrap();
        prop_assert!(Table::from_tail(&object, &tail[1..]).is_err());

        let flipped = flipped % length;
        body[flipped as usize] ^= 4;
        let reads: Vec<_> = reads.iter().map(|(start, count)| start % length..length.min(start % length + count)).collect();
        let runs = table.cover_all(&reads);
        prop_assert!(reads.iter().all(|read| runs.iter().any(|run| run.start <= read.start && read.end <= run.end)));
        for run in runs {
            let outcome = table.verify(&run, &body[run.start as usize..run.end as usize]);
            prop_assert_eq!(outcome.is_err(), run.contains(&flipped));
        }
    }
}

#[test]
fn damaged_or_later_metadata_is_never_misread() {
    let changes = vec![Change::Put(Record::Namespace(Namespace::new("main", "o")))];
    let counters = Counters { next_id: 12, next_row_id: 34 };
    let segment = Segment { scope: Scope(0), commit: CommitId(56), counters, changes, files: Vec::new() };
    let bytes = segment.encode(&Requirements::default()).unwrap();
    assert_eq!(Segment::decode(&bytes).unwrap(), segment);
    for index in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[index] ^= 1;
        assert!(Segment::decode(&damaged).ok().is_none_or(|read| read == segment), "byte {index}");
        assert!(Segment::decode(&bytes[..index]).is_err());
    }
    let refusal = |format, features| {
        Segment::decode(&segment.encode(&Requirements { format, features }).unwrap()).unwrap_err().to_string()
    };
    assert!(refusal(2, Vec::new()).contains("format version 2"));
    assert!(refusal(1, vec!["teleport".into()]).contains("teleport"));
}

#[test]
fn a_digest_tells_null_and_empty_apart_at_every_level() {
    use arrow::array::{ListArray, StructArray};
    use arrow::buffer::{NullBuffer, OffsetBuffer};
    let field = |array: &ArrayRef| Arc::new(arrow::datatypes::Field::new("a", array.data_type().clone(), true));
    let wrap = |inner: ArrayRef, is_list: bool, is_valid: bool, length: usize| -> ArrayRef {
        let nulls = Some(NullBuffer::from(vec![is_valid]));
        match is_list {
            true => Arc::new(ListArray::new(field(&inner), OffsetBuffer::from_lengths([length]), inner, nulls)),
            false => Arc::new(StructArray::new(vec![field(&inner)].into(), vec![inner], nulls)),
        }
    };
    for shape in 0..4 {
        let mut values: Vec<ArrayRef> =
            [None, Some("")].map(|it| Arc::new(StringViewArray::from(vec![it])) as _).into();
        for is_list in [shape & 1 != 0, shape & 2 != 0] {
            let empty = is_list.then(|| wrap(values[0].clone(), true, true, 0));
            let null = wrap(values[0].clone(), is_list, false, 1);
            values = values.into_iter().map(|it| wrap(it, is_list, true, 1)).chain(empty).chain([null]).collect();
        }
        let of = |array: &ArrayRef| digest(&[RecordBatch::try_from_iter([("c", array.clone())]).unwrap()]).to_string();
        assert_eq!(values.iter().map(of).collect::<std::collections::HashSet<_>>().len(), values.len());
    }
}
