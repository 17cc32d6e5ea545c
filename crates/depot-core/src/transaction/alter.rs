//! Changing the schema of a table. No file is rewritten.

use std::sync::Arc;

use depot_format::{
    Compression, Constraint, DatasetName, Field, FieldId, PartitionField, Scalar, Schema, SortField, Transform, Type,
};

use super::rows::keys_of;
use super::{Dependents, Draft, Transaction};
use crate::constraints::{keys, verify_stricter};
use crate::delta::difference;
use crate::error::Cause;
use crate::expressions::ColumnDefault;
use crate::{Error, Lake, Result, Snapshot};

/// One change to the schema of a table. A `path` is a column, and then the names of the fields inside it:
/// a list has `element`, and a map `key` and `value`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Alteration {
    /// Adds a column, or a field to the struct at `inside`. Existing rows get its write default, or NULL.
    AddColumn {
        /// The path of the struct, or empty for a new column.
        inside: Vec<String>,
        /// What to add. It and its parts get new ids, whatever ids they have here.
        field: Field,
    },
    /// [`Dependents::Freeze`] also drops the constraints, partitioning and sort keys that need it.
    DropColumn {
        /// The column, or the field of a struct, to drop.
        path: Vec<String>,
        /// What to do if a derived dataset or a rule of the table needs it.
        dependents: Dependents,
    },
    /// Renames a column or a field of a struct. It keeps its id, and so its values.
    RenameColumn {
        /// The column or field, by its present name.
        path: Vec<String>,
        /// Its new name, which no neighbour may have in any letter case.
        to: String,
    },
    /// Widens a type.
    SetType {
        /// The column or field to widen.
        path: Vec<String>,
        /// Its new type. A nested one must have the same shape, with each part the same or wider.
        kind: Type,
    },
    /// Allows or forbids NULL. To forbid it, the existing rows must have none.
    SetNullable {
        /// The column or field to change.
        path: Vec<String>,
        /// Whether it may be NULL from now on.
        nullable: bool,
    },
    /// Sets or removes the value for new rows that give none. Existing rows do not change.
    SetDefault {
        /// The name of a top-level column.
        column: String,
        /// The SQL expression, or `None` to remove the default.
        sql: Option<String>,
    },
    /// Sets or removes the comment on a column or a field.
    SetColumnComment {
        /// The column or field that it describes.
        path: Vec<String>,
        /// The text, or `None` to remove it.
        comment: Option<String>,
    },
    /// Adds a primary key or a unique constraint, which the existing rows must meet.
    AddKey {
        /// The constraint's name. If it is absent, one is made up, such as `orders_pkey`.
        name: Option<String>,
        /// The names of the key's columns, none of which may be nested.
        columns: Vec<String>,
        /// It is the table's one primary key, which also makes its columns NOT NULL.
        primary: bool,
    },
    /// `columns` are the names in `sql`, as it spells them.
    AddCheck {
        /// The constraint's name. If it is absent, one is made from those of the table and the columns.
        name: Option<String>,
        /// A SQL condition that must be true or NULL for every row, the existing ones too.
        sql: String,
        /// The top-level columns that the condition reads.
        columns: Vec<String>,
    },
    /// Removes the key or the check with this name.
    DropConstraint(String),
    /// For the rows that are written from now on, as are those below.
    SetPartitioning(Vec<(String, Transform)>),
    /// Replaces the order in which writers arrange rows. With no keys there is none.
    SetSort(Vec<SortKey>),
    /// Sets the codec of new files. With `None`, the writer chooses for each column.
    SetCompression(Option<Compression>),
    /// Replaces the list of the columns that get a Bloom filter in new files.
    SetBloomFilters(Vec<String>),
}

/// One key of a sort order.
#[derive(Debug, Clone)]
pub struct SortKey {
    /// The name of a top-level column that is not nested.
    pub column: String,
    /// The greatest value comes first.
    pub descending: bool,
    /// NULL comes before every value, whichever the direction.
    pub nulls_first: bool,
}

impl Transaction {
    /// Changes the schema of a table. Existing rows are verified against any constraint that this adds.
    pub async fn alter(&mut self, name: &DatasetName, alterations: &[Alteration]) -> Result<()> {
        let mut draft = Arc::unwrap_or_clone(self.table(name).await?);
        let (before, lake, last) = (draft.schema.clone(), self.view.lake(), draft.dataset.last_field_id);
        let mut editor = SchemaEditor { lake, table: name, schema: before.as_ref().clone(), last };
        for alteration in alterations {
            editor.apply(alteration.clone())?;
            if let Alteration::DropColumn { dependents: Dependents::Freeze, .. } = alteration {
                draft.dependents = Dependents::Freeze;
            }
        }
        self.validate(&editor.schema)?;
        super::streams::check_stream(&draft.dataset, &editor.schema)?;
        draft.set_schema(editor.schema);
        if !draft.schema.accepts_rows_of(&before) {
            self.verify_tightened(&draft.snapshot(&self.view).await?, &before).await?;
        }
        self.keep(Draft { summary: None, ..draft });
        Ok(())
    }

