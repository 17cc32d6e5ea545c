//! A throwaway MinIO server on 127.0.0.1.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// Stops the server when its standard input closes, which happens however the test process ends.
const SUPERVISOR: &str =
    r#"minio server --quiet --address "127.0.0.1:$1" --certs-dir "$2/certs" "$2/data" & read -r _; kill $!; wait"#;
const KEY: &str = "depot-test";
const SECRET: &str = "test-only-secret";

/// A running S3 server with one bucket, `lakes`. It stops when this is dropped.
#[derive(Debug)]
pub struct S3 {
    supervisor: Child,
    port: u16,
    _folder: tempfile::TempDir,
}

impl S3 {
    /// `None` means that the test is skipped.
    pub fn start() -> Option<Self> {
        if !std::env::split_paths(&std::env::var_os("PATH")?).any(|folder| folder.join("minio").exists()) {
            crate::skip("MinIO is not installed");
            return None;
        }
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(folder.path().join("data/lakes")).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let supervisor = Command::new("sh")
            .args(["-c", SUPERVISOR, "sh", &port.to_string()])
            .arg(folder.path())
            .envs([("MINIO_ROOT_USER", KEY), ("MINIO_ROOT_PASSWORD", SECRET)])
            .envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let server = Self { supervisor, port, _folder: folder };
        let wait = |_| {
            std::thread::sleep(Duration::from_millis(100));
            server.is_ready().unwrap_or(false)
        };
        assert!((0..600).any(wait), "MinIO did not start");
        Some(server)
    }

    fn is_ready(&self) -> std::io::Result<bool> {
        let (mut socket, mut answer) = (TcpStream::connect(("127.0.0.1", self.port))?, String::new());
        socket.write_all(b"GET /minio/health/cluster HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")?;
        socket.read_to_string(&mut answer)?;
        Ok(answer.starts_with("HTTP/1.0 200"))
    }

    /// The `object_store` configuration that reaches it.
    pub fn options(&self) -> Vec<(&'static str, String)> {
        vec![
            ("aws_endpoint", format!("http://127.0.0.1:{}", self.port)),
            ("aws_allow_http", "true".into()),
            ("aws_region", "us-east-1".into()),
            ("aws_access_key_id", KEY.into()),
            ("aws_secret_access_key", SECRET.into()),
        ]
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        let _ = self.supervisor.wait();
    }
}
