//! Progress bars and notes on standard error. A bar appears only on a terminal, and only for slow work.

use std::collections::HashMap;
use std::io::Write;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use depot_core::Event;
use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressStyle};
use parking_lot::Mutex;

const DELAY: Duration = Duration::from_millis(300);
const SPINNER: &str = "{spinner} {msg} [{elapsed}]";
const COUNTED: &str = "{msg} {wide_bar} {human_pos}/{human_len} [{elapsed}]";
const BYTES: &str = "{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes} at {decimal_bytes_per_sec}, {eta} left";
/// The key of the one bar that the phases of a command take turns on.
const PHASE: &str = "";

#[derive(Debug, Default)]
pub struct Progress {
    no_worker: OnceLock<()>,
    screen: MultiProgress,
    bars: Mutex<HashMap<String, Bar>>,
}

#[derive(Debug)]
struct Bar {
    bar: ProgressBar,
    template: &'static str,
    /// When it is to appear, until it has.
    due: Option<Instant>,
}

impl Progress {
    fn update(&self, key: &str, template: &'static str, message: String, position: Option<(u64, u64)>) {
        if self.screen.is_hidden() {
            return;
        }
        let mut bars = self.bars.lock();
        let new = || Bar { bar: ProgressBar::hidden(), template: "", due: Some(Instant::now() + DELAY) };
        let found = bars.entry(key.to_owned()).or_insert_with(new);
        if std::mem::replace(&mut found.template, template) != template {
            found
                .bar
                .set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
        }
        found.bar.set_message(message);
        if let Some((done, total)) = position {
            if done < found.bar.position() {
                found.bar.reset_eta();
            }
            found.bar.set_length(total);
            found.bar.set_position(done);
        }
    }

    /// Shows the bars whose work has gone on for long enough, and moves the spinners.
    pub fn tick(&self) {
        for bar in self.bars.lock().values_mut() {
            if bar.due.take_if(|due| *due <= Instant::now()).is_some() {
                self.screen.add(bar.bar.clone());
            }
            bar.bar.tick();
        }
    }

    pub fn is_hidden(&self) -> bool {
        self.screen.is_hidden()
    }

    /// Shows that work of unknown length is going on.
    pub fn spin(&self, message: &str) {
        self.update(PHASE, SPINNER, message.to_owned(), None);
    }

    pub fn bytes(&self, phase: &str, done: u64, total: u64) {
        self.update(PHASE, BYTES, phase.to_owned(), Some((done, total)));
    }

    pub fn event(&self, event: &Event) {
        match event {
            Event::Computing { dataset, version, rows } => {
                let key = format!("{dataset}@{version}");
                self.update(&key, SPINNER, format!("computing {key}: {} rows", HumanCount(*rows)), None);
            }
            Event::Waiting { dataset, version, rows } => {
                let key = format!("{dataset}@{version}");
                let elsewhere = |rows| format!("computing {key} in another process: {} rows", HumanCount(rows));
                self.update(&key, SPINNER, rows.map_or_else(|| format!("waiting for a worker to take {key}"), elsewhere), None);
            }
            Event::NoWorker => *self.no_worker.get_or_init(|| self.note("Warning: no worker is running; `depot worker` starts one")),
            Event::Settled { dataset, version } => {
                if let Some(found) = self.bars.lock().remove(&format!("{dataset}@{version}")) {
                    found.bar.finish_and_clear();
                }
            }
            Event::Revised { dataset, version, revision } => self.note(&format!(
                "Warning: {dataset}@{version} came out different when it was computed again; this is its revision {revision}"
            )),
            Event::Frozen { dataset, reason } => self.note(&format!("Warning: {dataset} is frozen, and may be stale: {reason}")),
            Event::Progress { task, done, total: Some(total) } => self.update(PHASE, COUNTED, (*task).to_owned(), Some((*done, *total))),
            Event::Progress { task, done, total: None } => self.spin(&format!("{task}: {}", HumanCount(*done))),
            _ => {}
        }
    }

    /// Takes the bars off the screen, so that results can be printed.
    pub fn clear(&self) {
        self.bars.lock().drain().for_each(|(_, found)| found.bar.finish_and_clear());
    }

    pub fn note(&self, text: &str) {
        self.screen.suspend(|| drop(writeln!(std::io::stderr(), "{text}")));
    }
}
