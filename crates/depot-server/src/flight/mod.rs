//! Arrow Flight SQL.
//!
//! Nothing is kept between calls but open transactions: a ticket or a prepared statement is its SQL. A statement that
//! writes runs when its information is asked for, and so once however often its ticket is used.

mod ingest;
mod listings;

use std::sync::Arc;

use arrow::datatypes::Schema;
use arrow_flight::encode::{DictionaryHandling, FlightDataEncoderBuilder};
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::sql::server::{FlightSqlService, PeekableFlightDataStream};
use arrow_flight::sql::{self as commands, Any, Command, EndTransaction, ProstMessageExt};
use arrow_flight::{Action, FlightDescriptor, FlightEndpoint, FlightInfo, Ticket};
use bytes::Bytes;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::EmptyRecordBatchStream;
use depot_core::Lake;
use depot_datafusion::{CommitOptions, Output, Splitter};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use tonic::{Code, Request, Response, Status};

use crate::Service;
use crate::api::{Failure, Result};
use crate::guard::Caller;
use crate::transactions::{Standing, Statements};

type Answer<T> = Result<Response<T>, Status>;
type Data = <Flight as FlightService>::DoGetStream;

#[derive(Clone)]
pub(crate) struct Flight(Arc<Service>);

pub(crate) fn service(service: Arc<Service>) -> FlightServiceServer<Flight> {
    let most = service.gate.limits.body.min(crate::spool::LARGEST_MESSAGE / 4);
    FlightServiceServer::new(Flight(service)).max_decoding_message_size(usize::try_from(most).unwrap_or(usize::MAX))
}

pub(crate) fn status(failure: &Failure) -> Status {
    let code = match failure.kind.as_str() {
        "Invalid" | "Computation" => Code::InvalidArgument,
        "Unauthenticated" => Code::Unauthenticated,
        "Forbidden" => Code::PermissionDenied,
        "NotFound" | "Collected" => Code::NotFound,
        "AlreadyExists" => Code::AlreadyExists,
        "Conflict" | "LeaseLapsed" => Code::Aborted,
        "OverQuota" | "TooLarge" | "TooMany" => Code::ResourceExhausted,
        "TimedOut" => Code::DeadlineExceeded,
        "Unavailable" => Code::Unavailable,
        _ => Code::Internal,
    };
    Status::new(code, failure.text())
}

fn lake_of<T>(request: &Request<T>) -> Result<Lake, Status> {
    Ok(request.extensions().get::<Caller>().ok_or_else(|| Status::internal("the request has no user"))?.lake.clone())
}

fn statement(query: &str, transaction: Option<Bytes>) -> commands::CommandStatementQuery {
    commands::CommandStatementQuery { query: query.to_owned(), transaction_id: transaction }
}

fn handled(handle: Bytes) -> Result<commands::CommandStatementQuery, Status> {
    Message::decode(handle).map_err(|_| Status::invalid_argument("the handle is none of this service's"))
}

/// What a client is to ask for, if anything, to get rows with these columns.
fn info(request: &Request<FlightDescriptor>, schema: &Schema, ticket: Option<Any>) -> Answer<FlightInfo> {
    let mut info = FlightInfo::new().try_with_schema(schema).map_err(|error| Status::internal(error.to_string()))?;
    info.endpoint.extend(ticket.map(|it| FlightEndpoint::new().with_ticket(Ticket::new(it.encode_to_vec()))));
    Ok(Response::new(info.with_descriptor(request.get_ref().clone())))
}

fn rows_changed(output: &Output) -> i64 {
    let Output::Committed(committed) = output else { return -1 };
    committed.datasets.iter().map(|it| it.added + it.changed + it.removed).sum::<u64>().cast_signed()
}

impl Flight {
    fn refusal(&self, error: &depot_core::BoxError) -> Status {
        status(&self.0.explain(error.as_ref()))
    }

    /// Runs work within the limits.
    async fn limited<T: Send + 'static>(
        &self,
        lake: &Lake,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T, Status> {
        self.0.gate.finish(lake.user(), work).await.map_err(|error| self.refusal(&error))
    }

