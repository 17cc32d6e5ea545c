//! The `depot` binary, as people and scripts use it.
#![cfg(test)]

mod failures;
mod kafka;
mod transcripts;
mod workers;
mod writers;

use std::path::Path;
use std::process::{Command, Stdio};

/// A folder to run commands in. Its lake is the default, `./lake`.
struct Terminal(tempfile::TempDir);

struct Outcome {
    status: i32,
    out: String,
    err: String,
}

impl Terminal {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    /// A shell command in which `depot` is the binary under test.
    fn command(&self, line: &str) -> Command {
        let binary = Path::new(env!("CARGO_BIN_EXE_depot"));
        let mut command = Command::new("sh");
        command.args(["-c", line]).current_dir(self.path()).stdin(Stdio::null());
        command.env_clear().env("PATH", format!("{}:/usr/bin:/bin", binary.parent().unwrap().display()));
        command
    }

    fn try_run(&self, line: &str) -> Outcome {
        let done = self.command(line).output().unwrap();
        let folder = self.path().canonicalize().unwrap().display().to_string();
        let text = |bytes| String::from_utf8(bytes).unwrap().replace(&folder, "/HERE");
        Outcome { status: done.status.code().unwrap(), out: text(done.stdout), err: text(done.stderr) }
    }

    fn run(&self, line: &str) -> String {
        let outcome = self.try_run(line);
        assert_eq!(outcome.status, 0, "{line}\n{}", outcome.err);
        outcome.out
    }

    /// Runs each line, and shows what a person would see, without times and sizes.
    fn transcript(&self, script: &str) -> String {
        let mut text = String::new();
        for line in script.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let Outcome { status, out, err } = self.try_run(line);
            let err: String = err.lines().map(|line| format!("! {line}\n")).collect();
            let status = if status == 0 { String::new() } else { format!("[exit {status}]\n") };
            text += &format!("$ {line}\n{out}{err}{status}");
        }
        let masked = |word: &str| match word.as_bytes() {
            [b'2', _, _, _, b'-', .., b'Z'] => "TIME".to_owned(),
            [b'2', _, _, _, b'-', .., b'Z', end @ (b'\n' | b',')] => format!("TIME{}", char::from(*end)),
            [b'(', b'0'..=b'9', b'.', ..] | [b'(', b'0'..=b'9', b'0'..=b'9', b'.', ..] => "(SIZE".to_owned(),
            _ => word.to_owned(),
        };
        text.split_inclusive('\n').map(|line| line.split(' ').map(masked).collect::<Vec<_>>().join(" ")).collect()
    }
}
