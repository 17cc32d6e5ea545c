//! One random run.

use depot_core::{At, CompactOptions, DatasetName, MAIN_BRANCH, Selector};
use rand::Rng;
use rand::seq::{IndexedRandom, IteratorRandom};

use crate::Outcome;
use crate::actions::{Action, Keys};
use crate::model::Listed;
use crate::rows::Rows;
use crate::world::{Counts, World};

const CLIENTS: usize = 3;
const STEPS: usize = 90;

/// Gives what happened, or the seed, the steps and what went wrong.
pub async fn run(seed: u64) -> Result<Counts, String> {
    let settings = [("inline_rows", ["0", "3", "1000"][seed as usize % 3]), ("evict_after", "20s")];
    let mut world =
        World::new(seed, CLIENTS, &settings).await.map_err(|error| format!("seed {seed} cannot start: {error:?}"))?;
    match play(&mut world).await {
        Ok(()) => Ok(world.counts),
        Err(error) => Err(format!("{}\nseed {seed} FAILED: {error:?}", world.log.join("\n"))),
    }
}

async fn play(world: &mut World) -> Outcome {
    let fault_rate = [0.0, 0.0, 0.01, 0.04][world.random.random_range(0..4)];
    for _ in 0..STEPS {
        // The last client is slow, so that much happens in the middle of its actions.
        let client = [0, 0, 0, 0, 1, 1, 1, 2][world.random.random_range(0..8)];
        match world.random.random_range(0..200) {
            0 => world.recover().await?,
            1..5 => world.crash(client).await?,
            5..11 => world.advance(31),
            11..19 => world.advance(12),
            19..50 if !world.is_busy(client) => world.restart(client).await?,
            _ => {
                if !world.is_busy(client) {
                    let (branch, action) = choose(world)?;
                    world.clients[client].gate.0.send_modify(|state| state.fault_rate = fault_rate);
                    world.start(client, &branch, action);
                }
                let most = [8, 20, 60, 400, 400][world.random.random_range(0..if client == 2 { 2 } else { 5 })];
                let budget = world.random.random_range(1..most);
                world.run(client, budget).await?;
            }
        }
    }
    world.finish().await
}

fn choose(world: &mut World) -> Outcome<(String, Action)> {
    let (World { random, model, .. }, main) = (world, MAIN_BRANCH.to_owned());
    let serial = model.actions.len() as i64;
    let fresh = |prefix: &str| format!("{prefix}{serial}").parse::<DatasetName>();
    let [rows, more]: [Rows; 2] =
        [0, 10].map(|start| (0..random.random_range(1..7)).map(|n| (serial * 21 + start + n, 0)).collect());
    let tables: Vec<&Listed> = model.listed.iter().filter(|it| it.is_table).collect();
    // Most work goes to the first table of a branch, where it meets other work.
    let first = |it: &&Listed| tables.iter().find(|first| first.branch == it.branch).copied();
    let table = tables.choose(random).map(|it| first(it).filter(|_| random.random_bool(0.7)).unwrap_or(it));
    let Some((table, any)) = table.zip(model.listed.choose(random)) else {
        return Ok((main, Action::Create(fresh("t")?, rows)));
    };
    let (name, keys) = (table.name.clone(), Keys(4, random.random_range(0..4)));
    let [(source, from), (_, some)] = [table, any].map(|it| {
        let key = it.versions.choose(random).copied().unwrap_or_default();
        (key, Selector { name: it.name.clone(), at: At::Version(key.1) })
    });
    let is_branch = table.branch != main;
    let action = match random.random_range(0..100) {
        0..16 => Action::Insert(vec![(name, rows)]),
        16..20 => {
            let other = tables.iter().find(|it| it.branch == table.branch && it.name != name);
            Action::Insert([(name, rows)].into_iter().chain(other.map(|it| (it.name.clone(), more))).collect())
        }
        20..30 => Action::Update(name, keys),
        30..38 => Action::Delete(name, keys),
        38 => Action::Replace(name, rows),
        39 | 40 => Action::Arrange(name, random.random()),
        41 | 42 => Action::Copy { to: name, from, source },
        43 | 44 => Action::Copy { to: fresh("u")?, from, source },
        45 => Action::Create(fresh("t")?, rows),
        46..57 => Action::Compact(name, CompactOptions::default()),
        57 => Action::Compact(name, CompactOptions::default().zorder(vec!["k".into(), "v".into()])),
        58..61 => Action::Erase(name, model.rows(source)?.into_keys().choose(random).unwrap_or(-1)),
        61..65 if !is_branch => Action::Retain(name, random.random_range(1..3)),
        61..65 => return Ok((main, Action::Merge(table.branch.clone()))),
        65 if is_branch => return Ok((main, Action::DropBranch(table.branch.clone()))),
        66 | 67 => return Ok((main, Action::Branch(format!("b{serial}")))),
        68..71 => return Ok((any.branch.clone(), Action::Derive(fresh("d")?, any.name.clone()))),
        71 if model.listed.len() > 2 => return Ok((any.branch.clone(), Action::Drop(any.name.clone()))),
        72..82 => return Ok((any.branch.clone(), Action::Read(some))),
        82 if !any.is_table => return Ok((any.branch.clone(), Action::Evict(some))),
        83 | 84 => return Ok((any.branch.clone(), Action::Pin(some, format!("p{serial}")))),
        85 if let Some((label, (name, _))) = model.pins.iter().choose(random) => {
            return Ok((main, Action::Unpin(name.clone(), label.clone())));
        }
        86..89 => Action::Publish,
        _ => Action::Gc,
    };
    Ok((table.branch.clone(), action))
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn a_few_seeds() {
        let chosen = std::env::var("DEPOT_TEST_SEED").ok().map(|seed| seed.parse().unwrap());
        for seed in chosen.map_or(0..24, |seed| seed..seed + 1) {
            super::run(seed).await.unwrap_or_else(|report| panic!("{report}"));
        }
    }
}
