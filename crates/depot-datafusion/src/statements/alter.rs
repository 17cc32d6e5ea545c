//! `ALTER TABLE`, `COMMENT ON`, `RESTORE` and `CLONE`.

use datafusion::common::{not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{CommentObject, ObjectName};
use depot_core::{Alteration, At, Constraint, DatasetName, Field, Schema, Transaction};

use super::Environment;
use crate::error::InLake;
use crate::sql::own::{Action, Own};
use crate::sql::plan::dataset_name;

pub(super) async fn run(environment: &Environment<'_>, transaction: &mut Transaction, statement: &Own) -> Result<()> {
    let scope = &environment.scope;
    match statement {
        Own::Alter { table, if_exists: true, .. } if !transaction.exists(table).await.in_lake()? => Ok(()),
        Own::Alter { table, actions, .. } => alter(transaction, table.clone(), actions).await,
        Own::Restore(wanted) => {
            let selector = wanted.selector(environment.state())?;
            let version = scope.view.resolve(&selector).await.in_lake()?;
            transaction.restore(&selector.name, &version).await.in_lake()
        }
        Own::Clone { table, if_not_exists: true, .. } if transaction.exists(table).await.in_lake()? => Ok(()),
        Own::Clone { table, source, .. } => {
            let selector = source.selector(environment.state())?;
            let version = scope.view.resolve(&selector).await.in_lake()?;
            scope.stored(&version).await?;
            if selector.at == At::Newest {
                scope.record_read(&version, None);
            }
            transaction.clone_table(table, &version).await.in_lake()
        }
    }
}

fn has_field(schema: &Schema, path: &[String]) -> bool {
    fn step<'a>(level: Vec<&'a Field>, name: &str) -> Option<Vec<&'a Field>> {
        Some(level[Schema::position_among(level.iter().map(|it| it.name.as_str()), name)?].kind.children())
    }
    path.iter().map(String::as_str).try_fold(schema.fields.iter().collect(), step).is_some()
}

/// Whether `IF EXISTS` or `IF NOT EXISTS` leaves nothing to do.
fn is_moot(schema: &Schema, alteration: &Alteration) -> bool {
    match alteration {
        Alteration::AddColumn { inside, field } => {
            has_field(schema, &[inside.clone(), vec![field.name.clone()]].concat())
        }
        Alteration::DropColumn { path, .. } => !has_field(schema, path),
        Alteration::DropConstraint(name) => {
            Schema::position_among(schema.constraints.iter().map(Constraint::name), name).is_none()
        }
        _ => false,
    }
}

async fn alter(transaction: &mut Transaction, mut table: DatasetName, actions: &[Action]) -> Result<()> {
    for action in actions {
        match action {
            Action::Rename(to) => transaction.rename(&std::mem::replace(&mut table, to.clone()), to).await.in_lake()?,
            Action::Alter { alterations, is_optional } => {
                let schema = transaction.table_schema(&table).await.in_lake()?;
                if !(*is_optional && alterations.first().is_some_and(|first| is_moot(&schema, first))) {
                    transaction.alter(&table, alterations).await.in_lake()?;
                }
            }
        }
    }
    Ok(())
}

pub(super) async fn comment(
    transaction: &mut Transaction,
    on: CommentObject,
    name: &ObjectName,
    text: Option<&String>,
) -> Result<()> {
    let comment = text.filter(|text| !text.is_empty()).cloned();
    match on {
        CommentObject::Table | CommentObject::View | CommentObject::MaterializedView => {
            transaction.set_comment(&dataset_name(name)?, comment).await.in_lake()
        }
        CommentObject::Column if name.0.len() < 2 => plan_err!("name the column with its table, as in t.{name}"),
        CommentObject::Column => {
            // `a.b.c` is a column of the table `a.b` if there is one, and else a field of a column of `a`.
            let table = |parts: usize| dataset_name(&ObjectName(name.0[..parts].to_vec()));
            let parts = if name.0.len() > 2 && transaction.exists(&table(2)?).await.in_lake()? { 2 } else { 1 };
            let path = name.0[parts..].iter().filter_map(|part| Some(part.as_ident()?.value.clone())).collect();
            transaction.alter(&table(parts)?, &[Alteration::SetColumnComment { path, comment }]).await.in_lake()
        }
        other => not_impl_err!("COMMENT ON {other}"),
    }
}
