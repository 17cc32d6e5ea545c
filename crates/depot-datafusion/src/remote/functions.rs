//! Depot's own functions as plain data. Some go by the names of DataFusion's, so a name alone will not do.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use depot_core::Field;
use serde::{Deserialize, Serialize};

use crate::conversion::{self, Conversion};
use crate::incremental::floats::Steady;
use crate::key_set::KeySet;
use crate::sql::corrections::numbers::{Exact, Operation};
use crate::sql::corrections::subqueries::OnlyValue;
use crate::sql::corrections::sums::Widened;
use crate::sql::growth::{self, Bounded};
use crate::sql::privacy::{self, Privacy};

/// A scalar function of Depot's.
#[derive(Debug, Serialize, Deserialize)]
pub struct Function(Kind);

#[derive(Debug, Serialize, Deserialize)]
enum Kind {
    Conversion(conversion::Kind, Field),
    /// With an empty array of its result's type.
    Exact(Operation, #[serde(with = "hex")] Vec<u8>),
    OnlyValue,
    Privacy,
    Bounded(u64),
    KeySet(#[serde(with = "hex")] Vec<u8>),
}

fn encode(values: ArrayRef) -> Result<Vec<u8>> {
    let rows = RecordBatch::try_from_iter([("values", values)])?;
    let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
    writer.write(&rows)?;
    Ok(writer.into_inner()?)
}

fn decode(bytes: &[u8]) -> Result<ArrayRef> {
    let rows = StreamReader::try_new(bytes, None)?.next().transpose()?;
    rows.and_then(|rows| rows.columns().first().cloned()).ok_or_else(|| exec_datafusion_err!("a function is damaged"))
}

impl Function {
    /// `None` if it is not one of Depot's.
    pub fn of(function: &ScalarUDF) -> Result<Option<Self>> {
        let inner = function.inner();
        Ok(Some(Self(if let Some(it) = inner.downcast_ref::<Conversion>() {
            Kind::Conversion(it.kind, it.result.clone())
        } else if let Some(Exact(operation, result, _)) = inner.downcast_ref() {
            Kind::Exact(operation.clone(), encode(new_empty_array(result))?)
        } else if let Some(it) = inner.downcast_ref::<Bounded>() {
            Kind::Bounded(it.most_bytes)
        } else if let Some(it) = inner.downcast_ref::<KeySet>() {
            Kind::KeySet(encode(it.values.clone())?)
        } else if inner.is::<Privacy>() {
            Kind::Privacy
        } else if inner.is::<OnlyValue>() {
            Kind::OnlyValue
        } else {
            return Ok(None);
        })))
    }

    /// `standard` is DataFusion's function of this name.
    pub fn build(self, name: &str, standard: Option<Arc<ScalarUDF>>) -> Result<Arc<ScalarUDF>> {
        let built = match self.0 {
            Kind::Conversion(kind, result) => Some(conversion::function(kind, result)),
            Kind::Exact(how, result) => Some(Arc::new(Exact::new(how, decode(&result)?.data_type().clone()).into())),
            Kind::OnlyValue => Some(Arc::new(OnlyValue::new().into())),
            Kind::Privacy => privacy::function(name),
            Kind::Bounded(most_bytes) => standard.map(|standard| growth::bounded(standard, || most_bytes)),
            Kind::KeySet(values) => Some(Arc::new(KeySet::new(decode(&values)?)?.into())),
        };
        built.ok_or_else(|| exec_datafusion_err!("there is no function {name}"))
    }
}

const WIDENED: &str = "widened ";

/// The name by which [`aggregate_named`] finds it, if it is one of Depot's.
pub fn name_of_aggregate(function: &AggregateUDF) -> Option<String> {
    let (inner, name) = (function.inner(), function.name());
    inner.is::<Steady>().then(|| name.to_owned()).or_else(|| inner.is::<Widened>().then(|| format!("{WIDENED}{name}")))
}

pub fn aggregate_named(name: &str) -> Option<Arc<AggregateUDF>> {
    name.strip_prefix(WIDENED).map_or_else(|| Steady::named(name), Widened::named)
}
