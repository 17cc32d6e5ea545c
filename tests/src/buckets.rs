//! Real object stores, behind a proxy that sees their requests and turns some away.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use depot_core::{CompactOptions, GcOptions, Lake, Options};
use depot_datafusion::{Session, erase_where};
use depot_testkit::{Bucket, Postgres};

use crate::harness::{name, show};

const REFUSED: &str = "refused";

/// The first line of each request.
#[derive(Clone, Default)]
struct Requests(Arc<Mutex<Vec<String>>>);

impl Requests {
    fn count(&self, part: &str) -> usize {
        self.0.lock().unwrap().iter().filter(|line| line.contains(part)).count()
    }

    /// Notes a request, and says whether it gets through. The first of each kind does not.
    fn admits(&self, line: &str) -> bool {
        let (method, target) = line.split_once(' ').unwrap();
        let marks: Vec<_> =
            ["/log/", "/data/", "partNumber", "uploadId", "comp=block", "list"].map(|it| target.contains(it)).into();
        let refusal = format!("{REFUSED} {method} {marks:?}");
        let mut lines = self.0.lock().unwrap();
        let is_admitted = lines.contains(&refusal);
        lines.push(if is_admitted { line.to_owned() } else { refusal });
        is_admitted
    }

    fn relay(&self, mut client: TcpStream, port: u16) -> std::io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", port))?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let (mut answers, mut back) = (server.try_clone()?, client.try_clone()?);
        std::thread::spawn(move || std::io::copy(&mut answers, &mut back).and_then(|_| back.shutdown(Shutdown::Write)));
        let mut buffer = vec![0; 1 << 16];
        while let count @ 1.. = client.read(&mut buffer)? {
            let line = String::from_utf8_lossy(buffer[..count].split(|byte| *byte == b'\r').next().unwrap());
            if line.ends_with(" HTTP/1.1") && !self.admits(&line) {
                client.write_all(b"HTTP/1.1 503 Slow Down\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")?;
                std::io::copy(&mut client, &mut std::io::sink())?;
                break;
            }
            server.write_all(&buffer[..count])?;
        }
        server.shutdown(Shutdown::Both)
    }
}

fn through_proxy(bucket: &Bucket) -> (Options, Requests) {
    let (listener, requests, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), Requests::default(), bucket.port());
    let options = bucket.options_at(listener.local_addr().unwrap().port()).into_iter();
    let seen = requests.clone();
    std::thread::spawn(move || {
        for (client, seen) in listener.incoming().zip(std::iter::repeat(seen)) {
            std::thread::spawn(move || seen.relay(client?, port));
        }
    });
    let options = options.fold(Options::default(), |options, (key, value)| options.storage_option(key, value));
    (options.storage(format!("{}/a b/one", bucket.url())), requests)
}

/// `marks` are in the requests for a part of an upload, and for a bulk delete.
async fn a_lake_lives_in(bucket: &Bucket, marks: [&str; 2]) {
    let ((options, requests), folder) = (through_proxy(bucket), tempfile::tempdir().unwrap());
    let [first, second] = ["first", "second"].map(|name| folder.path().join(name).display().to_string());
    let lake = Lake::create_with(&first, options.clone()).await.unwrap();
    assert!(Lake::create_with(&second, options.clone()).await.is_err());

    let mut session = Session::new(&lake);
    let script = "CREATE TABLE t AS SELECT sha512(CAST(value AS VARCHAR)) AS pad FROM generate_series(1, 150000);
        CREATE TABLE u (n BIGINT) PARTITIONED BY (n) AS SELECT value % 30 FROM range(3000); INSERT INTO t VALUES (NULL)";
    session.sql(script).await.unwrap();
    assert!(requests.count(marks[0]) >= 2, "the large file went up in parts");
    let rival = Lake::open_with(&first, options.clone()).await.unwrap();
    futures::try_join!(lake.publish(), rival.publish()).unwrap();
    rival.close().await.unwrap();
    session.sql("DROP TABLE u; CREATE TABLE v AS SELECT 1 AS n").await.unwrap();
    let before = requests.count(marks[1]);
    assert_eq!(lake.gc(GcOptions::default().grace(Duration::ZERO)).await.unwrap().files_deleted, 30);
    assert!((1..5).contains(&(requests.count(marks[1]) - before)), "they were deleted together");
    lake.publish().await.unwrap();
    session.sql("INSERT INTO v VALUES (2), (3)").await.unwrap();
    assert_eq!(lake.compact(&name("v"), &CompactOptions::default()).await.unwrap().files_written, 1);
    assert!(lake.erase(&name("v"), &erase_where("n = 2").unwrap()).await.unwrap().is_finished);
    lake.close().await.unwrap();

    for location in [second].into_iter().chain(Postgres::shared().map(Postgres::database)) {
        Lake::recover(&location, options.clone()).await.unwrap();
        let lake = Lake::open_with(&location, options.clone()).await.unwrap();
        let query = "SELECT count(*), count(DISTINCT pad), (SELECT sum(n) FROM v) FROM t";
        assert_eq!(show(&Session::new(&lake).sql(query).await.unwrap()), "150001 150000 4");
        let report = lake.check(true).await.unwrap();
        assert!(report.problems.is_empty() && report.bytes > 9_000_000, "{report:?}");
        lake.close().await.unwrap();
    }
    assert!(requests.count(REFUSED) >= 6);
}

async fn a_listing_goes_past_its_first_page(bucket: &Bucket, files: usize, mark: &str) {
    let ((options, requests), folder) = (through_proxy(bucket), tempfile::tempdir().unwrap());
    let lake = Lake::create_with(folder.path().to_str().unwrap(), options.clone()).await.unwrap();
    lake.configure("inline_rows", "0").await.unwrap();
    let mut session = Session::new(&lake);
    let table = format!("CREATE TABLE t (n BIGINT) PARTITIONED BY (n) AS SELECT * FROM range({files})");
    session.sql(&format!("BEGIN; {table}")).await.unwrap();
    let later = lake.now().plus(Duration::from_secs(3600));
    let other = Lake::open_with(folder.path().to_str().unwrap(), options.clock(move || later)).await.unwrap();
    assert_eq!(other.check(false).await.unwrap().orphans.len(), files);
    assert!(requests.count(mark) > 0);
    other.close().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn s3() {
    let Some(bucket) = Bucket::s3() else { return };
    a_lake_lives_in(&bucket, ["partNumber=", "?delete"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn azure() {
    let Some(bucket) = Bucket::azure() else { return };
    a_lake_lives_in(&bucket, ["comp=block&", "comp=batch"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn s3_pages() {
    let Some(bucket) = Bucket::s3() else { return };
    a_listing_goes_past_its_first_page(&bucket, 1010, "continuation-token=").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn azure_pages() {
    let Some(bucket) = Bucket::azure() else { return };
    a_listing_goes_past_its_first_page(&bucket, 5010, "marker=").await;
}

#[tokio::test(flavor = "current_thread")]
async fn requests_go_on_while_the_callers_only_thread_is_busy() {
    let Some(bucket) = Bucket::s3() else { return };
    let ((options, requests), folder) = (through_proxy(&bucket), tempfile::tempdir().unwrap());
    let lake = Lake::create_with(folder.path().to_str().unwrap(), options).await.unwrap();
    Session::new(&lake).sql("CREATE TABLE t AS SELECT 1 AS n").await.unwrap();
    let is_published = |_| {
        std::thread::sleep(Duration::from_millis(50));
        requests.count("PUT /lakes/a%20b/one/log/00000000000000000002") > 0
    };
    assert!((0..2000).any(is_published));
    lake.close().await.unwrap();
}
