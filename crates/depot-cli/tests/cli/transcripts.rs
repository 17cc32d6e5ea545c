//! Series of commands, compared with the files in `snapshots/`. Set `INSTA_UPDATE=always` to rewrite those.

use crate::Terminal;

#[test]
fn help() {
    let terminal = Terminal::new();
    let overview = terminal.run("depot --help");
    let listed = overview.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands = listed.filter(|word| word.starts_with(char::is_lowercase));
    let own_part =
        |command| terminal.run(&format!("depot {command} -h")).split("Global options:").next().unwrap().to_owned();
    insta::assert_snapshot!(commands.fold(overview.clone(), |text, command| text + "\n---\n" + &own_part(command)));
}

#[test]
fn demo() {
    insta::assert_snapshot!(Terminal::new().transcript("depot demo\ndepot ls\ndepot gc --dry-run --explain"));
}

#[test]
fn main_job() {
    let terminal = Terminal::new();
    std::fs::write(terminal.path().join("orders.csv"), "Region,Amount\nnorth,10\n南,5\nnorth,2\n").unwrap();
    let shown = terminal.transcript(
        r#"
        depot init
        depot ingest orders.csv --into orders --dry-run
        depot ingest orders.csv --into orders --idempotency-key monday
        depot ingest orders.csv --into orders --idempotency-key monday
        depot ingest orders.csv --into orders --replace --format json
        depot derive sales --sql "SELECT region, sum(amount) AS total FROM orders GROUP BY region"
        depot user add ana
        depot share orders --with ana --write
        depot --as ana ingest orders.csv --into orders --append -m "again"
        depot materialize sales@1 --strong --format json
        depot sql "SELECT * FROM sales ORDER BY total"
        depot versions orders --format csv | cut -d, -f1-4,6-
        depot show sales | grep -v Engine
        depot lineage sales
        depot lineage orders@1 --downstream --dot
        depot files sales --format jsonl | sed 's/data.[^"]*/FILE/; s/"bytes":[0-9]*/"bytes":N/'
        depot pins --format csv | cut -d, -f1-5
        depot retain orders --last 1 --for 1ms
        depot evict sales@v1
        depot unpin sales --label v1
        depot gc
        depot config grace 0s
        depot gc
        depot check --deep
        depot migrate
        rm lake/catalog.sqlite; depot ls
        depot recover
        depot ls --format json
        "#,
    );
    insta::assert_snapshot!(shown);
}

#[test]
fn upkeep() {
    let shown = Terminal::new().transcript(
        r#"
        depot init
        depot sql "CREATE TABLE t AS VALUES (1, 'ana'), (2, 'bo'); CREATE MATERIALIZED VIEW d AS SELECT count(*) AS n FROM t"
        depot sql "INSERT INTO t VALUES (3, 'cy'); DELETE FROM t WHERE column1 = 1; SELECT * FROM d"
        depot compact --format csv | cut -d, -f1,6
        depot compact t
        depot compact d
        depot compact t --zorder nothing
        depot policy t --compaction manual
        depot policy d --evict-after 1h
        depot policy d --compaction auto
        depot pin t@1 --label paper
        depot erase t --where "column2 = 'bo'" --dry-run
        depot erase t --where "column2 = 'bo'" -m "request 7"
        depot erase d --where "n = 2"
        depot sql "SELECT dataset, rows, message, finished, (SELECT n FROM d) AS n FROM system.erasures"
        rm "$(depot files d --format csv | tail -n 1 | cut -d, -f1)"; depot check 2>&1 | sed 's/data.[^ ]*parquet/FILE/; s/ (.*B)//'
        depot check --repair
        depot maintain --once --format csv 2>/dev/null | cut -d, -f3,6
        "#,
    );
    insta::assert_snapshot!(shown);
}

#[test]
fn formats() {
    let terminal = Terminal::new();
    let query = "SELECT 1 AS n, 2.5 AS f, 'NaN'::DOUBLE AS nan, 1.50::DECIMAL(4, 2) AS d, NULL AS nothing, '' AS empty,
        'a,\"b\"' || chr(10) AS text, DATE '2030-01-02' AS day, [true, NULL] AS list, {a: X'ff'} AS nested";
    std::fs::write(terminal.path().join("q.sql"), format!("SELECT 0 AS first;\n{query}")).unwrap();
    let shown = terminal.transcript(
        r#"
        depot init
        depot sql -f q.sql
        depot sql -f q.sql --format csv
        depot sql --format json < q.sql
        depot sql --format jsonl < q.sql
        depot sql --format json "SELECT 1; CREATE TABLE t (a INT)"
        depot sql --format csv "SELECT * FROM t"
        "#,
    );
    insta::assert_snapshot!(shown);
}

