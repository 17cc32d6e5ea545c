//! Where a stream is in its topic, and moving it.

use std::str::FromStr;

use depot_core::{DatasetName, Lake, Timestamp, Topic};
use rdkafka::consumer::Consumer;
use rdkafka::{Offset, TopicPartitionList};

use super::{PATIENCE, Reader, count_partitions};
use crate::Result;
use crate::define::find;

/// A place in a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The first message that the topic still has.
    Earliest,
    /// After the last message.
    Latest,
    /// The message with this offset.
    Offset(i64),
    /// The first message from this time on.
    Time(Timestamp),
}

impl FromStr for Position {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.parse(), arrow::compute::kernels::cast_utils::string_to_timestamp_nanos(text)) {
            ("earliest", ..) => Ok(Self::Earliest),
            ("latest", ..) => Ok(Self::Latest),
            (_, Ok(offset @ 0..), _) => Ok(Self::Offset(offset)),
            (.., Ok(nanos @ 0..)) => Ok(Self::Time(Timestamp(nanos / 1000))),
            _ => Err(format!("{text:?} is not earliest, latest, an offset or a time")),
        }
    }
}

/// How far a stream is behind in one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionLag {
    /// The number of the partition.
    pub partition: i32,
    /// The offset of the first message that has not been taken.
    pub next: i64,
    /// That of the first message that the topic still has.
    pub earliest: i64,
    /// That which the next message will have.
    pub end: i64,
}

impl PartitionLag {
    /// How many offsets are still to be taken.
    pub fn lag(&self) -> i64 {
        (self.end - self.next).max(0)
    }
}

/// The earliest offset and the end of each partition.
async fn bounds(reader: &Reader) -> Result<Vec<(i64, i64)>> {
    let all = |consumer: &_, topic: &str| {
        let of = |partition| Consumer::fetch_watermarks(consumer, topic, partition, PATIENCE);
        (0..count_partitions(consumer, topic)?).map(of).collect()
    };
    reader.ask_idly(all).await
}

async fn resolve(topic: &Topic, position: Position, only: Option<i32>) -> Result<Vec<Option<i64>>> {
    let (reader, mut offsets) = (Reader::new(topic)?, Vec::new());
    for ((earliest, end), partition) in bounds(&reader).await?.into_iter().zip(0..) {
        offsets.push(match position {
            _ if only.is_some_and(|only| only != partition) => None,
            Position::Earliest => Some(earliest),
            Position::Latest => Some(end),
            Position::Offset(offset) if (earliest..=end).contains(&offset) => Some(offset),
            Position::Offset(offset) => {
                return Err(
                    format!("partition {partition} has the offsets {earliest} to {end}, and not {offset}").into()
                );
            }
            Position::Time(time) => {
                let mut asked = TopicPartitionList::new();
                asked.add_partition_offset(&topic.name, partition, Offset::Offset(time.0 / 1000))?;
                let found = reader.ask_idly(|consumer, _| consumer.offsets_for_times(asked, PATIENCE)).await?;
                found.elements().iter().try_for_each(|it| it.error())?;
                Some(if let Some(Offset::Offset(offset)) = found.elements().first().map(|it| it.offset()) {
                    offset
                } else {
                    end
                })
            }
        });
    }
    Ok(offsets)
}

pub(crate) async fn offsets_at(topic: &Topic, position: Position) -> Result<Vec<i64>> {
    Ok(resolve(topic, position, None).await?.into_iter().flatten().collect())
}

/// Moves a stream in one partition of its topic, or in all. Going back takes messages again, and going on skips some.
pub async fn seek(lake: &Lake, name: &DatasetName, position: Position, partition: Option<i32>) -> Result<Vec<i64>> {
    let topic = find(lake, name).await?.1.topic;
    lake.require_operator("move the offsets of a stream")?;
    let topic = topic.ok_or_else(|| format!("{name} has no topic"))?;
    let wanted = resolve(&topic, position, partition).await?;
    if wanted.iter().all(Option::is_none) {
        return Err(format!(
            "the topic {} has only the partitions 0 to {}",
            topic.name,
            wanted.len().saturating_sub(1)
        )
        .into());
    }
    let attempt = || async {
        let mut transaction = lake.begin().await?;
        let now = transaction.stream(name).await?.offsets.into_iter().chain(std::iter::repeat(0));
        let offsets: Vec<i64> = wanted.iter().zip(now).map(|(wanted, now)| wanted.unwrap_or(now)).collect();
        transaction.set_offsets(name, offsets.clone()).await?;
        transaction.commit().await.map(|_| offsets)
    };
    Ok(lake.retrying(attempt).await?)
}

/// Asks the brokers how far a stream is behind. One whose messages are pushed has no partitions.
pub async fn lag(lake: &Lake, name: &DatasetName) -> Result<Vec<PartitionLag>> {
    let (dataset, stream) = find(lake, name).await?;
    let Some(topic) = stream.topic else { return Ok(Vec::new()) };
    let bounds = match async { bounds(&Reader::new(&topic)?).await }.await {
        Err(_) if !lake.is_operator() => {
            return Err(format!("the topic of {name} cannot be reached; the operator is told why").into());
        }
        bounds => bounds?,
    };
    let offsets = dataset.offsets.into_iter().chain(std::iter::repeat(0));
    let each = bounds.into_iter().zip(offsets).zip(0..);
    Ok(each.map(|(((earliest, end), next), partition)| PartitionLag { partition, next, earliest, end }).collect())
}
