//! One run of a script. Python asks for each batch of each input, so no more is read than it wants, and none piles up.

use std::path::{Component, Path};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use depot_core::{Batches, Computed, RawFiles, Recipe, Schema};
use futures::{StreamExt, TryStreamExt};
use serde_json::json;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::task::JoinSet;

use crate::confine::Exposure;
use crate::watch::{Log, printable, watch};
use crate::{Interpreter, Result, frames};

/// How long a process that has said its last word gets to end.
const PARTING: Duration = Duration::from_secs(2);

/// What a transformation is given for one input.
pub enum Feed {
    Rows(SchemaRef, Batches),
    Files(Box<RawFiles>),
}

struct Process {
    recipe: Recipe,
    /// Dropping it kills the process.
    watcher: JoinSet<String>,
    input: ChildStdin,
    output: ChildStdout,
    feeds: Vec<Batches>,
    drift: String,
    log: Log,
    _folder: TempDir,
}

/// Runs a version's script, with a feed for each of its inputs. It returns once the result's columns are known.
pub async fn run(recipe: &Recipe, feeds: Vec<Feed>) -> Result<Computed> {
    let mut process = Process::start(recipe, feeds).await?;
    let first = process.next().await?.ok_or("transform() gave nothing, so its columns are not known")?;
    let schema = Schema::from_arrow(&first.schema())?.nullable();
    schema.validate()?;
    let next = async |mut process: Process| Ok(process.next().await?.map(|batch| (batch, process)));
    let batches = futures::stream::iter([Ok(first)]).chain(futures::stream::try_unfold(process, next));
    Ok(Computed::new(Arc::new(schema), batches.boxed()))
}

/// Copies files into a folder, and gives their paths in it.
async fn unpack<'a>(files: &'a RawFiles, folder: &Path) -> Result<Vec<&'a str>> {
    for file in files.all() {
        if !Path::new(&file.path).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(format!("the path {:?} would lead out of its dataset", file.path).into());
        }
        let path = folder.join(&file.path);
        tokio::fs::create_dir_all(path.parent().unwrap_or(folder)).await?;
        let (mut copy, mut chunks) = (tokio::fs::File::create(path).await?, files.read(std::slice::from_ref(file)));
        while let Some(chunk) = chunks.try_next().await? {
            copy.write_all(&chunk).await?;
        }
        copy.flush().await?;
    }
    Ok(files.all().iter().map(|file| file.path.as_str()).collect())
}

impl Process {
    async fn start(recipe: &Recipe, given: Vec<Feed>) -> Result<Self> {
        let (transformation, settings, lake) = (&recipe.transformation, recipe.view.settings(), recipe.view.lake());
        let (python, folder) = (Interpreter::find(settings, &transformation.source).await?, tempfile::tempdir()?);
        let [inputs, scratch] = ["inputs", "scratch"].map(|name| folder.path().join(name));
        [&inputs, &scratch].into_iter().try_for_each(std::fs::create_dir)?;
        let (mut feeds, mut arguments) = (Vec::new(), Vec::new());
        for (input, feed) in transformation.inputs.iter().zip(given) {
            let name = input.name.name();
            match feed {
                Feed::Rows(schema, batches) => {
                    arguments.push(json!({"name": name, "feed": feeds.len()}));
                    feeds.push(futures::stream::iter([Ok(RecordBatch::new_empty(schema))]).chain(batches).boxed());
                }
                Feed::Files(files) => {
                    let (paths, root) = (unpack(&files, &inputs.join(name)).await?, python.confinement.inputs(&inputs));
                    let paths: Vec<_> =
                        paths.iter().map(|path| root.join(name).join(path).display().to_string()).collect();
                    arguments.push(json!({"name": name, "paths": paths}));
                }
            }
        }
        let mut hidden: Vec<_> =
            [lake.location(), lake.storage_root()].iter().flat_map(std::fs::canonicalize).collect();
        hidden.dedup_by(|storage, lake| storage.starts_with(lake));
        let seen = Exposure { readable: &python.facts.files, hidden, inputs: &inputs, scratch: &scratch };
        let mut child = python.confinement.run(&python.facts.executable, &seen).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).ok_or("Python has no pipes")?;
        let (log, mut watcher, drift) = (Log::default(), JoinSet::new(), python.drift(&transformation.packages));
        watcher.spawn(watch(child, log.clone(), settings.python_memory(), settings.python_timeout()));
        recipe.set_engine(python.name());

        let mut this = Self { recipe: recipe.clone(), watcher, input, output, feeds, drift, log, _folder: folder };
        let job = json!({"source": transformation.source, "inputs": arguments, "modules": python.facts.modules});
        match frames::send(&mut this.input, frames::JOB, job.to_string().as_bytes()).await {
            Ok(()) => Ok(this),
            Err(_) => Err(this.end().await.into()),
        }
    }

    /// Serves the process until it gives rows, or is done.
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            match frames::receive(&mut self.output).await {
                Ok((frames::ROWS, body)) => {
                    self.keep_log();
                    return frames::decode(body).map(Some);
                }
                Ok((frames::NEXT, body)) => {
                    let number = std::str::from_utf8(&body).ok().and_then(|text| text.parse::<usize>().ok());
                    let feed =
                        number.and_then(|it| self.feeds.get_mut(it)).ok_or("Python asked for an unknown input")?;
                    // It is put back only if it has more, since a stream must not be asked again after its end.
                    let mut rest = std::mem::replace(feed, futures::stream::empty().boxed());
                    let body = rest.try_next().await?.map(|batch| frames::encode(&batch)).transpose()?;
                    if body.is_some() {
                        *feed = rest;
                    }
                    if frames::send(&mut self.input, frames::ROWS, &body.unwrap_or_default()).await.is_err() {
                        return Err(self.end().await.into());
                    }
                }
                Ok((frames::DONE, _)) => {
                    self.end().await;
                    return Ok(None);
                }
                Ok((frames::FAILED, traceback)) => {
                    self.end().await;
                    return Err(printable(&traceback).trim_end().into());
                }
                _ => return Err(self.end().await.into()),
            }
        }
    }

    fn keep_log(&self) {
        self.recipe.set_log(self.drift.clone() + &self.log.text());
    }

    /// Waits for the process and the rest of its log, and says why it ended.
    async fn end(&mut self) -> String {
        let reason = tokio::time::timeout(PARTING, self.watcher.join_next()).await;
        self.keep_log();
        let last = self.log.text().lines().next_back().map(|line| format!("; its log ends with: {line}"));
        let reason = reason.ok().flatten().and_then(Result::ok);
        reason.unwrap_or_else(|| "the transformation has broken its channel to Depot".into())
            + &last.unwrap_or_default()
    }
}
