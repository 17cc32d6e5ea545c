//! Sending rows to a topic.

use std::collections::VecDeque;

use arrow::array::RecordBatch;
use depot_core::Topic;
use depot_ingest::{TextFormat, TextWriter};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};

use super::{Complaints, config, refusal};
use crate::Result;

/// Sends each row as a JSON object. All have one key, and so one partition, which keeps their order.
pub struct KafkaSink {
    producer: FutureProducer<Complaints>,
    complaints: Complaints,
    topic: Topic,
    key: String,
}

impl KafkaSink {
    /// A sink to this topic, whose messages all have the key `key`.
    pub fn new(topic: Topic, key: &str) -> Result<Self> {
        // A retry then repeats and reorders nothing, and no row gets through after one that has failed.
        let defaults =
            [("enable.idempotence", "true"), ("enable.gapless.guarantee", "true"), ("message.timeout.ms", "60000")];
        let complaints = Complaints::default();
        let producer = config(&topic, &defaults)?.create_with_context(complaints.clone()).map_err(refusal)?;
        Ok(Self { producer, complaints, topic, key: key.to_owned() })
    }

    /// Ends once the brokers have acknowledged every row.
    pub async fn send(&self, rows: &RecordBatch) -> Result<()> {
        let mut writer = TextWriter::new(Vec::new(), TextFormat::JsonLines, rows.schema_ref());
        writer.write(rows)?;
        let (lines, mut sent) = (writer.into_inner()?, VecDeque::new());
        for line in lines.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            loop {
                match self.producer.send_result(FutureRecord::to(&self.topic.name).key(&self.key).payload(line)) {
                    Ok(delivery) => break sent.push_back(delivery),
                    Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _))
                        if let Some(oldest) = sent.pop_front() =>
                    {
                        self.acknowledged(oldest).await?;
                    }
                    Err((error, _)) => return Err(self.complaints.explain(&self.topic, &error).into()),
                }
            }
        }
        for delivery in sent {
            self.acknowledged(delivery).await?;
        }
        Ok(())
    }

    async fn acknowledged(&self, delivery: DeliveryFuture) -> Result<()> {
        Ok(delivery.await?.map(drop).map_err(|(error, _)| self.complaints.explain(&self.topic, &error))?)
    }
}

impl std::fmt::Debug for KafkaSink {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("KafkaSink").field(&self.topic.name).finish()
    }
}
