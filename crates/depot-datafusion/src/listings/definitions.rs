//! How datasets are defined: their columns, constraints, layout and transformations.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use depot_core::{
    At, BlueprintRecord, Constraint, Content, Dataset, DatasetKind, Diff, Field, Language, Schema, Selector,
    Transformation, Version, View, quote_literal,
};

use super::Columns;
use crate::error::InLake;

/// A dataset as one of its versions has it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Details {
    pub dataset: Dataset,
    /// A frozen dataset may have no version left, and still has a definition.
    pub version: Option<Version>,
    pub transformation: Option<Arc<Transformation>>,
    pub schema: Arc<Schema>,
    /// For a raw dataset, the format of its files.
    pub format: Option<String>,
    /// What its blueprint was forked from, if the user may see that.
    pub origin: Option<String>,
}

/// What a blueprint was forked from, unless that names no dataset that the user may see.
pub async fn visible_origin(view: &View, record: &BlueprintRecord) -> Result<Option<String>> {
    origin_in(view, record).await.in_lake()
}

async fn origin_in(view: &View, record: &BlueprintRecord) -> depot_core::Result<Option<String>> {
    let Some(origin) = &record.origin else { return Ok(None) };
    let Ok(selector) = origin.parse::<Selector>() else { return Ok(None) };
    let is_visible = view.lake().is_operator() || view.find(&selector.name).await?.is_some();
    Ok(is_visible.then(|| origin.clone()))
}

pub(super) fn column_text(field: &Field) -> String {
    let default = field.write_default.as_ref().map(|sql| format!(" DEFAULT {sql}")).unwrap_or_default();
    let comment = field.comment.as_ref().map(|text| format!(" COMMENT {}", quote_literal(text))).unwrap_or_default();
    format!("{} {}{}{default}{comment}", field.name, field.kind, if field.nullable { "" } else { " NOT NULL" })
}

impl Details {
    pub async fn of(view: &View, selector: &Selector) -> depot_core::Result<Self> {
        let (dataset, version) = match selector.at {
            At::Newest => view.dataset(&selector.name).await.map(|it| (it.dataset, it.newest))?,
            _ => view.resolve(selector).await.map(|it| ((*it.dataset).clone(), Some(it.version)))?,
        };
        let transformation = match version.as_ref().map_or(dataset.transformation, |it| it.transformation) {
            Some(id) => Some(view.transformation(id).await?),
            None => None,
        };
        let output = transformation.as_ref().filter(|it| it.language == Language::Sql).and_then(|it| it.output);
        let schema = match (version.as_ref().and_then(|it| it.schema).or(output), &version) {
            (Some(id), _) => view.schema(id).await?,
            (None, Some(_)) => view.known_schema(&view.resolve(selector).await?).await?.unwrap_or_default(),
            (None, None) => Arc::default(),
        };
        let format = schema.raw.as_ref().map(|raw| raw.format.clone());
        let origin = match transformation.as_ref().and_then(|it| it.blueprint.as_ref()) {
            Some(record) => origin_in(view, record).await?,
            None => None,
        };
        Ok(Self { dataset, version, transformation, schema: schema.shown(), format, origin })
    }

