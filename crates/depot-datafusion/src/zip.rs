//! `zip(a, b)`: the first row of each dataset side by side, then the second, and so on.
//!
//! It is parsed as a join with a mark for its condition, so that names, aliases and time travel work as in any join.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{exec_err, plan_datafusion_err, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection, TableType, lit};
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use futures::{StreamExt, TryStreamExt};

use crate::table::{LakeTable, scanned};

const MARK: &str = "\0zip";

/// Turns each `zip(a, b)` that stands for a table into `(a JOIN b ON mark IS NULL)`.
pub(crate) fn rewrite(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let word = |token: Option<&TokenWithSpan>| match token.map(|it| &it.token) {
        Some(Token::Word(word)) if word.quote_style.is_none() => {
            Some((word.keyword, word.value.eq_ignore_ascii_case("zip")))
        }
        _ => None,
    };
    if !tokens.iter().any(|token| word(Some(token)).is_some_and(|(_, is_zip)| is_zip)) {
        return tokens;
    }
    // For each open parenthesis that is a zip's, whether it has had a comma.
    let (mut out, mut open) = (Vec::<TokenWithSpan>::with_capacity(tokens.len()), Vec::<Option<bool>>::new());
    for token in tokens {
        let at = |it| TokenWithSpan::new(it, token.span);
        let [on, is, null, join] = ["ON", "IS", "NULL", "JOIN"].map(Token::make_keyword);
        let condition = [on, Token::SingleQuotedString(MARK.into()), is, null].map(at);
        match (&token.token, open.last_mut()) {
            (Token::LParen, _) => {
                let before = out.len().checked_sub(2).map(|place| &out[place]);
                let leads_a_table = matches!(word(before), Some((Keyword::FROM | Keyword::JOIN, _)));
                let is_zip = leads_a_table && word(out.last()).is_some_and(|(_, is_zip)| is_zip);
                out.pop_if(|_| is_zip);
                open.push(is_zip.then_some(false));
            }
            (Token::Comma, Some(Some(has_joined))) => {
                out.extend(std::mem::replace(has_joined, true).then_some(condition).into_iter().flatten());
                out.push(at(join));
                continue;
            }
            (Token::RParen, _) => {
                out.extend((open.pop() == Some(Some(true))).then_some(condition).into_iter().flatten())
            }
            _ => {}
        }
        out.push(token);
    }
    out
}

fn is_zip(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Join(join) if join.filter == Some(lit(MARK).is_null()))
}

fn gather(plan: &LogicalPlan, tables: &mut Vec<(String, Arc<LakeTable>)>) -> Result<()> {
    if is_zip(plan) || matches!(plan, LogicalPlan::SubqueryAlias(_)) {
        return plan.inputs().into_iter().try_for_each(|input| gather(input, tables));
    }
    let refusal = || plan_datafusion_err!("zip() takes the names of datasets, since a query has no order of its own");
    let LogicalPlan::TableScan(scan) = plan else { return Err(refusal()) };
    tables.push((scan.table_name.table().to_owned(), scanned(scan).ok_or_else(refusal)?));
    Ok(())
}

/// Replaces the marked joins.
pub(crate) fn plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    let replace = |node: LogicalPlan| {
        if !is_zip(&node) {
            return Ok(Transformed::no(node));
        }
        let (mut tables, fields) = (Vec::new(), node.schema().fields().iter().enumerate());
        gather(&node, &mut tables)?;
        let fields: Vec<_> = fields.map(|(place, it)| it.as_ref().clone().with_name(format!("c{place}"))).collect();
        let zip = Zip { tables, schema: Arc::new(ArrowSchema::new(fields)) };
        let scan = LogicalPlanBuilder::scan("zip", provider_as_source(Arc::new(zip)), None)?.build()?;
        let names = scan.schema().columns().into_iter().zip(node.schema().columns());
        let columns = names.map(|(own, it)| Expr::Column(own).alias_qualified(it.relation, it.name)).collect();
        Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(scan))?)))
    };
    Ok(plan.transform_down_with_subqueries(replace)?.data)
}

#[derive(Debug)]
pub(crate) struct Zip {
    tables: Vec<(String, Arc<LakeTable>)>,
    schema: SchemaRef,
}

