//! The first pass over a delivery: from all its values to one plan for reading them.

use std::collections::BTreeSet;
use std::sync::Arc;

use depot_core::{Schema, Type};

use crate::error::{listed, unsettled};
use crate::limits::{MOST_COLUMNS, TOO_WIDE};
use crate::names::{places, usable};
use crate::notes::Notes;
use crate::parallel::{Sink, guarded};
use crate::reader::{self, Context, Inspected, Layout, Piece, Reading};
use crate::shape::{Column, Shape};
use crate::source::Source;
use crate::values::settle::Clues;
use crate::values::{MARKERS, Rules};
use crate::{IngestError, ReadOptions, Result};

/// Why a glance has failed.
pub(crate) const DOUBT: &str = "it needs a look at all its values";

/// Where the rows go.
#[derive(Debug, Clone, Default)]
pub(crate) struct Target {
    pub schema: Option<Arc<Schema>>,
    /// Its types were chosen by a person, and not from an earlier delivery.
    pub is_declared: bool,
    /// Bad rows are set aside.
    pub is_tolerant: bool,
    /// Only the start of a grid is looked at. Reading then fails at the first value that this leaves in doubt.
    pub is_glance: bool,
}

pub(crate) struct Surveyed {
    pub source: Source,
    pub layout: Layout,
    /// For each of its columns, the place in the plan, and the markers that it has there.
    columns: Vec<Option<(usize, u64)>>,
}

pub(crate) struct Plan {
    pub files: Vec<Surveyed>,
    /// Those that the target has are named as it names them.
    pub columns: Vec<Column>,
    options: ReadOptions,
    rules: Rules,
    pub is_glance: bool,
}

impl Target {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.schema.iter().flat_map(|schema| &schema.fields).map(|field| field.name.as_str())
    }

    pub fn kind(&self, name: &str) -> Option<&Type> {
        let schema = self.schema.as_ref()?;
        Some(&schema.fields[schema.position(name)?].kind)
    }
}

/// Renames all at once, so that two columns can swap names. A file may have the new name already.
fn renamed(names: Vec<String>, renames: &[(String, String)], notes: &mut Notes) -> Vec<String> {
    let has = |name: &str| Schema::position_among(names.iter().map(String::as_str), name);
    let is_taken = |name: &str| has(name).is_some_and(|place| renames.iter().all(|it| has(&it.0) != Some(place)));
    let mut new = names.clone();
    for (from, to) in renames {
        match has(from) {
            Some(_) if is_taken(to) => notes.warn(format!("{from:?} is not renamed, since there is a {to:?} too")),
            Some(place) => new[place].clone_from(to),
            None if has(to).is_none() => notes.warn(format!("there is no column {from:?} to rename")),
            None => {}
        }
    }
    usable(new.iter().map(String::as_str))
}

/// Adds the columns of a file to those of the others, and says where each went.
fn join(
    all: &mut Vec<(String, Shape)>,
    own: Vec<(String, Shape)>,
    context: &Context<'_>,
    notes: &mut Notes,
) -> Result<Vec<Option<(usize, u64)>>> {
    let names = renamed(usable(own.iter().map(|it| it.0.as_str())), &context.options.renames, notes);
    let given: Vec<&str> = names.iter().map(String::as_str).collect();
    let known: Vec<&str> = context.target.names().collect();
    let in_table = places(&given, known.iter().copied()).into_iter().zip(&given);
    let given: Vec<&str> = in_table.map(|(place, name)| place.map_or(*name, |place| known[place])).collect();
    let (found, mut columns) = (places(&given, all.iter().map(|it| it.0.as_str())), Vec::new());
    for (((written, shape), name), place) in own.into_iter().zip(given).zip(found) {
        let (markers, is_empty) = match &shape {
            Shape::Scalar(evidence) => (evidence.markers, !evidence.has_values() && evidence.markers == 0),
            _ => (0, false),
        };
        // A separator at the end of each line, or an empty column beside the table.
        if written.is_empty() && is_empty && !context.target.is_glance {
            columns.push(None);
            continue;
        }
        let place = place.unwrap_or_else(|| {
            all.push((name.to_owned(), Shape::Unknown));
            all.len() - 1
        });
        all[place].1.merge(shape, name)?;
        columns.push(Some((place, markers)));
    }
    if all.len() > MOST_COLUMNS { Err(TOO_WIDE.into()) } else { Ok(columns) }
}