    /// Also gives the transaction that is open afterwards.
    ///
    /// This and the next two are boxed, or the compiler spends a minute proving them `Send` in the trait's methods.
    fn execute(
        self,
        lake: Lake,
        command: commands::CommandStatementQuery,
    ) -> BoxFuture<'static, Result<(Output, Option<String>)>> {
        Box::pin(async move {
            let transaction = command.transaction_id.as_deref().map(String::from_utf8_lossy);
            let (text, standing) = (command.query.as_str(), Standing::new());
            let statements = Statements {
                text,
                transaction: transaction.as_deref(),
                options: CommitOptions::default(),
                given: None,
            };
            let output = self.0.execute(&lake, statements, &standing).await?;
            Ok((output, standing.into_inner().flatten()))
        })
    }

    fn ingest(
        &self,
        lake: &Lake,
        command: commands::CommandStatementIngest,
        data: PeekableFlightDataStream,
    ) -> BoxFuture<'static, Result<i64>> {
        Box::pin(ingest::run(self.0.clone(), lake.clone(), command, data))
    }

    fn listing(lake: &Lake, command: Command) -> BoxFuture<'static, Result<SendableRecordBatchStream>> {
        Box::pin(listings::rows(lake.clone(), command))
    }

    /// Runs a client's own SQL, which cannot begin or end a transaction, since its later statements would not know.
    async fn run(&self, lake: Lake, command: commands::CommandStatementQuery) -> Result<Output, Status> {
        let (was_open, this, own) = (command.transaction_id.is_some(), self.clone(), lake.clone());
        self.limited(&lake, async move {
            let (output, open) = this.clone().execute(own.clone(), command).await?;
            if let Some(id) = open.filter(|_| !was_open) {
                this.execute(own, statement("ROLLBACK", Some(id.into()))).await?;
                return Err("begin a transaction through the driver, by turning autocommit off".into());
            }
            Ok(output)
        })
        .await
    }

    async fn describe(
        &self,
        request: &Request<FlightDescriptor>,
        command: commands::CommandStatementQuery,
    ) -> Answer<FlightInfo> {
        if Splitter::split(&command.query).len() > 1 {
            return Err(Status::invalid_argument("send one statement at a time"));
        }
        let ticket = commands::TicketStatementQuery { statement_handle: command.encode_to_vec().into() };
        let lake = lake_of(request)?;
        match self.run(lake, command).await? {
            Output::Rows(rows) => info(request, &rows.schema(), Some(ticket.as_any())),
            _ => info(request, &Schema::empty(), None),
        }
    }

    fn stream(
        &self,
        lake: &Lake,
        rows: impl Future<Output = Result<SendableRecordBatchStream>> + Send + 'static,
    ) -> Answer<Data> {
        let encoded = async move {
            let rows = rows.await?;
            let encoder = FlightDataEncoderBuilder::new().with_dictionary_handling(DictionaryHandling::Resend);
            let encoder =
                encoder.with_schema(rows.schema()).build(rows.map_err(|it| FlightError::ExternalError(it.into())));
            Result::<_>::Ok(encoder.map_err(|error| match error {
                FlightError::ExternalError(own) => own,
                other => other.into(),
            }))
        };
        let (this, data) = (self.clone(), self.0.gate.run(lake.user(), futures::stream::once(encoded).try_flatten()));
        Ok(Response::new(data.map_err(move |error| this.refusal(&error)).boxed()))
    }

    async fn list_info(&self, request: &Request<FlightDescriptor>, command: Command) -> Answer<FlightInfo> {
        let (lake, ticket) = (lake_of(request)?, command.clone().into_any());
        info(request, &self.limited(&lake, Self::listing(&lake, command)).await?.schema(), Some(ticket))
    }

    fn list<T>(&self, request: &Request<T>, command: Command) -> Answer<Data> {
        let lake = lake_of(request)?;
        self.stream(&lake, Self::listing(&lake, command))
    }
}

#[tonic::async_trait]
impl FlightSqlService for Flight {
    type FlightService = Self;

    async fn get_flight_info_statement(
        &self,
        command: commands::CommandStatementQuery,
        request: Request<FlightDescriptor>,
    ) -> Answer<FlightInfo> {
        self.describe(&request, command).await
    }

    async fn get_flight_info_prepared_statement(
        &self,
        command: commands::CommandPreparedStatementQuery,
        request: Request<FlightDescriptor>,
    ) -> Answer<FlightInfo> {
        self.describe(&request, handled(command.prepared_statement_handle)?).await
    }

    async fn do_get_statement(&self, ticket: commands::TicketStatementQuery, request: Request<Ticket>) -> Answer<Data> {
        let lake = lake_of(&request)?;
        let running = self.clone().execute(lake.clone(), handled(ticket.statement_handle)?);
        self.stream(&lake, async move {
            Ok(match running.await?.0 {
                Output::Rows(rows) => rows,
                _ => Box::pin(EmptyRecordBatchStream::new(Arc::new(Schema::empty()))),
            })
        })
    }

    async fn do_put_statement_update(
        &self,
        command: commands::CommandStatementUpdate,
        request: Request<PeekableFlightDataStream>,
    ) -> Result<i64, Status> {
        let lake = lake_of(&request)?;
        Ok(rows_changed(&self.run(lake, statement(&command.query, command.transaction_id)).await?))
    }

    async fn do_put_prepared_statement_update(
        &self,
        command: commands::CommandPreparedStatementUpdate,
        request: Request<PeekableFlightDataStream>,
    ) -> Result<i64, Status> {
        let lake = lake_of(&request)?;
        Ok(rows_changed(&self.run(lake, handled(command.prepared_statement_handle)?).await?))
    }