impl Zip {
    /// Each table, and the places that these columns have in it.
    pub fn split(&self, projection: Option<&Vec<usize>>) -> Vec<(&Arc<LakeTable>, Vec<usize>)> {
        let (mut start, mut parts) = (0, Vec::new());
        for (_, table) in &self.tables {
            let is_read = |place: &usize| projection.is_none_or(|it| it.contains(&(start + place)));
            parts.push((table, (0..table.schema.fields.len()).filter(is_read).collect()));
            start += table.schema.fields.len();
        }
        parts
    }

    /// Refuses a dataset whose rows could come in another order when it is computed again.
    pub async fn check(&self) -> Result<()> {
        for (name, table) in &self.tables {
            if !table.has_order().await? {
                return plan_err!(
                    "zip() needs the rows of {name} in a fixed order; end its query, or the one that its script reads, with ORDER BY"
                );
            }
        }
        Ok(())
    }
}

impl TableProvider for Zip {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    forward!(Zip: scan);
}

impl Zip {
    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.check().await?;
        let parts = self.split(projection);
        let scans: Vec<_> = parts.iter().map(|(table, columns)| table.scan_in_order(state, Some(columns))).collect();
        let inputs = self.tables.iter().map(|(name, _)| name.clone()).zip(futures::future::try_join_all(scans).await?);
        let wanted = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let mut read = wanted.clone();
        read.sort_unstable();
        read.dedup();
        let order: Vec<usize> = wanted.iter().map(|place| read.partition_point(|it| it < place)).collect();
        let rows = Arc::new(Rows { schema: Arc::new(self.schema.project(&read)?), inputs: inputs.collect() });
        Ok(Arc::new(StreamingTableExec::try_new(rows.schema.clone(), vec![rows], Some(&order), [], false, limit)?))
    }
}

#[derive(Debug)]
struct Rows {
    schema: SchemaRef,
    inputs: Vec<(String, Arc<dyn ExecutionPlan>)>,
}

struct Side {
    name: String,
    batches: SendableRecordBatchStream,
    /// What is left of the last one.
    rest: RecordBatch,
}

impl Side {
    /// It is read by a task of its own, a little ahead.
    fn start(name: &str, plan: &Arc<dyn ExecutionPlan>, context: &Arc<TaskContext>) -> Self {
        let mut builder = RecordBatchReceiverStream::builder(plan.schema(), 2);
        let (sender, batches) = (builder.tx(), execute_stream(plan.clone(), context.clone()));
        builder.spawn(async move {
            let mut batches = batches?;
            while let Some(batch) = batches.try_next().await?
                && sender.send(Ok(batch)).await.is_ok()
            {}
            Ok(())
        });
        Self { name: name.to_owned(), batches: builder.build(), rest: RecordBatch::new_empty(plan.schema()) }
    }
}

async fn next(
    (schema, mut sides, done): (SchemaRef, Vec<Side>, usize),
) -> Result<Option<(RecordBatch, (SchemaRef, Vec<Side>, usize))>> {
    for side in &mut sides {
        while side.rest.num_rows() == 0
            && let Some(batch) = side.batches.try_next().await?
        {
            side.rest = batch;
        }
    }
    let [ended, longer] = [true, false].map(|is_empty| sides.iter().find(|it| (it.rest.num_rows() == 0) == is_empty));
    match (ended, longer) {
        (Some(ended), Some(longer)) => {
            return exec_err!(
                "zip() needs as many rows on each side: {} has {done}, and {} has more",
                ended.name,
                longer.name
            );
        }
        (_, None) => return Ok(None),
        _ => {}
    }
    let (rows, mut columns) = (sides.iter().map(|side| side.rest.num_rows()).min().unwrap_or(0), Vec::new());
    for side in &mut sides {
        columns.extend_from_slice(side.rest.slice(0, rows).columns());
        side.rest = side.rest.slice(rows, side.rest.num_rows() - rows);
    }
    let batch = RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?;
    Ok(Some((batch, (schema, sides, done + rows))))
}

impl PartitionStream for Rows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let sides = self.inputs.iter().map(|(name, plan)| Side::start(name, plan, &context)).collect();
        let batches = futures::stream::try_unfold((self.schema.clone(), sides, 0), next).fuse();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}