/// Of JSON documents that are one object each, either all are records, or all hold them.
fn refuse_unlike_documents(files: &[Surveyed]) -> Result<()> {
    let kind = |is_record| {
        files.iter().find(|it| matches!(&it.layout, Layout::Json(json) if json.is_one_record() == Some(is_record)))
    };
    let Some((whole, holder)) = kind(true).zip(kind(false)) else { return Ok(()) };
    Err(unsettled(
        format!("{} has an array of records, and {} has none", holder.source.name, whole.source.name),
        "name the array with --records KEY, or take each file as one row with --records .",
    ))
}

impl Plan {
    pub fn survey(
        sources: Vec<Source>,
        options: &ReadOptions,
        target: &Target,
        notes: &mut Notes,
    ) -> Result<Self, IngestError> {
        let is_one = sources.len() == 1;
        let all = sources.first().filter(|_| is_one).map_or("the files", |it| &it.name).to_owned();
        let rules = Rules::of(options, target.is_tolerant).map_err(|error| IngestError::file(&all, error))?;
        let (context, mut shapes, mut files) = (Context { options, rules: &rules, target }, Vec::new(), Vec::new());
        for source in sources {
            notes.file = (!is_one).then(|| source.name.clone());
            let surveyed = guarded(|| {
                let options = source.options.as_deref().unwrap_or(options);
                let rules = Rules::of(options, target.is_tolerant)?;
                let context = Context { options, rules: &rules, target };
                let earlier = std::mem::take(&mut notes.remembered);
                let inspected = reader::inspect(&source, &context, notes);
                let shown = std::mem::replace(&mut notes.remembered, earlier);
                notes.remembered.extend(shown.clone());
                notes.layouts.insert(source.relative.clone(), shown);
                let Inspected { layout, mut columns } = inspected?;
                let name = Arc::from(source.name.as_str());
                for (_, shape) in columns.iter_mut().filter(|_| !is_one) {
                    shape.each_evidence(&mut |evidence| evidence.name_file(&name));
                }
                let mut own = Clues { options, rules: &rules, separator: layout.separator(), marks: 0, orders: 0 };
                columns.iter_mut().for_each(|(_, shape)| shape.each_evidence(&mut |evidence| own.learn(evidence)));
                columns.iter_mut().for_each(|(_, shape)| shape.each_evidence(&mut |it| own.judge_alone(it)));
                Ok((layout, join(&mut shapes, columns, &context, notes)?))
            });
            let (layout, columns) = surveyed.map_err(|error| IngestError::file(&source.name, error))?;
            files.push(Surveyed { source, layout, columns });
        }
        notes.file = None;
        refuse_unlike_documents(&files).map_err(|error| IngestError::file(&all, error))?;
        let separator = files.iter().find_map(|it| it.layout.separator());
        if files.iter().filter_map(|it| it.layout.separator()).any(|other| Some(other) != separator) {
            shapes.iter_mut().for_each(|(_, shape)| shape.each_evidence(&mut |it| it.no_mark |= it.no_mark_alone));
        }
        let columns = settle(shapes, separator, &context, notes).map_err(|error| IngestError::file(&all, error))?;
        let plan = Self { files, columns, options: options.clone(), rules, is_glance: target.is_glance };
        plan.tell_markers(notes);
        plan.tell_kept_na(notes);
        Ok(plan)
    }

    pub fn schema(&self) -> Schema {
        Schema::new(self.columns.iter().map(Column::field).collect())
    }

    /// The markers that a file has in columns that are not text. JSON has a NULL of its own, and needs none.
    fn markers(&self, file: &Surveyed) -> u64 {
        let typed = file.columns.iter().flatten().filter(|(place, _)| self.columns[*place].kind != Type::Text);
        typed.fold(0, |all, (_, markers)| all | markers)
    }

