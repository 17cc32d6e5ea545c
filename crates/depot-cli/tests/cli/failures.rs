//! Processes that are killed, disks that are full and servers that are not there.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::Terminal;

fn data_files(terminal: &Terminal) -> usize {
    terminal.path().join("lake/storage/data").read_dir().map_or(0, Iterator::count)
}

#[test]
fn a_full_disk_is_named_and_changes_nothing() {
    let terminal = Terminal::new();
    terminal.run("depot init; depot sql 'CREATE TABLE t (pad VARCHAR)'");
    // A limit on the size of files stands in for the disk: first too small for a data file, then for the catalog.
    for (rows, named) in [(100_000, "cannot write /HERE/lake/storage/data/"), (1000, "catalog")] {
        let insert = format!("INSERT INTO t SELECT repeat(md5(value::TEXT), 20) FROM generate_series(1, {rows})");
        let outcome = terminal.try_run(&format!("ulimit -f 400; depot sql '{insert}'"));
        assert!(outcome.status == 1 && outcome.err.contains(named), "{}", outcome.err);
        assert_eq!(terminal.run("depot --format csv sql 'SELECT count(*) AS n FROM t'"), "n\n0\n");
        assert_eq!(data_files(&terminal), 0);
    }
    terminal.run("depot sql \"INSERT INTO t VALUES ('fits')\" && depot check --deep");
}

#[test]
fn an_unreachable_catalog_is_named_without_its_password() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let terminal = Terminal::new();
    for command in ["ls", "init --storage here", "recover --storage here", "migrate", "--help"] {
        let outcome =
            terminal.try_run(&format!("DEPOT_LAKE=postgres://ana:hunter2@127.0.0.1:{port}/lake depot {command}"));
        assert!(!(outcome.out + &outcome.err).contains("hunter2"));
        assert!(command == "--help" || outcome.status == 1 && outcome.err.contains("cannot reach"), "{}", outcome.err);
    }
    assert_eq!(terminal.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_piped_statement_runs_as_it_arrives_and_its_commit_survives_a_kill() {
    let terminal = Terminal::new();
    terminal.run("depot init; depot config lease 1s; depot sql 'CREATE TABLE t (n INT)'");
    let mut process =
        terminal.command("exec depot --format jsonl sql").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut line) = (process.stdin.take().unwrap(), String::new());
    writeln!(input, "INSERT INTO t\nVALUES (7); SELECT n FROM t;").unwrap();
    BufReader::new(process.stdout.take().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "{\"n\":7}\n");
    process.kill().unwrap();
    process.wait().unwrap();

    terminal.run("depot gc --grace 0s && rm lake/*.sqlite* && depot recover");
    assert_eq!(terminal.run("depot --format jsonl sql 'SELECT n FROM t'"), line);
}

fn signal(terminal: &Terminal, process: &std::process::Child, name: &str) {
    terminal.run(&format!("kill -{name} {}", process.id()));
}

#[test]
fn a_writer_that_is_suspended_past_its_lease_cannot_commit() {
    let terminal = Terminal::new();
    terminal.run("depot init; depot config lease 1s; depot sql 'CREATE TABLE t (n BIGINT)'");
    let mut command = terminal.command("exec depot --format jsonl sql");
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut input = process.stdin.take().unwrap();
    writeln!(input, "BEGIN; INSERT INTO t SELECT * FROM range(5000); SELECT 1 AS written;").unwrap();
    BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    assert_eq!(data_files(&terminal), 1);
    // Stopped in the middle of a heartbeat, it would hold a lock on the leases. Then it is tried again.
    while data_files(&terminal) > 0 {
        signal(&terminal, &process, "STOP");
        terminal.try_run("sleep 1.2; timeout 10 depot gc --grace 0s");
        signal(&terminal, &process, "CONT");
    }
    writeln!(input, "COMMIT;").unwrap();
    drop(input);
    let outcome = process.wait_with_output().unwrap();
    assert!(
        outcome.status.code() == Some(1) && String::from_utf8_lossy(&outcome.stderr).contains("lease"),
        "{outcome:?}"
    );
    assert_eq!(
        terminal.run("depot check --deep >&2 && depot --format csv sql 'SELECT count(*) AS n FROM t'"),
        "n\n0\n"
    );
}

#[test]
fn maintenance_starts_at_once_and_stops_cleanly() {
    let terminal = Terminal::new();
    let inserts = "INSERT INTO t VALUES (1);".repeat(8);
    terminal.run(&format!("depot init; depot config inline_rows 0; depot sql 'CREATE TABLE t (n INT); {inserts}'"));
    let mut process = terminal.command("exec depot maintain --every 1d").stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| line.contains("compact") && line.contains("main.t")));
    signal(&terminal, &process, "TERM");
    assert!(process.wait().unwrap().success() && log.any(|line| line.contains("stopping")));
    // Its lease is gone, or the old files would have to wait.
    terminal.run("depot gc --grace 0s");
    assert_eq!(data_files(&terminal), 1);
}

#[test]
fn the_demo_runs_on_postgres() {
    let Some(server) = depot_testkit::Postgres::shared() else { return };
    let shown = Terminal::new()
        .run(&format!("export DEPOT_LAKE={}; depot demo --storage here && depot check --deep", server.database()));
    assert!(shown.contains("Collected climate.series@1,3") && shown.contains("no damage"), "{shown}");
    assert!(!shown.contains(depot_testkit::Postgres::PASSWORD));
}

#[test]
fn a_statement_too_deep_to_plan_is_refused() {
    let terminal = Terminal::new();
    terminal.run("depot init; depot sql 'CREATE TABLE t AS SELECT 1 AS x'");
    for (part, count, status) in
        [(" + x", 1200, 0), (" + x", 100_000, 1), (" IS NULL", 100_000, 1), (" FROM t UNION SELECT x", 5000, 1)]
    {
        std::fs::write(terminal.path().join("q.sql"), format!("SELECT x{} AS y FROM t", part.repeat(count))).unwrap();
        let outcome = terminal.try_run("depot sql -f q.sql");
        assert!(outcome.status == status && (status == 0 || outcome.err.contains("more than")), "{}", outcome.err);
    }
}