    /// Those of the newest version of each dataset.
    pub async fn all(view: &View) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for name in view.names().await.in_lake()? {
            all.push(Self::of(view, &name.into()).await.in_lake()?);
        }
        Ok(all)
    }

    /// Each column as SQL defines it.
    pub fn columns(&self) -> Vec<String> {
        self.schema.fields.iter().map(column_text).collect()
    }

    pub fn constraints(&self) -> Vec<String> {
        self.schema.constraints.iter().map(|it| format!("{}: {}", it.name(), self.schema.constraint_text(it))).collect()
    }

    /// The dataset's own `evict_after`, if it has one.
    pub fn evict_after(&self) -> Option<String> {
        self.dataset
            .upkeep
            .evict_after_millis
            .map(|millis| depot_core::units::format_duration(std::time::Duration::from_millis(millis)))
    }

    pub fn max_staleness(&self) -> Option<String> {
        self.dataset.upkeep.max_staleness().map(depot_core::units::format_duration)
    }

    /// The text of its transformation, if that is in this language.
    pub fn source(&self, language: Language) -> Option<&String> {
        self.transformation.as_ref().filter(|it| it.language == language).map(|it| &it.source)
    }

    /// The packages that its script was defined with, as pip names them.
    pub fn packages(&self) -> Vec<String> {
        self.transformation
            .iter()
            .flat_map(|it| &it.packages)
            .map(|(name, version)| format!("{name}=={version}"))
            .collect()
    }

    pub fn bloom_filters(&self) -> Vec<String> {
        self.schema.bloom_filters.iter().map(|id| self.schema.names_of(&[*id])).collect()
    }

    /// The files that the version was made from, each as `sha256sum` prints it.
    pub fn sources(&self) -> Vec<String> {
        self.version.iter().flat_map(|it| &it.sources).map(|it| format!("{}  {}", it.sha256, it.name)).collect()
    }

    /// What deliveries have settled, as the flags that would say it.
    pub fn reading(&self) -> Vec<String> {
        let is_flag = |key: &str| !matches!(key, "types" | "raw-format") && !key.contains(':');
        let flags = self.dataset.reading.iter().filter(|(key, _)| is_flag(key));
        let values = |(flag, value): (&String, &String)| {
            if flag == "decimal" {
                return vec![format!("--decimal {}", if value == "," { "comma" } else { "point" })];
            }
            let pairs = serde_json::from_str::<Vec<[String; 2]>>(value)
                .map(|it| it.iter().map(|pair| pair.join("=")).collect());
            let values: Vec<String> =
                pairs.or_else(|_| serde_json::from_str(value)).unwrap_or_else(|_| vec![value.clone()]);
            values.iter().map(|value| format!("--{flag} {}", quote_literal(value))).collect::<Vec<_>>()
        };
        flags.flat_map(values).collect()
    }

    /// The inputs, by the names that the transformation uses.
    pub fn inputs(&self) -> Vec<String> {
        self.transformation.iter().flat_map(|it| &it.inputs).map(|input| input.name.to_string()).collect()
    }
}

pub fn details(all: &[Details]) -> Result<RecordBatch> {
    Columns::of(all)
        .text("dataset", |it| &it.dataset.name)
        .text("kind", |it| it.dataset.kind_word())
        .text("owner", |it| &it.dataset.owner)
        .maybe_int("version", |it| Some(it.version.as_ref()?.number.0))
        .maybe_int("revision", |it| Some(it.version.as_ref()?.revision))
        .maybe_int("rows", |it| Some(it.version.as_ref()?.stored().filter(|_| it.format.is_none())?.rows))
        .texts("columns", Details::columns)
        .text("retention", |it| it.dataset.retention)
        .text("refs", |it| it.dataset.references)
        .maybe_text("sql", |it| it.source(Language::Sql))
        .texts("inputs", Details::inputs)
        .flag("volatile", |it| it.transformation.as_ref().is_some_and(|it| it.volatile))
        .maybe_text("frozen", |it| it.dataset.frozen.as_ref())
        .maybe_text("failure", |it| {
            if let Content::Failed(reason) = &it.version.as_ref()?.content { Some(reason) } else { None }
        })
        .maybe_text("engine", |it| it.version.as_ref()?.stored()?.engine.as_ref())
        .maybe_text("digest", |it| it.version.as_ref()?.digest.as_ref())
        .maybe_text("comment", |it| it.dataset.comment.as_ref())
        .texts("constraints", Details::constraints)
        .texts("partitioned_by", |it| it.schema.partitioning_texts())
        .texts("sorted_by", |it| it.schema.sort_texts())
        .maybe_text("compression", |it| it.schema.compression)
        .texts("bloom_filters", Details::bloom_filters)
        .maybe_text("compaction", |it| {
            let mode = if it.dataset.upkeep.manual_compaction { "manual" } else { "auto" };
            (it.dataset.kind != DatasetKind::Derived).then_some(mode)
        })
        .maybe_text("evict_after", Details::evict_after)
        .maybe_text("format", |it| it.format.as_ref())
        .texts("sources", Details::sources)
        .texts("reading", Details::reading)
        .maybe_text("max_staleness", Details::max_staleness)
        .maybe_text("pipeline", |it| it.dataset.pipeline.as_ref())
        .maybe_int("base", |it| Some(it.version.as_ref()?.stored()?.base?.0))
        .maybe_text("python", |it| it.source(Language::Python))
        .texts("packages", Details::packages)
        .maybe_text("log", |it| it.version.as_ref()?.log.as_ref())
        .text("access", |it| it.dataset.sharing.word())
        .maybe_text("licence", |it| it.dataset.licence.as_ref())
        .maybe_int("store_after_reads", |it| it.dataset.upkeep.store_after_reads)
        .maybe_text("blueprint", |it| Some(&it.transformation.as_ref()?.blueprint.as_ref()?.text))
        .flag("has_rules", |it| it.schema.has_rules())
        .finish()
}