    fn tell_markers(&self, notes: &mut Notes) {
        let used = self.files.iter().fold(0, |all, file| all | self.markers(file));
        let markers = MARKERS.iter().enumerate().filter(|(place, _)| (used | used >> 32) & 1 << place != 0);
        if used != 0 {
            notes.guess(format!("{} for NULL", listed(markers.map(|it| it.1))));
        }
        let has_na = |place| {
            self.files.iter().flat_map(|it| it.columns.iter().flatten()).any(|it| it.0 == place && it.1 & 1 != 0)
        };
        for (_, column) in
            self.columns.iter().enumerate().filter(|(place, it)| it.style.keeps_na && used & 1 != 0 && has_na(*place))
        {
            if column.kind == Type::Text && self.rules.nulls.is_empty() {
                notes.warn(format!(
                    "\"NA\" stays text in {:?}, among other codes; --null NA makes it NULL",
                    column.name
                ));
            }
        }
    }

    /// Warns of `NA` in the text of a file that has it nowhere else, as far as the first pass has looked at text.
    fn tell_kept_na(&self, notes: &mut Notes) {
        let keeps = |file: &&Surveyed| matches!(file.layout, Layout::Grid(_)) && self.markers(file) & 1 == 0;
        let with_na = self.files.iter().filter(keeps).flat_map(|file| file.columns.iter().flatten());
        let columns = with_na.filter(|it| it.1 & 1 != 0).map(|it| &self.columns[it.0]);
        let names: BTreeSet<&str> = columns.filter(|it| !it.style.keeps_na).map(|it| it.name.as_str()).collect();
        if !names.is_empty() && self.rules.nulls.is_empty() {
            notes.warn(format!("\"NA\" stays text in {}; --null NA makes it NULL", listed(names)));
        }
    }

    /// The columns of the plan that a file lacks.
    pub fn lacking(&self, file: &Surveyed) -> Vec<&str> {
        let mut names: Vec<Option<&str>> = self.columns.iter().map(|it| Some(it.name.as_str())).collect();
        file.columns.iter().flatten().for_each(|(place, _)| names[*place] = None);
        names.into_iter().flatten().collect()
    }

    pub fn read(&self, file: usize, sink: Sink<'_, Piece>) -> Result<()> {
        let file = &self.files[file];
        let has_text_markers = self.rules.nulls.is_empty() && matches!(file.layout, Layout::Grid(_));
        let reading = Reading {
            options: &self.options,
            rules: &self.rules,
            columns: file.columns.iter().map(|it| it.map(|(place, _)| &self.columns[place])).collect(),
            is_glance: self.is_glance,
            markers: if has_text_markers { self.markers(file) } else { 0 },
        };
        reader::read(&file.source, &file.layout, &reading, sink)
    }
}

fn settle(
    mut shapes: Vec<(String, Shape)>,
    separator: Option<u8>,
    context: &Context<'_>,
    notes: &mut Notes,
) -> Result<Vec<Column>> {
    let Context { options, rules, target } = context;
    let mut clues = Clues { options, rules, separator, marks: 0, orders: 0 };
    shapes.iter_mut().for_each(|(_, shape)| shape.each_evidence(&mut |evidence| clues.learn(evidence)));
    let mut declared = vec![None; shapes.len()];
    for (name, kind) in &options.types {
        let place = Schema::position_among(shapes.iter().map(|it| it.0.as_str()), name);
        let names =
            || format!("there is no column {name:?} to give a type to, only {}", listed(shapes.iter().map(|it| &it.0)));
        declared[place.ok_or_else(names)?] = Some(kind);
    }
    let (mut columns, mut empty) = (Vec::new(), Vec::new());
    for ((name, shape), declared) in shapes.iter().zip(declared) {
        let known = target.kind(name);
        if let Some((known, _)) = known.zip(declared).filter(|(known, it)| known.to_string() != it.to_string()) {
            return Err(format!("the table has column {name:?} as {known} already").into());
        }
        let mut column = shape.column(name, known.or(declared), &clues, notes)?;
        if declared.is_some() || known.is_some() && target.is_declared {
            column.declare();
        }
        let has_values = !matches!(shape, Shape::Unknown) && !matches!(shape, Shape::Scalar(it) if !it.has_values());
        empty.extend((!has_values && known.or(declared).is_none()).then_some(name));
        columns.push(column);
    }
    if !empty.is_empty() {
        notes.warn(format!("with no values to go by, {} became text; --type chooses otherwise", listed(empty)));
    }
    Ok(columns)
}
