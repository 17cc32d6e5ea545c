//! A long `IN` list as one call. Each step of planning would otherwise copy, compare and print all its values.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use datafusion::arrow::compute::{cast, max, min};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, InListExpr};

/// Integers that are no further apart than this get a bit each.
const MOST_BITS: u64 = 1 << 27;

/// Whether each integer from `least` on is in the set.
#[derive(Debug)]
struct Bits {
    least: i64,
    words: Vec<u64>,
}

fn as_integers(values: &dyn Array) -> Option<Int64Array> {
    let fits = values.data_type().is_signed_integer();
    Some(fits.then(|| cast(values, &DataType::Int64))?.ok()?.as_primitive().clone())
}

impl Bits {
    fn of(values: &Int64Array) -> Option<Self> {
        let least = min(values)?;
        let span = Some(max(values)?.abs_diff(least)).filter(|span| *span < MOST_BITS)?;
        let mut words = vec![0; span as usize / 64 + 1];
        values.iter().flatten().map(|it| it.abs_diff(least) as usize).for_each(|it| words[it / 64] |= 1 << (it % 64));
        Some(Self { least, words })
    }

    fn have(&self, keys: &Int64Array) -> BooleanArray {
        BooleanArray::from_unary(keys, |key| {
            let bit = key.wrapping_sub(self.least).cast_unsigned();
            let word = usize::try_from(bit / 64).ok().and_then(|word| self.words.get(word));
            word.is_some_and(|word| word >> (bit % 64) & 1 == 1)
        })
    }
}

#[derive(Debug)]
pub(crate) struct KeySet {
    /// None is NULL.
    pub values: ArrayRef,
    argument: SchemaRef,
    test: InListExpr,
    bits: Option<Bits>,
    signature: Signature,
}

impl KeySet {
    /// `key IN (values)`, for values of the key's type.
    pub fn has(key: Expr, values: ArrayRef) -> Result<Expr> {
        Ok(ScalarUDF::from(Self::new(values)?).call(vec![key]))
    }

    pub fn new(values: ArrayRef) -> Result<Self> {
        let argument = Arc::new(Schema::new(vec![Field::new("key", values.data_type().clone(), true)]));
        let test = InListExpr::try_new_from_array(Arc::new(Column::new("key", 0)), values.clone(), false, &argument)?;
        let signature = Signature::exact(vec![values.data_type().clone()], Volatility::Immutable);
        let bits = as_integers(&values).as_ref().and_then(Bits::of);
        Ok(Self { values, argument, test, bits, signature })
    }
}

impl PartialEq for KeySet {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.values, &other.values)
    }
}

impl Eq for KeySet {}

impl Hash for KeySet {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.values.len().hash(state);
    }
}

impl ScalarUDFImpl for KeySet {
    fn name(&self) -> &str {
        "is_source_key"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let keys =
            call.args.into_iter().map(|it| it.cast_to(self.values.data_type(), None)?.into_array(call.number_rows));
        let keys = RecordBatch::try_new(self.argument.clone(), keys.collect::<Result<_>>()?)?;
        match self.bits.as_ref().and_then(|bits| Some(bits.have(&as_integers(keys.column(0))?))) {
            Some(found) => Ok(ColumnarValue::Array(Arc::new(found))),
            None => self.test.evaluate(&keys),
        }
    }
}
