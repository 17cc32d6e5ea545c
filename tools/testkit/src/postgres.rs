//! A throwaway PostgreSQL server on 127.0.0.1.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

/// Runs as the server's user. It restarts the server for each line of its standard input, and stops it when
/// that closes, which happens however the test process ends.
const SUPERVISOR: &str = r#"
bin=$1 dir=$2/pg port=$3 tls=$4
mkdir "$dir" && cd "$dir" || exit 1
trap '"$bin/pg_ctl" -D data -m immediate stop >/dev/null 2>&1; rm -rf "$dir"' EXIT
echo "$5" > password
"$bin/initdb" -D data -U depot --pwfile password -A scram-sha-256 -E UTF8 --no-sync >log 2>&1 || { cat log; exit 1; }
options="-p $port -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_connections=400 -c fsync=$6"
if [ "$tls" = on ]; then
    key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    openssl req -x509 $key -subj /CN=root -keyout root.key -out root.crt 2>log &&
    openssl req -x509 $key -subj /CN=other -keyout other.key -out other.crt 2>log &&
    openssl req -x509 $key -subj /CN=server -keyout data/server.key -out data/server.crt -CA root.crt -CAkey root.key \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE 2>log || { cat log; exit 1; }
    echo "hostssl all all 127.0.0.1/32 scram-sha-256" > data/pg_hba.conf
    options="$options -c ssl=on"
fi
"$bin/pg_ctl" -D data -w -l log -o "$options" start >/dev/null 2>&1 </dev/null || { cat log; exit 1; }
echo ready
while read -r _; do
    "$bin/pg_ctl" -D data -w -l log -m immediate restart >/dev/null 2>&1 </dev/null && echo ready
done
"#;

/// A running server. It stops when this is dropped, or with the process.
#[derive(Debug)]
pub struct Postgres {
    supervisor: Child,
    programs: PathBuf,
    folder: tempfile::TempDir,
    port: u16,
    databases: AtomicU32,
}

impl Postgres {
    /// The password of the user `depot`.
    pub const PASSWORD: &str = "test-only-password";

    /// The server that the tests of this process share. `None` means that the test is skipped.
    pub fn shared() -> Option<&'static Postgres> {
        static SHARED: OnceLock<Postgres> = OnceLock::new();
        let programs = programs()?;
        Some(SHARED.get_or_init(|| Self::start(programs, "off", "off")))
    }

    /// A server of the caller's own, which syncs its commits.
    pub fn durable() -> Option<Postgres> {
        Some(Self::start(programs()?, "off", "on"))
    }

    /// A server that accepts only TLS, with a certificate for 127.0.0.1 from [`Postgres::file`]
    /// `root.crt`. `other.crt` is an unrelated root.
    pub fn with_tls() -> Option<Postgres> {
        if Command::new("openssl").arg("version").output().is_err() {
            crate::skip("openssl is not installed");
            return None;
        }
        Some(Self::start(programs()?, "on", "off"))
    }

    fn start(programs: PathBuf, tls: &str, fsync: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("depot-pg").tempdir().unwrap();
        std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o1777)).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        // PostgreSQL refuses to run as root.
        let is_root = folder.path().metadata().unwrap().uid() == 0;
        let launcher: &[&str] = if is_root { &["runuser", "-u", "postgres", "--", "sh"] } else { &["sh"] };
        let mut supervisor = Command::new(launcher[0])
            .args(&launcher[1..])
            .args(["-c", SUPERVISOR, "sh"])
            .args([&programs, folder.path()])
            .args([&port.to_string(), tls, Self::PASSWORD, fsync])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut said = Vec::new();
        let mut lines = BufReader::new(supervisor.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let is_ready = lines.any(|line| {
            said.push(line);
            said.last().is_some_and(|line| line == "ready")
        });
        drop(lines);
        let server = Self { supervisor, programs, folder, port, databases: AtomicU32::new(0) };
        assert!(is_ready, "PostgreSQL did not start:\n{}", said.join("\n"));
        server
    }

    /// Makes an empty database, and gives its URL.
    pub fn database(&self) -> String {
        let name = format!("lake{}", self.databases.fetch_add(1, Ordering::Relaxed));
        self.execute(&self.url("postgres"), &format!("CREATE DATABASE {name}"));
        self.url(&name)
    }

    /// Runs SQL in the database at `url`, and gives its rows.
    pub fn execute(&self, url: &str, sql: &str) -> String {
        let done = Command::new(self.programs.join("psql")).args(["-XAt", "-d", url, "-c", sql]).output().unwrap();
        assert!(done.status.success(), "{sql}: {}", String::from_utf8_lossy(&done.stderr));
        String::from_utf8(done.stdout).unwrap()
    }

    /// Ends the server as a crash would, and starts it again.
    pub fn crash_and_restart(&mut self) {
        self.supervisor.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        let mut answer = String::new();
        BufReader::new(self.supervisor.stdout.as_mut().unwrap()).read_line(&mut answer).unwrap();
        assert_eq!(answer, "ready\n");
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// A file in the server's folder.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join("pg").join(name)
    }

    fn url(&self, database: &str) -> String {
        format!("postgres://depot:{}@127.0.0.1:{}/{database}", Self::PASSWORD, self.port)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        let _ = self.supervisor.wait();
    }
}

/// The folder of the server's programs: on the path, or where Debian puts them.
fn programs() -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let debian = Path::new("/usr/lib/postgresql").read_dir().into_iter().flatten().flatten();
    let found = std::env::split_paths(&path)
        .chain(debian.map(|version| version.path().join("bin")))
        .find(|folder| ["initdb", "pg_ctl", "psql"].iter().all(|program| folder.join(program).exists()));
    if found.is_none() {
        crate::skip("PostgreSQL is not installed");
    }
    found
}