    async fn do_put_prepared_statement_query(
        &self,
        _: commands::CommandPreparedStatementQuery,
        _: Request<PeekableFlightDataStream>,
    ) -> Result<commands::DoPutPreparedStatementResult, Status> {
        Err(Status::unimplemented("statements take no parameters; write values into the SQL, or ingest them"))
    }

    async fn do_put_statement_ingest(
        &self,
        command: commands::CommandStatementIngest,
        request: Request<PeekableFlightDataStream>,
    ) -> Result<i64, Status> {
        let lake = lake_of(&request)?;
        self.limited(&lake, self.ingest(&lake, command, request.into_inner())).await
    }

    async fn do_action_create_prepared_statement(
        &self,
        asked: commands::ActionCreatePreparedStatementRequest,
        _: Request<Action>,
    ) -> Result<commands::ActionCreatePreparedStatementResult, Status> {
        // Drivers would use it in their next transaction too, which a handle cannot name. Refused, they send plain SQL.
        if asked.transaction_id.is_some() {
            return Err(Status::unimplemented("a statement cannot be prepared in a transaction"));
        }
        let prepared_statement_handle = statement(&asked.query, None).encode_to_vec().into();
        Ok(commands::ActionCreatePreparedStatementResult { prepared_statement_handle, ..Default::default() })
    }

    async fn do_action_close_prepared_statement(
        &self,
        _: commands::ActionClosePreparedStatementRequest,
        _: Request<Action>,
    ) -> Result<(), Status> {
        Ok(())
    }

    async fn do_action_begin_transaction(
        &self,
        _: commands::ActionBeginTransactionRequest,
        request: Request<Action>,
    ) -> Result<commands::ActionBeginTransactionResult, Status> {
        let lake = lake_of(&request)?;
        let (_, id) = self.limited(&lake, self.clone().execute(lake.clone(), statement("BEGIN", None))).await?;
        Ok(commands::ActionBeginTransactionResult { transaction_id: id.unwrap_or_default().into() })
    }

    async fn do_action_end_transaction(
        &self,
        asked: commands::ActionEndTransactionRequest,
        request: Request<Action>,
    ) -> Result<(), Status> {
        let text = if asked.action == EndTransaction::Commit as i32 { "COMMIT" } else { "ROLLBACK" };
        self.run(lake_of(&request)?, statement(text, Some(asked.transaction_id))).await.map(drop)
    }

    async fn get_flight_info_catalogs(
        &self,
        command: commands::CommandGetCatalogs,
        request: Request<FlightDescriptor>,
    ) -> Answer<FlightInfo> {
        self.list_info(&request, Command::CommandGetCatalogs(command)).await
    }

    async fn do_get_catalogs(&self, command: commands::CommandGetCatalogs, request: Request<Ticket>) -> Answer<Data> {
        self.list(&request, Command::CommandGetCatalogs(command))
    }

    async fn get_flight_info_schemas(
        &self,
        command: commands::CommandGetDbSchemas,
        request: Request<FlightDescriptor>,
    ) -> Answer<FlightInfo> {
        self.list_info(&request, Command::CommandGetDbSchemas(command)).await
    }

    async fn do_get_schemas(&self, command: commands::CommandGetDbSchemas, request: Request<Ticket>) -> Answer<Data> {
        self.list(&request, Command::CommandGetDbSchemas(command))
    }

    async fn get_flight_info_tables(
        &self,
        command: commands::CommandGetTables,
        request: Request<FlightDescriptor>,
    ) -> Answer<FlightInfo> {
        self.list_info(&request, Command::CommandGetTables(command)).await
    }

    async fn do_get_tables(&self, command: commands::CommandGetTables, request: Request<Ticket>) -> Answer<Data> {
        self.list(&request, Command::CommandGetTables(command))
    }

    async fn get_flight_info_table_types(
        &self,
        command: commands::CommandGetTableTypes,
        request: Request<FlightDescriptor>,
    ) -> Answer<FlightInfo> {
        self.list_info(&request, Command::CommandGetTableTypes(command)).await
    }

    async fn do_get_table_types(
        &self,
        command: commands::CommandGetTableTypes,
        request: Request<Ticket>,
    ) -> Answer<Data> {
        self.list(&request, Command::CommandGetTableTypes(command))
    }

    async fn get_flight_info_sql_info(
        &self,
        command: commands::CommandGetSqlInfo,
        request: Request<FlightDescriptor>,
    ) -> Answer<FlightInfo> {
        self.list_info(&request, Command::CommandGetSqlInfo(command)).await
    }

    async fn do_get_sql_info(&self, command: commands::CommandGetSqlInfo, request: Request<Ticket>) -> Answer<Data> {
        self.list(&request, Command::CommandGetSqlInfo(command))
    }

    async fn register_sql_info(&self, _: i32, _: &commands::SqlInfo) {}
}
