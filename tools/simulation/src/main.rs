//! A simulation of several clients on one lake. `depot-simulation FIRST END` runs those seeds.
//!
//! Each client does one action at a time, and every request of its own to storage or to the catalog passes its
//! gate. The seed decides which client goes on and for how many requests, which requests fail or lose their
//! answers, when time jumps, and when clients and the catalog die. Requests that one action sends side by side may
//! reach its gate in another order, so a seed repeats closely and not exactly.

mod actions;
#[cfg(test)]
mod crashes;
mod gate;
mod model;
mod random;
mod rows;
mod store;
mod world;

use std::process::ExitCode;

type Outcome<T = ()> = Result<T, depot_core::BoxError>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|text| text.parse()).collect();
    let Ok([first, end]) = numbers.as_deref() else {
        eprintln!("Usage: depot-simulation FIRST END");
        return ExitCode::from(2);
    };
    let (mut failures, mut totals) = (0, world::Counts::new());
    for seed in *first..*end {
        match random::run(seed).await {
            Ok(counts) => counts.into_iter().for_each(|(what, count)| *totals.entry(what).or_default() += count),
            Err(report) => {
                failures += 1;
                println!("{report}\n");
            }
        }
    }
    println!("{} seeds, {failures} failed\n{totals:?}", end.saturating_sub(*first));
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