    /// Verifies all the rows of a table against what its schema asks and `earlier` did not, and makes the commit
    /// conflict if another adds a row that might fail.
    pub(super) async fn verify_tightened(&mut self, table: &Snapshot, earlier: &Schema) -> Result<()> {
        if table.schema().accepts_rows_of(earlier) {
            return Ok(());
        }
        let rows = difference(&self.view, table.files(), &[]).await?;
        if let Some(filter) = verify_stricter(&self.view, table.schema(), earlier, &rows).await? {
            self.record_filtered_read(table.version(), filter.meaning("that breaks a new constraint".into()));
        }
        for key in keys_of(table.schema()).filter(|key| !earlier.constraints.contains(key)) {
            keys::verify(table, key, &rows).await?;
            self.record_read(table.version());
        }
        Ok(())
    }
}

struct SchemaEditor<'a> {
    lake: &'a Lake,
    table: &'a DatasetName,
    schema: Schema,
    last: FieldId,
}

fn problem(path: &[String], problem: impl Into<String>) -> Error {
    Cause::Column { column: path.join("."), problem: problem.into() }.into()
}

/// Gives `field` the types of `wider`, which must have its shape. False if that is no widening.
fn widen(field: &mut Field, wider: &Type) -> bool {
    if !field.kind.is_nested() {
        return field.kind.widens_to(wider) && {
            field.kind = wider.clone();
            true
        };
    }
    let (is_same_kind, parts) =
        (std::mem::discriminant(&field.kind) == std::mem::discriminant(wider), wider.children());
    let is_struct = matches!(wider, Type::Struct(_));
    let mut pairs = field.kind.children_mut().into_iter().zip(&parts);
    let is_wider =
        pairs.all(|(old, new)| (!is_struct || old.name.eq_ignore_ascii_case(&new.name)) && widen(old, &new.kind));
    is_same_kind && is_wider && field.kind.children().len() == parts.len()
}

