//! The keys that a change touches, as conditions that let a scan skip the rest.
//!
//! Only columns whose equal values have equal bytes are looked at, so a condition may take in more groups than were
//! touched. It never takes in part of one.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Accumulator, ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use depot_format::row_hashes;

/// With more values than this, a column is only bounded.
const LONGEST_LIST: usize = 256;

pub(super) struct Keys {
    /// The places of the columns that are looked at, and their values.
    columns: Vec<(usize, Values)>,
    hashes: Arc<HashSet<u128>>,
}

struct Values {
    range: [ScalarValue; 2],
    all: Option<Vec<ScalarValue>>,
    has_null: bool,
}

fn is_plain(kind: &DataType) -> bool {
    use DataType::*;
    kind.is_integer()
        || matches!(
            kind,
            Boolean
                | Utf8
                | Utf8View
                | Binary
                | BinaryView
                | FixedSizeBinary(_)
                | Date32
                | Timestamp(..)
                | Decimal128(..)
        )
}

impl Values {
    fn of(array: &ArrayRef) -> Result<Self> {
        let (mut least, mut most) =
            (MinAccumulator::try_new(array.data_type())?, MaxAccumulator::try_new(array.data_type())?);
        least.update_batch(std::slice::from_ref(array))?;
        most.update_batch(std::slice::from_ref(array))?;
        let (mut seen, mut all) = (HashSet::new(), Vec::new());
        for (row, hash) in row_hashes(std::slice::from_ref(array), array.len()).into_iter().enumerate() {
            if all.len() <= LONGEST_LIST && array.is_valid(row) && seen.insert(hash) {
                all.push(ScalarValue::try_from_array(array, row)?.compacted());
            }
        }
        let all = (all.len() <= LONGEST_LIST).then_some(all);
        Ok(Self { range: [least.evaluate()?, most.evaluate()?], all, has_null: array.null_count() > 0 })
    }

    fn condition(&self, key: Expr) -> Expr {
        let [least, most] = self.range.clone();
        if least.is_null() {
            return key.is_null();
        }
        // Row groups and pages are skipped by a range, and by none but the shortest lists.
        let range = key.clone().gt_eq(lit(least)).and(key.clone().lt_eq(lit(most)));
        let list = self.all.clone().map(|all| key.clone().in_list(all.into_iter().map(lit).collect(), false));
        let values = list.into_iter().fold(range, Expr::and);
        if self.has_null { values.or(key.is_null()) } else { values }
    }
}

impl Keys {
    pub fn of(arrays: &[ArrayRef]) -> Result<Self> {
        let plain = arrays.iter().enumerate().filter(|(_, array)| is_plain(array.data_type()));
        let columns = plain.map(|(place, array)| Ok((place, Values::of(array)?))).collect::<Result<_>>()?;
        let mut keys = Self { columns, hashes: Arc::default() };
        keys.hashes = Arc::new(keys.hashes(arrays, arrays.first().map_or(0, |it| it.len())).into_iter().collect());
        Ok(keys)
    }

    fn hashes(&self, arrays: &[ArrayRef], rows: usize) -> Vec<u128> {
        row_hashes(&self.columns.iter().map(|(place, _)| arrays[*place].clone()).collect::<Vec<_>>(), rows)
    }

    /// What each key must be by itself. `None` is true of every row.
    pub fn bounds(&self, keys: &[Expr]) -> Option<Expr> {
        conjunction(self.columns.iter().map(|(place, values)| values.condition(keys[*place].clone().unalias())))
    }

    /// True of just the rows that [`Keys::excludes`] does not.
    pub fn condition(&self, keys: &[Expr]) -> Option<Expr> {
        let arguments: Vec<Expr> = self.columns.iter().map(|(place, _)| keys[*place].clone().unalias()).collect();
        let among = Among(self.hashes.clone(), Signature::variadic_any(Volatility::Immutable));
        Some(self.bounds(keys)?.and(ScalarUDF::from(among).call(arguments)))
    }

    pub fn excludes(&self, arrays: &[ArrayRef], rows: usize) -> BooleanArray {
        let is_excluded = |hash| Some(!self.columns.is_empty() && !self.hashes.contains(&hash));
        self.hashes(arrays, rows).into_iter().map(is_excluded).collect()
    }
}

/// Whether its arguments have one of these hashes.
#[derive(Debug)]
struct Among(Arc<HashSet<u128>>, Signature);

impl PartialEq for Among {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Among {}

impl Hash for Among {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl ScalarUDFImpl for Among {
    fn name(&self) -> &str {
        "is_touched"
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(
        &self,
        ScalarFunctionArgs { args, number_rows, .. }: ScalarFunctionArgs,
    ) -> Result<ColumnarValue> {
        let arrays = args.iter().map(|value| value.to_array(number_rows)).collect::<Result<Vec<_>>>()?;
        let found: BooleanArray =
            row_hashes(&arrays, number_rows).iter().map(|hash| Some(self.0.contains(hash))).collect();
        Ok(ColumnarValue::Array(Arc::new(found)))
    }
}