#[test]
fn refusals() {
    let shown = Terminal::new().transcript(
        r#"
        depot ls
        depot --lake s3://bucket/lake ls
        depot init
        depot init
        depot ingest missing.csv --into t
        depot sql "SELEC 1"
        depot sql "SELECT * FROM t"
        depot sql "CREATE TABLE t AS SELECT 0 AS n; SELECT m FROM t; DROP TABLE t"
        depot derive d --sql "SELECT 1 / n AS n FROM t"
        depot derive d --sql "SELECT 1"
        depot materialize d --strong
        depot derive d --replace --sql "SELECT * FROM d"
        depot sql "DROP TABLE t"
        depot sql "INSERT INTO d VALUES (1)"
        depot show t@7
        depot pin t --label 3
        depot evict t
        depot config lease 0s
        depot config colour
        depot retain t --for soon
        depot --read-only gc
        depot recover
        "#,
    );
    insta::assert_snapshot!(shown);
}

#[test]
fn deliveries() {
    let shown = Terminal::new().transcript(
        r#"
        depot init
        printf 'Stock\n\nid;day;price\n1;03.01.2012;1.239,50\n2;16.04.2012;NA\nTotal;;1.239,50\n' > jan.csv
        depot ingest jan.csv --into stock --dry-run --type 'price=DECIMAL(9, 2)'
        depot ingest jan.csv --into stock
        depot ingest jan.csv --into stock
        printf 'ID,cost\n2,7\n3,soon\n4,1\n' > feb.csv
        depot ingest feb.csv --into stock --key id
        depot ingest feb.csv --into stock --key id --rename cost=price
        depot ingest feb.csv --into stock --key id --rename cost=price --rejects bad.csv
        cat bad.csv
        depot show stock
        depot export stock -
        depot export stock stock.doc
        printf 'day\n03/04/2012\n' | depot ingest - --into days
        depot ingest jan.csv --into kept --raw
        depot sources kept
        depot export kept back.csv && cmp jan.csv back.csv
        depot ls
        "#,
    );
    insta::assert_snapshot!(shown);
}

#[test]
fn pipelines() {
    let shown = Terminal::new().transcript(
        r#"
        depot init
        printf 'region,amount\nnorth,3\nsouth,4\n' > jan.csv && depot ingest jan.csv --into orders
        mkdir -p shop/marts && echo 'SELECT * FROM orders WHERE amount > 0;' > shop/valid.sql
        printf -- '-- depot: max-staleness=10m\nSELECT region, sum(amount) AS total FROM valid GROUP BY region' > shop/marts/sales.sql
        depot apply shop --dry-run && depot ls
        depot apply shop
        depot apply shop
        depot materialize marts.sales --explain
        printf 'region,amount\nnorth,5\n' > feb.csv && depot ingest feb.csv --into orders --append
        depot materialize marts.sales --explain
        depot reproduce marts.sales --upstream
        depot lineage marts.sales --columns
        depot lineage marts.sales --sources
        depot lineage marts.sales --openlineage | grep -o '"eventType":"[A-Z]*"'
        echo 'SELECT region FROM orders' > shop/valid.sql && depot apply shop
        echo 'SELECT * FROM marts.sales' > shop/valid.sql && depot apply shop
        echo '-- depot: fast' > shop/valid.sql && depot apply shop
        printf -- '-- depot: refs=strong\nSELECT * FROM orders WHERE amount > 0' > shop/valid.sql && depot apply shop
        echo 'SELECT region FROM orders' > shop/valid.sql && echo 'SELECT 1 AS n' > shop/marts/one.sql && rm shop/marts/sales.sql
        depot apply shop
        depot apply shop --prune
        depot ls
        depot derive dice --sql 'SELECT random() AS n' && depot reproduce dice
        depot materialize dice && depot reproduce dice > /dev/null
        "#,
    );
    insta::assert_snapshot!(shown);
}

#[test]
fn streams_and_products() {
    let script = r#"
        depot init
        depot stream create orders --columns 'id BIGINT NOT NULL, email VARCHAR, units INT' --expire-after 7d
        printf '{"id": 1, "email": "ann@example.org", "units": 3}\n{"id": 2.5}\n' | depot stream push orders
        depot stream ls
        depot stream alter orders --expire-after 0s
        depot stream alter orders --expire-after none --format csv
        printf '[parameters]\nleast = 1\n[[step]]\nsource = "orders"\nfilter = "units >= $least"\n[[step]]\ndrop = ["_time"]\n[[step]]\nmask = { columns = ["email"], last = 4 }\n' > p.toml
        depot blueprint add feed p.toml
        depot blueprint fork feed large --set least=5
        depot blueprint ls
        depot blueprint show large
        depot blueprint run large --set least=2
        depot --format csv follow feed --once --cursor-file cursor
        EDITOR="sed -i s/_time/email/" depot blueprint edit feed 2>&1 | grep -v Note
        EDITOR="sed -i s/last/first/" depot blueprint edit feed
        echo '{"id": 3, "email": "bob@example.org", "units": 9}' | depot stream push orders
        depot --format jsonl follow feed --once --cursor-file cursor
        depot --format json follow feed
        depot export large - --output-format csv
        depot files large
        depot materialize large
        depot policy large --stored
        depot materialize large
        depot policy large --virtual --store-after-reads 10
        depot ls
    "#;
    insta::assert_snapshot!(Terminal::new().transcript(script));
}