/// Each column of each dataset, with its place from 1.
pub(super) fn each_column(all: &[Details]) -> Vec<(&Details, usize, &Field)> {
    all.iter().flat_map(|it| it.schema.fields.iter().zip(1..).map(move |(field, place)| (it, place, field))).collect()
}

pub(super) fn each_constraint(all: &[Details]) -> Vec<(&Details, &Constraint)> {
    all.iter().flat_map(|it| it.schema.constraints.iter().map(move |constraint| (it, constraint))).collect()
}

pub(crate) fn columns(all: &[Details]) -> Result<RecordBatch> {
    Columns::of(&each_column(all))
        .text("dataset", |it| &it.0.dataset.name)
        .int("position", |it| it.1)
        .text("name", |it| &it.2.name)
        .text("type", |it| &it.2.kind)
        .flag("nullable", |it| it.2.nullable)
        .maybe_text("default_value", |it| it.2.write_default.as_ref())
        .maybe_text("comment", |it| it.2.comment.as_ref())
        .int("field_id", |it| it.2.id.0)
        .finish()
}

pub(crate) fn constraints(all: &[Details]) -> Result<RecordBatch> {
    Columns::of(&each_constraint(all))
        .text("dataset", |it| &it.0.dataset.name)
        .text("name", |it| it.1.name())
        .text("kind", |it| it.1.kind())
        .texts("columns", |it| it.1.fields().iter().map(|id| it.0.schema.names_of(&[*id])).collect())
        .text("definition", |it| it.0.schema.constraint_text(it.1))
        .finish()
}

pub(super) fn yes_or_no(is_so: bool) -> &'static str {
    if is_so { "YES" } else { "NO" }
}

/// What `DESCRIBE` gives.
pub(crate) fn describe(schema: &Schema) -> Result<RecordBatch> {
    Columns::of(&schema.fields)
        .text("column_name", |it| &it.name)
        .text("data_type", |it| &it.kind)
        .text("is_nullable", |it| yes_or_no(it.nullable))
        .maybe_text("column_default", |it| it.write_default.as_ref())
        .maybe_text("comment", |it| it.comment.as_ref())
        .finish()
}

/// The columns in which two versions differ.
pub fn column_changes(diff: &Diff) -> Result<RecordBatch> {
    Columns::of(diff.columns())
        .text("change", |it| match (&it.before, &it.after) {
            (None, _) => "added",
            (_, None) => "dropped",
            _ => "changed",
        })
        .maybe_text("before", |it| it.before.as_ref().map(column_text))
        .maybe_text("after", |it| it.after.as_ref().map(column_text))
        .finish()
}
