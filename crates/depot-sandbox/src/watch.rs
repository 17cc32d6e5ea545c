//! Holding a process to its limits, and keeping the end of what it prints.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use depot_core::units::{format_duration, format_size};
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr};

const LOG_BYTES: usize = 16 << 10;
const PAUSE: Duration = Duration::from_millis(25);
/// Looking for new processes means reading about all those on the machine, so that is done less often.
const PAUSES_PER_SEARCH: u32 = 16;

/// The last bytes that were printed, and whether there were more.
#[derive(Debug, Clone, Default)]
pub(crate) struct Log(Arc<Mutex<(VecDeque<u8>, bool)>>);

impl Log {
    async fn follow(&self, mut output: ChildStderr) {
        let mut buffer = vec![0; 8192];
        while let Ok(length @ 1..) = output.read(&mut buffer).await {
            let (bytes, is_cut) = &mut *self.0.lock();
            bytes.extend(&buffer[..length]);
            *is_cut |= bytes.drain(..bytes.len().saturating_sub(LOG_BYTES)).count() > 0;
        }
    }

    pub fn text(&self) -> String {
        let (bytes, is_cut) = &mut *self.0.lock();
        format!("{}{}", if *is_cut { "…" } else { "" }, printable(bytes.make_contiguous()))
    }
}

/// Text that is safe to store and to show on a terminal, from the end of these bytes.
pub(crate) fn printable(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(LOG_BYTES)..]).replace('\r', "\n");
    text.replace(|it: char| it.is_control() && !matches!(it, '\n' | '\t'), "\u{fffd}")
}

/// A process and its descendants. Without `/proc` there are none, and no limit on memory.
fn family(root: u32) -> Vec<u32> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        let link = || {
            let process = entry.file_name().to_str()?.parse().ok()?;
            let status = std::fs::read_to_string(entry.path().join("stat")).ok()?;
            Some((status.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()?, process))
        };
        link().into_iter().for_each(|(parent, process)| children.entry(parent).or_default().push(process));
    }
    let (mut all, mut next) = (vec![root], 0);
    while let Some(process) = all.get(next) {
        all.extend(children.remove(process).unwrap_or_default());
        next += 1;
    }
    all
}

/// The bytes that a process has in memory or swap, apart from files that it has mapped.
fn resident(process: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let counted =
        status.lines().filter(|line| ["RssAnon:", "RssShmem:", "VmSwap:"].iter().any(|it| line.starts_with(it)));
    counted.filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok()).sum::<u64>() << 10
}

async fn outgrows(root: u32, limit: u64) {
    let mut processes = Vec::new();
    for tick in (0..PAUSES_PER_SEARCH).cycle() {
        // Bubblewrap is two processes, and Python the third.
        if tick == 0 || processes.len() < 3 && tick % 4 == 0 {
            processes = tokio::task::spawn_blocking(move || family(root)).await.unwrap_or_default();
        }
        if processes.iter().copied().map(resident).sum::<u64>() > limit {
            return;
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// Waits for a process to end, or ends it, and says how that came about.
pub(crate) async fn watch(mut child: Child, log: Log, memory: u64, time: Duration) -> String {
    let (output, root) = (child.stderr.take(), child.id().unwrap_or_default());
    let ended = async {
        let follow = futures::future::OptionFuture::from(output.map(|output| log.follow(output)));
        tokio::join!(child.wait(), follow).0
    };
    let reason = tokio::select! {
        status = ended => {
            let how = status.map_or_else(|error| error.to_string(), |status| status.to_string());
            return format!("Python ended before the transformation did ({how})");
        }
        () = outgrows(root, memory) => format!("it used more than the {} of the setting python_memory", format_size(memory)),
        () = tokio::time::sleep(time) => format!("it ran for longer than the {} of the setting python_timeout", format_duration(time)),
    };
    drop(child.kill().await);
    reason
}
