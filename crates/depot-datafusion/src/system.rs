//! The tables in which a lake describes itself: `system.*`, `information_schema.*` and the table functions.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::{ScalarValue, plan_datafusion_err, plan_err};
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use depot_core::{At, AuditFilter, DatasetName, Selector, View};

use crate::changes;
use crate::error::InLake;
use crate::listings::{self, Columns, Details, owners};
use crate::scope::Scope;
use crate::sql::plan::{CATALOG, Planner, Wanted};
use crate::sql::travel::Call;

/// Each table function, and its arguments.
pub(crate) const FUNCTIONS: [(&str, &str); 11] = [
    ("table_changes", "'name', first_version [, last_version]"),
    ("diff", "'name@A', 'name@B'"),
    ("diff_columns", "'name@A', 'name@B'"),
    ("details", "'name'"),
    ("versions", "'name'"),
    ("files", "'name'"),
    ("sources", "'name'"),
    ("lineage", "'name'"),
    ("downstream", "'name'"),
    ("column_lineage", "'name'"),
    ("source_lineage", "'name'"),
];

const TABLES: &str = "audit, blueprints, branches, charges, columns, constraints, datasets, details, erasures, files, jobs, lineage, \
    namespaces, organizations, pins, settings, shares, streams, usage, users and versions";

/// `None` if the statement means some other table.
pub(crate) async fn table(
    state: &SessionState,
    scope: &Arc<Scope>,
    wanted: &Wanted,
) -> Result<Option<Arc<dyn TableProvider>>> {
    if let Some(call) = &wanted.call {
        return match crate::discover::table(state, scope, call).await? {
            None => function(state, scope, call).await.map(Some),
            found => Ok(found),
        };
    }
    let (reference, name) = (&wanted.reference, wanted.reference.table().to_lowercase());
    let is_ours = |otherwise: &str| reference.catalog().unwrap_or(otherwise).eq_ignore_ascii_case(CATALOG);
    let rows = match reference.schema().map(str::to_lowercase).as_deref() {
        Some("system") if is_ours(CATALOG) => Some(system(&scope.view, &name).await?),
        Some("information_schema") if is_ours(&state.config_options().catalog.default_catalog) => {
            listings::standard::table(&scope.view, &name).await?
        }
        _ => None,
    };
    rows.map(in_memory).transpose()
}

fn in_memory(rows: RecordBatch) -> Result<Arc<dyn TableProvider>> {
    Ok(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?))
}

/// The rows of each dataset, after a column with its name. `none` has the columns and no rows.
fn by_dataset(none: &RecordBatch, parts: &[(DatasetName, RecordBatch)]) -> Result<RecordBatch> {
    let fields = [Arc::new(Field::new("dataset", DataType::Utf8, true))]
        .into_iter()
        .chain(none.schema_ref().fields().iter().cloned());
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let named = |(name, rows): &(DatasetName, RecordBatch)| {
        let names = Arc::new(StringArray::new_repeated(name.to_string(), rows.num_rows()));
        RecordBatch::try_new(schema.clone(), [&[names as _], rows.columns()].concat())
    };
    Ok(concat_batches(&schema, &parts.iter().map(named).collect::<Result<Vec<_>, _>>()?)?)
}

async fn system(view: &View, table: &str) -> Result<RecordBatch> {
    let (mut parts, mut edges) = (Vec::new(), Vec::new());
    match table {
        "datasets" => listings::datasets(view).await,
        "details" => listings::details(&Details::all(view).await?),
        "columns" => listings::columns(&Details::all(view).await?),
        "constraints" => listings::constraints(&Details::all(view).await?),
        "blueprints" => listings::products::blueprints(&Details::all(view).await?),
        "streams" => listings::products::streams(view, &view.streams().await.in_lake()?).await,
        "pins" => listings::pins(view).await,
        "branches" => listings::branches(view).await,
        "jobs" => listings::jobs(&view.jobs().await.in_lake()?),
        "erasures" => listings::erasures(view).await,
        "users" => owners::users(&view.owners().await.in_lake()?),
        "organizations" => owners::organizations(&view.owners().await.in_lake()?),
        "usage" => owners::usage(&view.usage().await.in_lake()?),
        "charges" => owners::charges(&view.usage().await.in_lake()?),
        "audit" => owners::audit(&view.audit(&AuditFilter::default()).await.in_lake()?),
        "shares" => {
            let (rights, all) = (view.rights().await.in_lake()?, view.datasets().await.in_lake()?);
            owners::shares(&Vec::from_iter(
                all.into_iter().map(|it| it.dataset).filter(|it| rights.acts_for(&it.owner)),
            ))
        }
        "settings" => listings::settings(view),
        "namespaces" => Columns::of(&view.namespaces().await.in_lake()?)
            .text("namespace", |it| &it.name)
            .text("owner", |it| &it.owner)
            .finish(),
        "versions" => {
            for name in view.names().await.in_lake()? {
                parts.push((name.clone(), listings::versions(view, &name).await?));
            }
            by_dataset(&listings::history(&[], false)?, &parts)
        }
        "files" => {
            for version in view.datasets().await.in_lake()?.iter().filter_map(|it| it.version().ok()) {
                let snapshot = view.stored_snapshot(&version).await.in_lake()?;
                parts.push((version.dataset.name.clone(), listings::file_rows(snapshot.as_ref())?));
            }
            by_dataset(&listings::file_rows(None)?, &parts)
        }
        "lineage" => {
            let newest = view.datasets().await.in_lake()?.into_iter().filter_map(|it| it.version().ok());
            for version in newest.filter(|it| it.version.transformation.is_some()) {
                edges.extend(view.inputs_of(&version).await.in_lake()?);
            }
            listings::lineage(&edges)
        }
        _ => plan_err!("there is no table system.{table}; the system tables are {TABLES}"),
    }
}

