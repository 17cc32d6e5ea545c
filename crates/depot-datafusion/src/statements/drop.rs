//! `DROP TABLE`, `DROP [MATERIALIZED] VIEW` and `DROP SCHEMA`.

use datafusion::common::{not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{ObjectName, ObjectType};
use depot_core::{DatasetKind, DatasetName, Dependents, Transaction};

use super::create::namespace_name;
use crate::error::InLake;
use crate::sql::plan::dataset_name;

pub(super) async fn run(
    transaction: &mut Transaction,
    kind: ObjectType,
    names: &[ObjectName],
    if_exists: bool,
    cascade: bool,
) -> Result<()> {
    let dependents = if cascade { Dependents::Freeze } else { Dependents::Refuse };
    for name in names {
        match kind {
            ObjectType::Table | ObjectType::View | ObjectType::MaterializedView => {
                let name = dataset_name(name)?;
                if if_exists && !transaction.exists(&name).await.in_lake()? {
                    continue;
                }
                let found = transaction.current().dataset(&name).await.in_lake()?;
                if kind != ObjectType::Table && found.dataset.kind != DatasetKind::Derived {
                    return plan_err!("{name} is a table, not a view; drop it with DROP TABLE");
                }
                transaction.drop_dataset(&name, dependents).await.in_lake()?;
            }
            ObjectType::Schema => {
                let namespace = DatasetName::namespace_part(&namespace_name(name)?).in_lake()?;
                if if_exists && !transaction.has_namespace(&namespace).await.in_lake()? {
                    continue;
                }
                let inside = if cascade { transaction.current().names().await.in_lake()? } else { Vec::new() };
                for name in inside.iter().filter(|name| name.namespace() == namespace) {
                    transaction.drop_dataset(name, dependents).await.in_lake()?;
                }
                transaction.drop_namespace(&namespace).await.in_lake()?;
            }
            other => return not_impl_err!("DROP {other}"),
        }
    }
    Ok(())
}
