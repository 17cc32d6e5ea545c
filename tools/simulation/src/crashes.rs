//! A crash in place of each write of an action, to storage or to the catalog, in turn.

use depot_core::{CompactOptions, DatasetName};

use crate::Outcome;
use crate::actions::{Action, Keys};
use crate::rows::Rows;
use crate::world::World;

fn name(text: &str) -> DatasetName {
    text.parse().unwrap()
}

fn rows(first: i64, count: i64) -> Rows {
    (first..first + count).map(|key| (key, 0)).collect()
}

/// False if the action had no more than `writes` writes.
async fn crash(world: &mut World, action: &Action, writes: u64) -> Outcome<bool> {
    for step in [
        Action::Create(name("t"), rows(0, 6)),
        Action::Create(name("u"), rows(10, 6)),
        Action::Derive(name("d"), name("t")),
        Action::Insert(vec![(name("t"), rows(20, 6))]),
        Action::Read(name("d").into()),
        Action::Publish,
        Action::Retain(name("u"), 1),
        Action::Replace(name("u"), rows(30, 6)),
        Action::Insert(vec![(name("t"), rows(40, 2))]),
        Action::Update(name("t"), Keys(4, 1)),
    ] {
        world.start(0, "main", step);
        world.settle().await?;
    }
    world.clients[0].gate.0.send_modify(|state| state.writes_left = Some(writes));
    world.start(0, "main", action.clone());
    world.settle().await?;
    let has_crashed = world.counts.contains_key("crash");
    world.clients[0].gate.0.send_modify(|state| state.writes_left = None);
    // Storage alone must be whole too.
    if writes % 2 == 1 {
        world.recover().await?;
    }
    world.finish().await.map(|()| has_crashed)
}

async fn at_every_write(action: Action, fewest: u64) {
    for writes in 0.. {
        let mut world = World::new(writes, 1, &[("inline_rows", "3")]).await.unwrap();
        match crash(&mut world, &action, writes).await {
            Ok(true) => {}
            Ok(false) => return assert!(writes >= fewest, "it made only {writes} writes"),
            Err(error) => panic!("{}\nafter {writes} writes: {error:?}", world.log.join("\n")),
        }
    }
}

#[tokio::test]
async fn commit() {
    at_every_write(Action::Insert(vec![(name("t"), rows(50, 6)), (name("u"), rows(60, 6))]), 3).await;
}

#[tokio::test]
async fn publishing() {
    at_every_write(Action::Publish, 1).await;
}

#[tokio::test]
async fn compaction() {
    at_every_write(Action::Compact(name("t"), CompactOptions::default()), 8).await;
}

#[tokio::test]
async fn collection() {
    at_every_write(Action::Gc, 8).await;
}

#[tokio::test]
async fn erasure() {
    at_every_write(Action::Erase(name("t"), 1), 8).await;
}
