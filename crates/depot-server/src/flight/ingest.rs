//! Flight SQL's bulk ingestion, as one statement over the client's rows.

use std::sync::Arc;

use arrow_flight::FlightData;
use arrow_flight::sql::server::PeekableFlightDataStream;
use arrow_flight::sql::{CommandStatementIngest, TableExistsOption, TableNotExistOption};
use bytes::Bytes;
use depot_core::{DatasetName, Lake, quote_identifier};
use depot_datafusion::CommitOptions;
use futures::{StreamExt, TryStreamExt};

use crate::api::Result;
use crate::transactions::{Standing, Statements};
use crate::{Service, spool};

/// A message as an IPC stream has it. With no header, that is the end of the stream.
fn framed(FlightData { data_header, data_body, .. }: FlightData) -> [Bytes; 2] {
    let length = data_header.len().next_multiple_of(8);
    let mut start = [&[0xff; 4][..], &(length as u32).to_le_bytes(), &data_header].concat();
    start.resize(8 + length, 0);
    [start.into(), data_body]
}

pub(super) async fn run(
    service: Arc<Service>,
    lake: Lake,
    command: CommandStatementIngest,
    data: PeekableFlightDataStream,
) -> Result<i64> {
    if command.temporary || command.catalog.as_deref().is_some_and(|it| it != super::listings::CATALOG) {
        return Err("rows can go only to a lasting table of the catalog depot".into());
    }
    let name = match &command.schema {
        Some(namespace) => DatasetName::new(namespace, &command.table)?,
        None => command.table.parse()?,
    };
    let messages = data.try_filter(|it| std::future::ready(!it.data_header.is_empty()));
    let messages = messages.chain(futures::stream::iter([Ok(FlightData::default())])).map_err(std::io::Error::other);
    let body =
        messages.map_ok(|it| futures::stream::iter(framed(it).map(Ok::<_, std::io::Error>))).try_flatten().boxed();
    let given = spool::rows(body, service.gate.limits.body).await?;

    let transaction = command.transaction_id.as_deref().map(String::from_utf8_lossy);
    let view = match &transaction {
        Some(id) => service.transactions.resume(&lake, id).await?.view().await?,
        None => lake.view().await?,
    };
    let (exists, options) = (view.find(&name).await?.is_some(), command.table_definition_options.unwrap_or_default());
    let table = name.quoted();
    let columns =
        given.schema().fields().iter().map(|field| quote_identifier(field.name())).collect::<Vec<_>>().join(", ");
    let start = match (exists, options.if_exists(), options.if_not_exist()) {
        (true, TableExistsOption::Replace, _) => format!("CREATE OR REPLACE TABLE {table} AS"),
        (true, TableExistsOption::Append, _) | (false, _, TableNotExistOption::Fail) => {
            format!("INSERT INTO {table} ({columns})")
        }
        _ => format!("CREATE TABLE {table} AS"),
    };
    let text = format!("{start} SELECT * FROM caller.given.rows");
    let statements = Statements {
        text: &text,
        transaction: transaction.as_deref(),
        options: CommitOptions::default(),
        given: Some(given),
    };
    Ok(match service.execute(&lake, statements, &Standing::new()).await? {
        depot_datafusion::Output::Committed(done) => done.datasets.iter().map(|it| it.added.cast_signed()).sum(),
        _ => -1,
    })
}
