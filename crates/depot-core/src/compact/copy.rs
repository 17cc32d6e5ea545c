//! The heavy part of a step of compaction: copying rows into new files, here or on another machine.

use async_trait::async_trait;
use depot_format::{FieldId, Schema};
use futures::{FutureExt, StreamExt, TryStreamExt};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::zorder;
use crate::error::Cause;
use crate::rows::{Placed, Rows, read_placed, with_row_ids};
use crate::ticket::{FileTicket, Positions};
use crate::write::NewFile;
use crate::write::arrange::Arranger;
use crate::write::delegate::{Loan, Receipt};
use crate::{BoxError, DataWriter, Result, SnapshotFile, View, ahead};

/// This many files are read together, if each has no more bytes and rows than these.
const SMALL_FILES: usize = 32;
const SMALL_BYTES: u64 = 64 << 10;
const SMALL_ROWS: u64 = 2048;

/// What has other machines do the copying.
#[async_trait]
pub trait Copier: std::fmt::Debug + Send + Sync {
    /// How many orders to give it at a time.
    fn width(&self) -> usize;

    /// Has one of them call [`CopyOrder::run`].
    async fn copy(&self, view: &View, order: CopyOrder) -> Result<Receipt, BoxError>;
}

/// How the new files are laid out.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Layout {
    pub schema: Schema,
    /// Whether rows are partitioned and sorted as the schema says. Otherwise they keep their order.
    pub is_arranged: bool,
    /// The columns of a Z-order, and the size at which its files are cut.
    pub zorder: Option<(Vec<FieldId>, u64)>,
}

/// Rows to copy, as plain data.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CopyOrder {
    loan: Loan,
    layout: Layout,
    rows: Vec<(FileTicket, Positions)>,
}

impl CopyOrder {
    /// `view` is any view of the same lake.
    pub async fn run(self, view: &View) -> Result<Receipt> {
        let rows = self.rows.into_iter().map(|(file, positions)| (file.into_file(), positions.0)).collect();
        let mut writer = self.layout.writer(view, &rows).await?.borrowing(self.loan);
        copy(view, &mut writer, &rows, &self.layout.schema).await?;
        writer.hand_over().await
    }
}

impl Layout {
    async fn writer(&self, view: &View, rows: &Rows) -> Result<DataWriter> {
        let (schema, target) = (Schema::clone(&with_row_ids(&self.schema)), self.zorder.as_ref().map(|it| it.1));
        let key = match &self.zorder {
            Some((columns, _)) => Some(zorder::key(view, &self.schema, columns, rows).await?),
            None => None,
        };
        let arranger = if self.is_arranged { Arranger::of(&schema, key)? } else { None };
        DataWriter::rewriting(view, schema, arranger, target)
    }

    /// New files that have these rows, under the same ids.
    pub async fn write(self, view: &View, mut rows: Rows, copier: Option<&dyn Copier>) -> Result<Vec<NewFile>> {
        rows.retain(|(_, positions)| !positions.is_empty());
        let Some(copier) = copier else {
            let mut writer = self.writer(view, &rows).await?;
            copy(view, &mut writer, &rows, &self.schema).await?;
            return Ok(writer.finish().await?.files);
        };
        let mut writer = DataWriter::rewriting(view, self.schema.clone(), None, None)?;
        let rows = rows.into_iter().map(|(file, at)| (FileTicket::of(&file, &[]), Positions(at))).collect();
        let receipt = copier.copy(view, CopyOrder { loan: writer.loan(), layout: self, rows }).await;
        writer.adopt(receipt.map_err(Cause::Cluster)?).await?;
        Ok(writer.finish().await?.files)
    }
}

/// Writes some rows in their order. Runs of small files are read on other cores, each as one batch.
async fn copy(view: &View, writer: &mut DataWriter, rows: &Rows, schema: &Schema) -> Result<()> {
    let is_small = |(file, _): &(SnapshotFile, RoaringTreemap)| file.bytes() <= SMALL_BYTES && file.rows <= SMALL_ROWS;
    let read = |(file, positions): &(SnapshotFile, RoaringTreemap)| read_placed(view, file, schema, positions);
    let together = |run: &[(SnapshotFile, RoaringTreemap)]| {
        let each: Vec<_> = run.iter().map(|it| read(it).try_collect::<Vec<_>>()).collect();
        let joined =
            async move { Placed::join(futures::future::try_join_all(each).await?.into_iter().flatten().collect()) };
        joined.into_stream().try_filter_map(|it| std::future::ready(Ok(it))).boxed()
    };
    let runs = rows.chunk_by(|a, b| is_small(a) && is_small(b)).flat_map(|run| run.chunks(SMALL_FILES));
    let mut batches = ahead::chain(runs.map(|run| if let [one] = run { read(one) } else { together(run) }).collect());
    while let Some(placed) = batches.try_next().await? {
        writer.write_placed(placed).await?;
    }
    Ok(())
}
