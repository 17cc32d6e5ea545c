//! Finding out about an interpreter, and about a script without running it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use depot_core::Settings;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;

use crate::Result;
use crate::confine::Confinement;

/// Machines differ in where their interpreters are.
const OVERRIDE: &str = "DEPOT_PYTHON";
const PATIENCE: Duration = Duration::from_secs(60);

/// A Python that has pyarrow, and what it makes of one script.
#[derive(Debug, Clone)]
pub struct Interpreter {
    pub(crate) confinement: Confinement,
    pub(crate) facts: Facts,
}

#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Facts {
    pub executable: PathBuf,
    /// Its `sys.path`.
    pub modules: Vec<PathBuf>,
    /// All that it needs to read.
    pub files: Vec<PathBuf>,
    packages: BTreeMap<String, String>,
    /// The parameters of `transform` that have no default.
    required: Vec<String>,
    /// All its parameters, unless it takes any.
    accepted: Option<Vec<String>>,
    problem: Option<String>,
}

impl Interpreter {
    /// Refuses a script that does not parse, or has no function `transform`.
    pub async fn find(settings: &Settings, source: &str) -> Result<Self> {
        let (confinement, chosen) = (Confinement::choose().await?, std::env::var(OVERRIDE).ok());
        let python = chosen.as_deref().filter(|it| !it.is_empty()).unwrap_or(settings.python());
        let unusable = |problem: &str| {
            format!(
                "cannot use {python} as the interpreter: {problem}; the setting python, or {OVERRIDE}, names another"
            )
        };
        let probe = async {
            let mut child = confinement.probe(python).spawn()?;
            if let Some(mut input) = child.stdin.take() {
                // If it has ended already, what it printed says why.
                drop(input.write_all(source.as_bytes()).await);
            }
            child.wait_with_output().await
        };
        let done = tokio::time::timeout(PATIENCE, probe).await.map_err(|_| unusable("it does not answer"))?;
        let done = done.map_err(|error| unusable(&error.to_string()))?;
        let last = done.stdout.trim_ascii_end().rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
        let Ok(facts) = serde_json::from_slice::<Facts>(last) else {
            return Err(
                unusable(String::from_utf8_lossy(&done.stderr).lines().last().unwrap_or("it is no Python")).into()
            );
        };
        match &facts.problem {
            Some(problem) => Err(problem.clone().into()),
            None => Ok(Self { confinement, facts }),
        }
    }

    /// Its own version under `python`, and those of its packages.
    pub fn packages(&self) -> &BTreeMap<String, String> {
        &self.facts.packages
    }

    /// The parameters of `transform` that have no default.
    pub fn parameters(&self) -> &[String] {
        &self.facts.required
    }

    /// Refuses the names of inputs with which `transform` could not be called.
    pub fn check_call(&self, names: &[&str]) -> Result<()> {
        if let Some(unmet) = self.facts.required.iter().find(|name| !names.contains(&name.as_str())) {
            return Err(format!("transform() has the parameter {unmet}, and no input has that name").into());
        }
        let is_refused =
            |name: &&&str| self.facts.accepted.as_ref().is_some_and(|all| all.iter().all(|it| it != **name));
        match names.iter().find(is_refused) {
            Some(extra) => Err(format!("transform() has no parameter for the input {extra}").into()),
            None => Ok(()),
        }
    }

    /// What is recorded as the engine of a result.
    pub(crate) fn name(&self) -> String {
        let version = |name: &str| self.packages().get(name).map_or("of no known version", String::as_str);
        let unconfined = if matches!(self.confinement, Confinement::None) { ", with no sandbox" } else { "" };
        format!("python {} with pyarrow {}{unconfined}", version("python"), version("pyarrow"))
    }

    /// A line for the log, if packages are not as they were.
    pub(crate) fn drift(&self, recorded: &BTreeMap<String, String>) -> String {
        let change = |(name, then): (&String, &String)| match self.packages().get(name) {
            Some(now) if now == then => None,
            now => Some(format!("{name} {then} is now {}", now.map_or("missing", String::as_str))),
        };
        let changes: Vec<String> = recorded.iter().filter_map(change).collect();
        let more = if changes.len() > 20 { ", and more" } else { "" };
        match changes.is_empty() {
            true => String::new(),
            false => format!("Since this was defined: {}{more}\n", changes[..changes.len().min(20)].join(", ")),
        }
    }
}
