//! Many processes on one lake.

use depot_testkit::Postgres;

use crate::Terminal;

/// Runs `test` with the command `depot` on a new lake of each catalog.
pub fn on_both_catalogs(test: impl Fn(&Terminal, &str)) {
    let postgres = Postgres::shared().map(|server| server.database());
    for lake in ["lake".to_owned()].into_iter().chain(postgres) {
        let (terminal, depot) = (Terminal::new(), format!("depot --format csv --lake '{lake}'"));
        terminal.run(&format!("{depot} init --storage storage"));
        test(&terminal, &depot);
        terminal.run(&format!("{depot} check --deep"));
    }
}

fn in_eight_processes(work: impl Fn(u64) + Sync) {
    std::thread::scope(|threads| {
        for me in 0..8 {
            let work = &work;
            threads.spawn(move || work(me));
        }
    });
}

#[test]
fn appends_and_changes_to_different_rows_are_never_refused() {
    on_both_catalogs(|terminal, depot| {
        terminal.run(&format!(
            "{depot} sql 'CREATE TABLE t (id INT PRIMARY KEY, n BIGINT) AS SELECT value, 0 FROM range(8); CREATE TABLE log (who INT)'"
        ));
        // A transaction is not run again, so one conflict would fail its process.
        in_eight_processes(|me| {
            let step = format!(
                "BEGIN; UPDATE t SET n = n + 1 WHERE id = {me}; INSERT INTO log VALUES ({me}); COMMIT; \
                 BEGIN; MERGE INTO t USING (VALUES ({me})) s(k) ON id = k WHEN MATCHED THEN UPDATE SET n = n + 1; COMMIT;"
            );
            terminal.run(&format!("{depot} sql '{}'", step.repeat(6)));
        });
        let totals = "SELECT count(*) AS a, min(n) AS b, max(n) AS c, (SELECT count(*) FROM log) AS d FROM t";
        assert_eq!(terminal.run(&format!("{depot} sql '{totals}'")), "a,b,c,d\n8,12,12,48\n");
    });
}

#[test]
fn transfers_between_accounts_keep_their_total() {
    on_both_catalogs(|terminal, depot| {
        terminal.run(&format!("{depot} sql 'CREATE TABLE bank AS SELECT value AS id, 100 AS cash FROM range(6)'"));
        let net = std::sync::Mutex::new([100; 6]);
        in_eight_processes(|me| {
            for step in 0..4 {
                let (from, to, amount) = ((me + step) % 6, (me * 3 + step * 2 + 1) % 6, me as i64 + 1);
                let outcome = terminal.try_run(&format!(
                    "{depot} sql 'BEGIN; UPDATE bank SET cash = cash - {amount} WHERE id = {from}; \
                     UPDATE bank SET cash = cash + {amount} WHERE id = {to}; COMMIT; SELECT sum(cash) AS total FROM bank'"
                ));
                if outcome.status != 3 {
                    assert_eq!((outcome.status, outcome.out.as_str()), (0, "total\n600\n"), "{}", outcome.err);
                    let mut net = net.lock().unwrap();
                    net[from as usize] -= amount;
                    net[to as usize] += amount;
                }
            }
        });
        let expected: String = net.lock().unwrap().iter().map(|cash| format!("{cash}\n")).collect();
        assert_ne!(expected, "100\n".repeat(6));
        assert_eq!(
            terminal.run(&format!("{depot} sql 'SELECT cash FROM bank ORDER BY id'")),
            format!("cash\n{expected}")
        );
    });
}