async fn function(state: &SessionState, scope: &Arc<Scope>, call: &Call) -> Result<Arc<dyn TableProvider>> {
    let Call { function, arguments, .. } = call;
    let usage = FUNCTIONS.iter().find(|(name, _)| name == function).map_or("", |(_, usage)| usage);
    let misuse = || plan_datafusion_err!("call it as {function}({usage})");
    let value =
        |argument| ScalarValue::try_from_array(&Planner::new(state).constant(argument).map_err(|_| misuse())?, 0);
    let arguments = arguments.iter().cloned().map(value).collect::<Result<Vec<_>>>()?;
    let text = |value: &ScalarValue| value.try_as_str().flatten().map(str::to_owned).ok_or_else(misuse);
    let number = |value: &ScalarValue| match value.data_type().is_integer().then(|| value.cast_to(&DataType::Int64)) {
        Some(Ok(ScalarValue::Int64(Some(number)))) => Ok(number),
        _ => Err(misuse()),
    };
    let name = |value| text(value)?.parse::<DatasetName>().in_lake();
    let selector = |value| text(value)?.parse::<Selector>().in_lake();
    // These tell of versions, and what a transaction has written is not one yet.
    let scope = &Arc::new(scope.committed());
    let view = &scope.view;
    let version = async |selector: Selector| {
        let found = view.resolve(&selector).await.in_lake();
        found.inspect(|found| {
            if selector.at == At::Newest {
                scope.record_read(found, None)
            }
        })
    };
    in_memory(match (function.as_str(), arguments.as_slice()) {
        ("table_changes", [table, first, last @ ..]) if last.len() < 2 => {
            return changes::table_changes(scope, name(table)?, number(first)?, last.first().map(number).transpose()?)
                .await;
        }
        ("diff" | "diff_columns", [before, after]) => {
            let (before, after) = (version(selector(before)?).await?, version(selector(after)?).await?);
            before.refuse_raw().and(after.refuse_raw()).in_lake()?;
            let diff = scope.rows(&after).await?.diff_from(&scope.rows(&before).await?);
            if function == "diff" {
                return changes::lazy_diff(diff)?.into_table();
            }
            listings::column_changes(&diff)?
        }
        ("details", [it]) => listings::details(&[Details::of(view, &selector(it)?).await.in_lake()?])?,
        ("versions", [it]) => listings::versions(view, &name(it)?).await?,
        ("files", [it]) => listings::files(&scope.stored(&version(selector(it)?).await?).await?)?,
        ("sources", [it]) => listings::sources(&view.sources(&version(selector(it)?).await?).await.in_lake()?)?,
        ("lineage", [it]) => listings::lineage(&view.upstream(&version(selector(it)?).await?).await.in_lake()?)?,
        ("downstream", [it]) => listings::lineage(&view.downstream(&version(selector(it)?).await?).await.in_lake()?)?,
        ("column_lineage", [it]) => {
            let edges = view.upstream(&version(selector(it)?).await?).await.in_lake()?;
            listings::column_lineage(&crate::provenance::column_edges(view, &edges).await?)?
        }
        ("source_lineage", [it]) => {
            listings::origins(&view.source_lineage(&version(selector(it)?).await?).await.in_lake()?)?
        }
        _ => return Err(misuse()),
    })
}
