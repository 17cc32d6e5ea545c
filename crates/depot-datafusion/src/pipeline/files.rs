//! Reading a pipeline from a folder: one file for each dataset, with its settings in comments.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use depot_core::units::parse_duration;
use depot_core::{BoxError, DatasetName, Strength};

use crate::Script;

#[derive(Debug, Clone)]
pub(super) enum Text {
    Sql(String),
    Python(Script),
}

#[derive(Debug, Clone)]
pub(super) struct File {
    /// From the pipeline's folder.
    pub path: PathBuf,
    pub text: Text,
    pub references: Strength,
    pub max_staleness: Option<Duration>,
    pub is_virtual: bool,
}

/// Adds the files of a folder. Those of the root go in `main`, and those of a folder in it in the namespace of its name.
pub(super) fn read(
    root: &Path,
    namespace: Option<&str>,
    files: &mut BTreeMap<DatasetName, File>,
) -> Result<(), BoxError> {
    let folder = root.join(namespace.unwrap_or_default());
    let entries = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut names: Vec<_> = entries.map_err(|error| format!("cannot read {}: {error}", folder.display()))?;
    names.sort_by_key(std::fs::DirEntry::file_name);
    for name in names
        .iter()
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .filter(|it| !it.starts_with(['.', '_']))
    {
        let path = Path::new(namespace.unwrap_or_default()).join(&name);
        let problem = |problem: &dyn std::fmt::Display| format!("{}: {problem}", path.display());
        if root.join(&path).is_dir() {
            read(root, Some(&path.to_string_lossy()), files)?;
            continue;
        }
        let Some((stem, extension @ ("sql" | "py"))) = name.rsplit_once('.') else { continue };
        if path.components().count() > 2 {
            return Err(problem(&"it is too deep: a folder is a namespace, and has only files").into());
        }
        let dataset = namespace.map_or_else(|| stem.to_owned(), |namespace| format!("{namespace}.{stem}"));
        let dataset: DatasetName = dataset.parse().map_err(|error| problem(&error))?;
        let text = std::fs::read_to_string(root.join(&path)).map_err(|error| problem(&error))?;
        let file = parse(&path, &text, extension == "py").map_err(|error| problem(&error))?;
        if let Some(other) = files.insert(dataset.clone(), file) {
            return Err(problem(&format!("{} defines {dataset} too", other.path.display())).into());
        }
    }
    Ok(())
}

/// The lines with settings are left out of the text, so that changing one makes no version.
fn parse(path: &Path, text: &str, is_python: bool) -> Result<File, BoxError> {
    let (mut script, mut references, mut max_staleness) = (Script::new("", Vec::new()), Strength::Weak, None);
    let mut is_virtual = false;
    for line in text.trim_start_matches('\u{feff}').lines() {
        let comment = line.trim_start().strip_prefix(if is_python { "#" } else { "--" });
        let settings = comment.and_then(|comment| comment.trim_start().strip_prefix("depot:"));
        // An empty line keeps the numbers of the lines in tracebacks.
        script.source.extend([if settings.is_some() { "" } else { line }, "\n"]);
        for setting in settings.unwrap_or_default().split_whitespace() {
            match (setting.split_once('=').unwrap_or((setting, "")), is_python) {
                (("refs", "weak"), _) => references = Strength::Weak,
                (("refs", "strong"), _) => references = Strength::Strong,
                (("max-staleness", duration), _) => max_staleness = Some(parse_duration(duration)?),
                (("virtual", ""), false) => is_virtual = true,
                (("input", input), true) => script.inputs.push(input.to_owned()),
                (("volatile", ""), true) => script.volatile = true,
                _ => {
                    let known = "refs=weak, refs=strong, max-staleness=DURATION, for SQL virtual, and for Python input=NAME and volatile";
                    return Err(format!("there is no setting {setting:?}; there are {known}").into());
                }
            }
        }
    }
    let text = match is_python {
        true => Text::Python(script),
        false => Text::Sql(script.source.trim().trim_end_matches(';').trim_end().to_owned()),
    };
    Ok(File { path: path.to_owned(), text, references, max_staleness, is_virtual })
}
