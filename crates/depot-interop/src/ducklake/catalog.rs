//! One consistent, read-only look at a DuckLake catalog. Every value arrives as the bytes of its text.

use std::collections::HashMap;

use depot_catalog::PostgresUrl;
use depot_core::{BoxError, quote_identifier};
use rusqlite::OpenFlags;
use rusqlite::types::ValueRef;
use tokio_postgres::types::Type;

use crate::Result;
use crate::error::At;

pub(super) struct Catalog {
    /// Its location, without any password.
    pub name: String,
    connection: Connection,
}

enum Connection {
    Sqlite(rusqlite::Connection),
    Postgres(tokio_postgres::Client),
}

/// The values that are not NULL, by column.
pub(super) struct Row(pub HashMap<String, Vec<u8>>);

impl Row {
    pub fn text(&self, column: &str) -> Option<String> {
        self.0.get(column).map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }

    pub fn int(&self, column: &str) -> Result<i64> {
        let number = self.text(column).and_then(|text| text.parse().ok());
        number.ok_or_else(|| format!("a row has no number in {column}")).reading("the DuckLake catalog")
    }

    pub fn flag(&self, column: &str) -> bool {
        matches!(self.text(column).as_deref(), Some("1" | "true"))
    }
}

impl Catalog {
    pub async fn open(location: &str) -> Result<Self> {
        let location = location.strip_prefix("ducklake:").unwrap_or(location);
        let location = location.strip_prefix("postgres:").filter(|rest| rest.contains("://")).unwrap_or(location);
        if location.starts_with("postgres") && location.contains(':') {
            let url = PostgresUrl::parse(location).reading("that URL")?;
            let (name, client) = (url.to_string(), url.connect().await.reading(&url.to_string())?);
            let begin = "SET idle_in_transaction_session_timeout = 0; SET extra_float_digits = 3; SET DateStyle = ISO; \
                         SET TimeZone = UTC; BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
            client.batch_execute(begin).await.reading(&name)?;
            return Ok(Self { name, connection: Connection::Postgres(client) });
        }
        let path = location.strip_prefix("sqlite:").unwrap_or(location);
        let connection = rusqlite::Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY).reading(path)?;
        let begun = connection.execute_batch("BEGIN; SELECT 1 FROM ducklake_metadata LIMIT 0");
        begun
            .map_err(|error| {
                format!("it is no DuckLake catalog in SQLite, and one in a DuckDB file cannot be read: {error}")
            })
            .reading(path)?;
        Ok(Self { name: path.to_owned(), connection: Connection::Sqlite(connection) })
    }

    /// `name` is plain.
    pub async fn has_table(&mut self, name: &str) -> Result<bool> {
        let query = match self.connection {
            Connection::Sqlite(_) => format!("SELECT name FROM sqlite_schema WHERE name = '{name}'"),
            Connection::Postgres(_) => format!("SELECT 1 AS found WHERE to_regclass('{name}') IS NOT NULL"),
        };
        Ok(!self.rows(&query).await?.is_empty())
    }

    pub async fn rows(&mut self, query: &str) -> Result<Vec<Row>> {
        let rows = match &mut self.connection {
            Connection::Sqlite(connection) => sqlite_rows(connection, query),
            Connection::Postgres(client) => postgres_rows(client, query).await,
        };
        rows.reading(&self.name)
    }
}

fn sqlite_rows(connection: &rusqlite::Connection, query: &str) -> Result<Vec<Row>, BoxError> {
    let mut statement = connection.prepare(query)?;
    let names: Vec<String> = statement.column_names().map(Into::into).collect();
    let (mut found, mut rows) = (statement.query([])?, Vec::new());
    while let Some(row) = found.next()? {
        let mut values = HashMap::new();
        for (place, name) in names.iter().enumerate() {
            let bytes = match row.get_ref(place)? {
                ValueRef::Null => continue,
                ValueRef::Integer(number) => number.to_string().into(),
                ValueRef::Real(number) => number.to_string().into(),
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => bytes.to_vec(),
            };
            values.insert(name.clone(), bytes);
        }
        rows.push(Row(values));
    }
    Ok(rows)
}

async fn postgres_rows(client: &tokio_postgres::Client, query: &str) -> Result<Vec<Row>, BoxError> {
    let statement = client.prepare(query).await?;
    let as_bytes = |column: &tokio_postgres::Column| match *column.type_() {
        Type::BYTEA => quote_identifier(column.name()),
        _ => format!("convert_to(CAST({} AS TEXT), 'UTF8')", quote_identifier(column.name())),
    };
    let list: Vec<String> = statement.columns().iter().map(as_bytes).collect();
    let mut rows = Vec::new();
    for row in client.query(&format!("SELECT {} FROM ({query}) q", list.join(", ")), &[]).await? {
        let mut values = HashMap::new();
        for (place, column) in statement.columns().iter().enumerate() {
            values.extend(row.try_get::<_, Option<Vec<u8>>>(place)?.map(|bytes| (column.name().to_owned(), bytes)));
        }
        rows.push(Row(values));
    }
    Ok(rows)
}
