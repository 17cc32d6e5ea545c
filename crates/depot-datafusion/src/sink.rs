//! DataFusion's own `INSERT` and `write_table`, as one commit.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::datasource::sink::DataSink;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use depot_core::DatasetName;
use futures::TryStreamExt;

use crate::error::InLake;
use crate::scope::Scope;

#[derive(Debug)]
pub(crate) struct LakeSink {
    pub scope: Arc<Scope>,
    pub name: DatasetName,
    pub schema: SchemaRef,
    pub overwrite: bool,
}

impl DisplayAs for LakeSink {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LakeSink({}{})", self.name, if self.overwrite { ", overwrite" } else { "" })
    }
}

impl DataSink for LakeSink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    forward!(LakeSink: write_all);
}

impl LakeSink {
    async fn write_all(&self, data: SendableRecordBatchStream, _context: &Arc<TaskContext>) -> Result<u64> {
        let mut transaction = self.scope.view.begin().in_lake()?;
        if self.overwrite {
            transaction.clear(&self.name).await.in_lake()?;
        }
        let rows = transaction.insert_all(&self.name, data.map_err(Failure)).await.map_err(|Failure(error)| error)?;
        self.scope.reads.pass_to(&mut transaction);
        transaction.commit().await.in_lake()?;
        Ok(rows)
    }
}

/// DataFusion's error, in a type that the lake's converts to.
struct Failure(DataFusionError);

impl From<depot_core::Error> for Failure {
    fn from(error: depot_core::Error) -> Self {
        Self(DataFusionError::External(error.into()))
    }
}
