//! The tables of `information_schema` that describe a lake, in the SQL standard's words.

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use depot_core::{Constraint, Type, View};

use super::definitions::{each_column, each_constraint, yes_or_no};
use super::{Columns, Details};
use crate::error::InLake;
use crate::sql::plan::CATALOG;

fn of_tables<'a, T>(columns: Columns<'a, T>, table: impl Fn(&'a T) -> &'a Details) -> Columns<'a, T> {
    columns
        .text("table_catalog", |_| CATALOG)
        .text("table_schema", |it| table(it).dataset.name.namespace())
        .text("table_name", |it| table(it).dataset.name.name())
}

fn of_constraints<'a, T>(items: &'a [T], parts: impl Fn(&'a T) -> (&'a Details, &'a Constraint)) -> Columns<'a, T> {
    Columns::of(items)
        .text("constraint_catalog", |_| CATALOG)
        .text("constraint_schema", |it| parts(it).0.dataset.name.namespace())
        .text("constraint_name", |it| parts(it).1.name())
}

/// `None` for any other table, such as `df_settings`, which DataFusion has.
pub(crate) async fn table(view: &View, name: &str) -> Result<Option<RecordBatch>> {
    let decimal =
        |kind: &Type| if let Type::Decimal { precision, scale } = kind { Some((*precision, *scale)) } else { None };
    Ok(Some(match name {
        "schemata" => Columns::of(&view.namespaces().await.in_lake()?)
            .text("catalog_name", |_| CATALOG)
            .text("schema_name", |it| &it.name)
            .text("schema_owner", |it| &it.owner)
            .finish()?,
        "tables" => of_tables(Columns::of(&Details::all(view).await?), |it| it)
            .text("table_type", |it| if it.transformation.is_some() { "VIEW" } else { "BASE TABLE" })
            .maybe_text("table_comment", |it| it.dataset.comment.as_ref())
            .finish()?,
        "views" => {
            let mut all = Details::all(view).await?;
            all.retain(|it| it.transformation.is_some());
            of_tables(Columns::of(&all), |it| it)
                .maybe_text("definition", |it| Some(&it.transformation.as_ref()?.source))
                .maybe_text("view_definition", |it| Some(&it.transformation.as_ref()?.source))
                .finish()?
        }
        "columns" => of_tables(Columns::of(&each_column(&Details::all(view).await?)), |it| it.0)
            .text("column_name", |it| &it.2.name)
            .int("ordinal_position", |it| it.1)
            .maybe_text("column_default", |it| it.2.write_default.as_ref())
            .text("is_nullable", |it| yes_or_no(it.2.nullable))
            .text("data_type", |it| &it.2.kind)
            .maybe_int("numeric_precision", |it| Some(decimal(&it.2.kind)?.0))
            .maybe_int("numeric_scale", |it| Some(decimal(&it.2.kind)?.1))
            .maybe_text("column_comment", |it| it.2.comment.as_ref())
            .finish()?,
        "table_constraints" => {
            of_tables(of_constraints(&each_constraint(&Details::all(view).await?), |it| *it), |it| it.0)
                .text("constraint_type", |it| it.1.kind())
                .text("enforced", |_| "YES")
                .finish()?
        }
        "check_constraints" => {
            let all = Details::all(view).await?;
            let mut checks = each_constraint(&all);
            checks.retain(|it| matches!(it.1, Constraint::Check { .. }));
            of_constraints(&checks, |it| *it)
                .maybe_text(
                    "check_clause",
                    |it| if let Constraint::Check { sql, .. } = it.1 { Some(sql) } else { None },
                )
                .finish()?
        }
        "key_column_usage" => {
            let all = Details::all(view).await?;
            let keys = each_constraint(&all).into_iter().filter(|it| matches!(it.1, Constraint::Unique { .. }));
            let uses: Vec<_> = keys
                .flat_map(|key| key.1.fields().into_iter().zip(1..).map(move |(id, place)| (key, id, place)))
                .collect();
            of_tables(of_constraints(&uses, |it| it.0), |it| it.0.0)
                .text("column_name", |it| it.0.0.schema.names_of(&[it.1]))
                .int("ordinal_position", |it| -> i64 { it.2 })
                .finish()?
        }
        _ => return Ok(None),
    }))
}
