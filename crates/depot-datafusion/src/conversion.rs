//! The lake's conversions of values, as functions that a plan can call.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringViewArray};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use depot_core::{Field, FieldId, FieldIds, Type};

use crate::error::InLake;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum Kind {
    Evolve,
    Fit,
    ToUuid,
    FromUuid,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Conversion {
    pub kind: Kind,
    pub result: Field,
    signature: Signature,
}

impl Eq for Conversion {}

impl Hash for Conversion {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.kind, self.result.id).hash(state);
    }
}

pub(crate) fn function(kind: Kind, result: Field) -> Arc<ScalarUDF> {
    Arc::new(Conversion { kind, result, signature: Signature::any(1, Volatility::Immutable) }.into())
}

/// From a nested column as an earlier schema stored it.
pub(crate) fn evolve(column: &Field) -> Arc<ScalarUDF> {
    function(Kind::Evolve, column.clone())
}

/// To the type of a column, as storing would convert it.
pub(crate) fn fitted(column: &Field) -> Arc<ScalarUDF> {
    function(Kind::Fit, column.clone())
}

pub(crate) fn text_to_uuid() -> Arc<ScalarUDF> {
    function(Kind::ToUuid, Field::new(FieldId(0), "uuid", Type::Uuid, true))
}

pub(crate) fn uuid_to_text() -> Arc<ScalarUDF> {
    function(Kind::FromUuid, Field::new(FieldId(0), "uuid", Type::Text, true))
}

impl ScalarUDFImpl for Conversion {
    fn name(&self) -> &str {
        match self.kind {
            Kind::Evolve => "evolve",
            Kind::Fit => "fit",
            Kind::ToUuid => "text_to_uuid",
            Kind::FromUuid => "uuid_to_text",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(self.result.to_arrow(FieldIds::Without).data_type().clone())
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let nullable = self.result.nullable
            && (self.kind == Kind::Evolve || arguments.arg_fields.iter().any(|it| it.is_nullable()));
        Ok(Arc::new(self.result.to_arrow(FieldIds::Without).with_nullable(nullable)))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = arguments.args[0].to_array(arguments.number_rows)?;
        let converted: ArrayRef = match self.kind {
            Kind::Evolve => depot_core::evolve(&values, &self.result).in_lake()?,
            Kind::ToUuid | Kind::Fit => depot_core::convert(&values, &self.result).in_lake()?,
            Kind::FromUuid => Arc::new(
                values
                    .as_fixed_size_binary()
                    .iter()
                    .map(|it| it.map(depot_core::uuid_text))
                    .collect::<StringViewArray>(),
            ),
        };
        Ok(ColumnarValue::Array(converted))
    }
}
