//! What a client can do, through the public API.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use depot_core::{
    Alteration, BoundColumn, CommitId, Committed, CompactOptions, DatasetId, DatasetName, Definition, Dependents,
    EraseOptions, GcOptions, IfExists, Input, Lake, Pin, Predicate, Retention, RowFilter, Selector, SortKey, Strength,
    Transaction, Transform, VersionNumber,
};

use crate::Outcome;
use crate::rows::{self, Rows, Toy};

/// The keys that leave this remainder.
#[derive(Debug, Clone, Copy)]
pub struct Keys(pub i64, pub i64);

impl Keys {
    pub fn has(self, key: i64) -> bool {
        key % self.0 == self.1
    }
}

#[derive(Debug, Clone)]
pub enum Action {
    Create(DatasetName, Rows),
    Insert(Vec<(DatasetName, Rows)>),
    Update(DatasetName, Keys),
    Delete(DatasetName, Keys),
    Replace(DatasetName, Rows),
    Arrange(DatasetName, bool),
    /// A restore if the two names are the same, and else a clone.
    Copy {
        to: DatasetName,
        from: Selector,
        source: (DatasetId, VersionNumber),
    },
    Derive(DatasetName, DatasetName),
    Drop(DatasetName),
    Read(Selector),
    Evict(Selector),
    Pin(Selector, String),
    Unpin(DatasetName, String),
    Retain(DatasetName, u64),
    Branch(String),
    Merge(String),
    DropBranch(String),
    Compact(DatasetName, CompactOptions),
    Erase(DatasetName, i64),
    Gc,
    Publish,
}

#[derive(Debug)]
pub enum Done {
    Committed(Committed),
    Read((DatasetId, VersionNumber), Rows),
    Pinned(Pin),
    Published(CommitId),
    Compacted(u64),
    Other,
}

/// Adds one to the values of some keys, or deletes them.
async fn edit(transaction: &mut Transaction, name: &DatasetName, keys: Keys, deletes: bool) -> Outcome {
    let mut editor = transaction.editor(name).await?;
    let snapshot = editor.snapshot().clone();
    let matches = move |batch: &RecordBatch| {
        batch.column(0).as_primitive::<Int64Type>().values().iter().any(|key| keys.has(*key))
    };
    transaction
        .record_filtered_read(snapshot.version(), RowFilter::new(snapshot.schema().clone(), Predicate::Any, matches));
    for file in snapshot.files() {
        let (mut places, mut values) = (Vec::new(), Vec::new());
        for (positions, batch) in futures::TryStreamExt::try_collect::<Vec<_>>(snapshot.rows_of(file)).await? {
            for (position, (_, value)) in
                positions.into_iter().zip(rows::pairs(&batch)).filter(|(_, row)| keys.has(row.0))
            {
                places.push((file.id(), position));
                values.push(value + 1);
            }
        }
        match deletes {
            true => editor.delete(&places).await?,
            false => editor.update(&places, &RecordBatch::try_from_iter([("v", rows::column(values))])?).await?,
        }
    }
    Ok(transaction.apply(name, editor.finish().await?).await?)
}

impl Action {
    /// Any version that it makes has `label` as its message.
    pub async fn run(self, lake: Lake, branch: String, label: String) -> Outcome<Done> {
        let lake = lake.on_branch(&branch).await?;
        match self {
            Action::Read(selector) => {
                let view = lake.view().await?;
                let version = view.resolve(&selector).await?;
                view.materialize(&version, Arc::new(Toy)).await?;
                return Ok(Done::Read(
                    (version.dataset.id, version.version.number),
                    rows::read(&view.snapshot(&version).await?).await?,
                ));
            }
            Action::Pin(selector, label) => {
                let version = lake.view().await?.resolve(&selector).await?;
                return Ok(Done::Pinned(lake.pin(&version, &label, Strength::Strong).await?));
            }
            Action::Publish => {
                let head = lake.view().await?.head().commit;
                return Ok(lake.publish().await.map(|()| Done::Published(head))?);
            }
            Action::Merge(name) => return Ok(Done::Committed(lake.merge_branch(&name, Some(&label)).await?)),
            Action::Compact(name, options) => return Ok(Done::Compacted(lake.compact(&name, &options).await?.steps)),
            Action::Evict(selector) => drop(lake.evict(&selector).await?),
            Action::Unpin(name, label) => drop(lake.unpin(&name, &label).await?),
            Action::Retain(name, last) => lake.retain(&name, Retention::new(Some(last), None)).await?,
            Action::Branch(name) => drop(lake.create_branch(&name).await?),
            Action::DropBranch(name) => drop(lake.drop_branch(&name).await?),
            Action::Gc => drop(lake.gc(GcOptions::default().grace(Duration::ZERO)).await?),
            Action::Erase(name, key) => {
                let mut options = EraseOptions::new(key.to_string(), vec!["k".into()]);
                options.message = Some(key.to_string());
                lake.erase(&name, &options).await?;
            }
            write => {
                let mut transaction = lake.begin().await?;
                transaction.set_message(label);
                write.write(&mut transaction).await?;
                return Ok(Done::Committed(transaction.commit().await?));
            }
        }
        Ok(Done::Other)
    }

    async fn write(self, transaction: &mut Transaction) -> Outcome {
        match self {
            Action::Create(name, new) => {
                transaction.create_table(&name, rows::schema(), IfExists::Refuse).await?;
                transaction.insert(&name, &rows::batch(&new)?).await?;
            }
            Action::Insert(tables) => {
                for (name, new) in tables {
                    transaction.insert(&name, &rows::batch(&new)?).await?;
                }
            }
            Action::Update(name, keys) => edit(transaction, &name, keys, false).await?,
            Action::Delete(name, keys) => edit(transaction, &name, keys, true).await?,
            Action::Replace(name, new) => {
                transaction.clear(&name).await?;
                transaction.insert(&name, &rows::batch(&new)?).await?;
            }
            Action::Arrange(name, true) => {
                transaction
                    .alter(&name, &[Alteration::SetPartitioning(vec![("k".into(), Transform::Bucket(2))])])
                    .await?;
            }
            Action::Arrange(name, false) => {
                let key = SortKey { column: "v".into(), descending: true, nulls_first: true };
                transaction.alter(&name, &[Alteration::SetSort(vec![key])]).await?;
            }
            Action::Copy { to, from, source } => {
                let version = transaction.view().resolve(&from).await?;
                match to == from.name {
                    _ if (version.dataset.id, version.version.number) != source => {}
                    true => transaction.restore(&to, &version).await?,
                    false => transaction.clone_table(&to, &version).await?,
                }
            }
            Action::Derive(name, input) => {
                let dataset = transaction.view().dataset(&input).await?.dataset.id;
                let columns = rows::schema().fields.into_iter().map(|field| BoundColumn::new(field, true)).collect();
                let definition = Definition::sql("the one", vec![Input::new(input, dataset, columns)], rows::schema());
                transaction.derive(&name, definition, IfExists::Refuse).await?;
            }
            Action::Drop(name) => transaction.drop_dataset(&name, Dependents::Freeze).await?,
            other => return Err(format!("{other:?} is no write").into()),
        }
        Ok(())
    }
}
