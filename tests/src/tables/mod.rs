//! Tables against models in memory, and what SQL alone cannot show of them.

mod api;
mod branches;
mod layout;
mod model;
mod statements;

/// `DEPOT_TEST_SEED` picks one seed, and `DEPOT_TEST_SEEDS` says how many to run.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    number("DEPOT_TEST_SEED").map_or(0..number("DEPOT_TEST_SEEDS").unwrap_or(usual), |seed| seed..seed + 1)
}