impl SchemaEditor<'_> {
    fn field(&mut self, path: &[String]) -> Result<&mut Field> {
        let missing = || problem(path, format!("is not in {}", self.table));
        let (mut level, mut names): (Vec<&mut Field>, _) =
            (self.schema.fields.iter_mut().collect(), path.iter().peekable());
        while let Some(name) = names.next() {
            let place = Schema::position_among(level.iter().map(|it| it.name.as_str()), name).ok_or_else(missing)?;
            let field = level.swap_remove(place);
            if names.peek().is_none() {
                return Ok(field);
            }
            level = field.kind.children_mut();
        }
        Err(missing())
    }

    fn id(&mut self, column: &String) -> Result<FieldId> {
        Ok(self.field(std::slice::from_ref(column))?.id)
    }

    /// The columns, or the fields of the struct at `path`.
    fn members(&mut self, path: &[String]) -> Result<&mut Vec<Field>> {
        if path.is_empty() {
            return Ok(&mut self.schema.fields);
        }
        match &mut self.field(path)?.kind {
            Type::Struct(fields) => Ok(fields),
            _ => Err(problem(path, "is not a struct, so its parts cannot be added, dropped or renamed")),
        }
    }

    /// Refuses a name that an unquoted word could not tell from a neighbour's.
    fn require_free(&mut self, inside: &[String], name: &str, own: Option<FieldId>) -> Result<()> {
        let is_taken = |field: &Field| Some(field.id) != own && field.name.to_lowercase() == name.to_lowercase();
        match self.members(inside)?.iter().any(is_taken) {
            true => Err(problem(&[inside, &[name.to_owned()]].concat(), format!("is in {} already", self.table))),
            false => Ok(()),
        }
    }

    fn add_constraint(
        &mut self,
        name: Option<String>,
        about: &[String],
        suffix: &str,
        make: impl FnOnce(String) -> Constraint,
    ) {
        let parts: Vec<&str> = [self.table.name()].into_iter().chain(about.iter().map(String::as_str)).collect();
        let stem: String = parts.join("_").chars().filter(|it| !it.is_control()).take(60).collect();
        let mut made = (0..).map(|n| if n == 0 { format!("{stem}_{suffix}") } else { format!("{stem}_{suffix}{n}") });
        let name = name.or_else(|| made.find(|name| self.schema.constraints.iter().all(|it| it.name() != name)));
        self.schema.constraints.push(make(name.unwrap_or_default()));
    }

    fn add_column(&mut self, inside: &[String], mut field: Field) -> Result<()> {
        self.require_free(inside, &field.name, None)?;
        let path = [inside, &[field.name.clone()]].concat();
        if let Some(default) = ColumnDefault::of(self.lake, &field)? {
            let value = default.values(1)?;
            if default.is_volatile || field.kind.is_nested() && value.is_valid(0) {
                let advice = "add it with no default, then use ALTER COLUMN SET DEFAULT and UPDATE";
                return Err(problem(
                    &path,
                    format!("cannot give existing rows a volatile or nested default; {advice}"),
                ));
            }
            field.initial_default = Scalar::from_array(&value, 0);
        }
        if !inside.is_empty() {
            // Inside a struct, the initial default serves new rows too.
            field.write_default = None;
        }
        let mut new = Schema::new(vec![field]);
        new.inherit_ids(None, self.last);
        self.last = new.last_field_id();
        self.members(inside)?.append(&mut new.fields);
        Ok(())
    }

    fn drop_column(&mut self, path: &[String], dependents: Dependents) -> Result<()> {
        let (id, schema) = (self.field(path)?.id, &mut self.schema);
        let is_shared = |it: &&Constraint| it.fields().contains(&id) && it.fields().iter().any(|other| *other != id);
        let user = (schema.constraints.iter().find(is_shared).map(|it| format!("the constraint {:?}", it.name())))
            .or(schema.partitioning.iter().any(|it| it.source == id).then(|| "the partitioning".to_owned()))
            .or(schema.sort.iter().any(|it| it.source == id).then(|| "the sort order".to_owned()));
        if let (Some(user), Dependents::Refuse) = (user, dependents) {
            return Err(problem(path, format!("is needed by {user}; change that first, or add CASCADE")));
        }
        schema.constraints.retain(|it| !it.fields().contains(&id));
        schema.partitioning.retain(|it| it.source != id);
        schema.sort.retain(|it| it.source != id);
        schema.bloom_filters.retain(|it| *it != id);
        self.members(&path[..path.len() - 1])?.retain(|field| field.id != id);
        Ok(())
    }

    fn apply(&mut self, alteration: Alteration) -> Result<()> {
        match alteration {
            Alteration::AddColumn { inside, field } => self.add_column(&inside, field)?,
            Alteration::DropColumn { path, dependents } => self.drop_column(&path, dependents)?,
            Alteration::RenameColumn { path, to } => {
                let id = self.field(&path)?.id;
                self.require_free(&path[..path.len() - 1], &to, Some(id))?;
                self.field(&path)?.name = to;
            }
            Alteration::SetType { path, kind } => {
                let field = self.field(&path)?;
                let before = field.kind.to_string();
                if !widen(field, &kind) {
                    let advice = "add a column of that type, and fill it with UPDATE";
                    return Err(problem(&path, format!("has type {before}, and {kind} is not a wider one; {advice}")));
                }
            }
            Alteration::SetNullable { path, nullable } => self.field(&path)?.nullable = nullable,
            Alteration::SetDefault { column, sql } => self.field(&[column])?.write_default = sql,
            Alteration::SetColumnComment { path, comment } => self.field(&path)?.comment = comment,
            Alteration::AddKey { name, columns, primary } => {
                let fields = columns.iter().map(|column| self.id(column)).collect::<Result<Vec<_>>>()?;
                let in_primary = self.schema.fields.iter_mut().filter(|field| primary && fields.contains(&field.id));
                in_primary.for_each(|field| field.nullable = false);
                let (about, suffix) = if primary { (&[][..], "pkey") } else { (&columns[..], "key") };
                self.add_constraint(name, about, suffix, |name| Constraint::Unique { name, fields, primary });
            }
            Alteration::AddCheck { name, sql, columns: about } => {
                let columns =
                    about.iter().map(|column| Ok((column.clone(), self.id(column)?))).collect::<Result<_>>()?;
                self.add_constraint(name, &about, "check", |name| Constraint::Check { name, sql, columns });
            }
            Alteration::DropConstraint(name) => {
                let place = Schema::position_among(self.schema.constraints.iter().map(Constraint::name), &name);
                let missing = || Cause::Refused(format!("{} has no constraint {name:?}", self.table));
                self.schema.constraints.remove(place.ok_or_else(missing)?);
            }
            Alteration::SetPartitioning(levels) => {
                let level = |(column, transform)| Ok(PartitionField { source: self.id(&column)?, transform });
                self.schema.partitioning = levels.into_iter().map(level).collect::<Result<_>>()?;
            }
            Alteration::SetSort(keys) => {
                let key = |SortKey { column, descending, nulls_first }| {
                    Ok(SortField { source: self.id(&column)?, descending, nulls_first })
                };
                self.schema.sort = keys.into_iter().map(key).collect::<Result<_>>()?;
            }
            Alteration::SetCompression(compression) => self.schema.compression = compression,
            Alteration::SetBloomFilters(columns) => {
                self.schema.bloom_filters = columns.iter().map(|column| self.id(column)).collect::<Result<_>>()?;
            }
        }
        Ok(())
    }
}
