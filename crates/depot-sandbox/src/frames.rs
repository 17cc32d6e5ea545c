//! What passes through the pipes: frames of a kind, a length of 8 bytes, and a body. Rows are an Arrow stream of one batch.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::buffer::Buffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Schema};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::Result;

/// To Python: the script and its inputs, as JSON.
pub(crate) const JOB: u8 = b'J';
/// From Python: send more of the input with this number. With no more, the answer is empty.
pub(crate) const NEXT: u8 = b'N';
pub(crate) const ROWS: u8 = b'R';
/// From Python: a traceback.
pub(crate) const FAILED: u8 = b'F';
pub(crate) const DONE: u8 = b'D';

const LARGEST: u64 = 2 << 30;

pub(crate) async fn send(pipe: &mut (impl AsyncWrite + Unpin), kind: u8, body: &[u8]) -> std::io::Result<()> {
    pipe.write_all(&[&[kind][..], &(body.len() as u64).to_le_bytes()].concat()).await?;
    pipe.write_all(body).await
}

/// The buffer grows only with the bytes that come, whatever the length says.
pub(crate) async fn receive(pipe: &mut (impl AsyncRead + Unpin)) -> std::io::Result<(u8, Vec<u8>)> {
    let (kind, length, mut body) = (pipe.read_u8().await?, pipe.read_u64_le().await?, Vec::new());
    if length > LARGEST || pipe.take(length).read_to_end(&mut body).await? as u64 != length {
        return Err(std::io::ErrorKind::InvalidData.into());
    }
    Ok((kind, body))
}

/// Much of pyarrow and pandas does not take view types.
fn without_views(field: &FieldRef) -> FieldRef {
    let kind = match field.data_type() {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::List(item) => DataType::List(without_views(item)),
        DataType::Map(entries, sorted) => DataType::Map(without_views(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(without_views).collect()),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(kind))
}

pub(crate) fn encode(batch: &RecordBatch) -> Result<Vec<u8>> {
    let schema = Arc::new(Schema::new(batch.schema_ref().fields().iter().map(without_views).collect::<Vec<_>>()));
    let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    let batch = RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &options)?;
    let mut writer = StreamWriter::try_new(Vec::new(), &schema)?;
    writer.write(&batch)?;
    Ok(writer.into_inner()?)
}

pub(crate) fn decode(body: Vec<u8>) -> Result<RecordBatch> {
    let decoded = std::panic::catch_unwind(|| StreamDecoder::new().decode(&mut Buffer::from_vec(body)));
    Ok(decoded.ok().transpose()?.flatten().ok_or("the transformation sent something that is not Arrow data")?)
}
