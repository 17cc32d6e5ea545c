//! A throwaway MinIO or Azurite server on 127.0.0.1.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

const MINIO: &str = r#"minio server --quiet --address "127.0.0.1:$1" --certs-dir "$2/certs" "$2/data""#;
const AZURITE: &str = r#"azurite-blob --blobHost 127.0.0.1 --blobPort "$1" --silent --disableTelemetry --skipApiVersionCheck --inMemoryPersistence"#;
const USER: &str = "depottest";
const SECRET: &str = "test-only-secret";
const SECRET_IN_BASE64: &str = "dGVzdC1vbmx5LXNlY3JldA==";

/// A running server with one bucket or container, `lakes`. It stops when this is dropped.
#[derive(Debug)]
pub struct Bucket {
    supervisor: Child,
    port: u16,
    is_s3: bool,
    _folder: tempfile::TempDir,
}

impl Bucket {
    /// `None` means that the test is skipped.
    pub fn s3() -> Option<Self> {
        Self::start(MINIO, "GET /minio/health/cluster HTTP/1.0")
    }

    /// `None` means that the test is skipped.
    pub fn azure() -> Option<Self> {
        let headers = ["x-ms-date:Tue, 01 Jan 2030 00:00:00 GMT", "x-ms-version:2023-11-03"];
        let signed = format!("PUT{}{}\n/{USER}/{USER}/lakes\nrestype:container", "\n".repeat(12), headers.join("\n"));
        let sign = r#"printf %s "$1" | openssl dgst -sha256 -hmac "$2" -binary | openssl base64"#;
        let signature = Command::new("sh").args(["-c", sign, "sh", &signed, SECRET]).output().unwrap().stdout;
        let create = format!(
            "PUT /{USER}/lakes?restype=container HTTP/1.0\r\n{}\r\nAuthorization: SharedKey {USER}:{}",
            headers.join("\r\n"),
            String::from_utf8_lossy(&signature).trim()
        );
        Self::start(AZURITE, &create)
    }

    /// Runs a command, and waits until it answers a request with success.
    fn start(command: &str, request: &str) -> Option<Self> {
        let program = command.split(' ').next()?;
        if !std::env::split_paths(&std::env::var_os("PATH")?).any(|folder| folder.join(program).exists()) {
            crate::skip(&format!("{program} is not installed"));
            return None;
        }
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(folder.path().join("data/lakes")).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        // The server is stopped when standard input closes, which happens however the test process ends.
        let supervisor = Command::new("sh")
            .args(["-c", &format!("{command} & read -r _; kill -9 $!; wait"), "sh", &port.to_string()])
            .arg(folder.path())
            .current_dir(folder.path())
            .envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", SECRET)])
            .envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")))
            .env("AZURITE_ACCOUNTS", format!("{USER}:{SECRET_IN_BASE64}"))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let server = Self { supervisor, port, is_s3: command == MINIO, _folder: folder };
        let wait = |_| {
            std::thread::sleep(Duration::from_millis(100));
            server.succeeds(request).unwrap_or(false)
        };
        assert!((0..900).any(wait), "{program} did not start");
        Some(server)
    }

    fn succeeds(&self, request: &str) -> std::io::Result<bool> {
        let (mut socket, mut answer) = (TcpStream::connect(("127.0.0.1", self.port))?, String::new());
        socket.write_all(format!("{request}\r\nHost: 127.0.0.1\r\n\r\n").as_bytes())?;
        socket.read_to_string(&mut answer)?;
        Ok(answer.split(' ').nth(1).is_some_and(|status| status.starts_with('2')))
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> &'static str {
        if self.is_s3 { "s3://lakes" } else { "az://lakes" }
    }

    /// The `object_store` configuration that reaches it at `port`, which is its own or that of a proxy.
    pub fn options_at(&self, port: u16) -> Vec<(&'static str, String)> {
        let endpoint = format!("http://127.0.0.1:{port}");
        match self.is_s3 {
            true => vec![
                ("aws_endpoint", endpoint),
                ("aws_allow_http", "true".into()),
                ("aws_region", "us-east-1".into()),
                ("aws_access_key_id", USER.into()),
                ("aws_secret_access_key", SECRET.into()),
            ],
            false => vec![
                ("azure_storage_endpoint", format!("{endpoint}/{USER}")),
                ("azure_allow_http", "true".into()),
                ("azure_storage_account_name", USER.into()),
                ("azure_storage_account_key", SECRET_IN_BASE64.into()),
            ],
        }
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        let _ = self.supervisor.wait();
    }
}
