//! UUIDs and their text. To DataFusion a UUID is 16 bytes, and text would be compared with those.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::function_rewrite::ApplyFunctionRewrites;

use crate::conversion::{text_to_uuid, uuid_to_text};

const UUID: DataType = DataType::FixedSizeBinary(16);

pub(super) fn in_plan(plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    ApplyFunctionRewrites::new(vec![Arc::new(Uuids)]).analyze(plan, options)
}

#[derive(Debug)]
pub(super) struct Uuids;

impl FunctionRewrite for Uuids {
    fn name(&self) -> &str {
        "uuids"
    }

    fn rewrite(&self, mut expr: Expr, schema: &DFSchema, _options: &ConfigOptions) -> Result<Transformed<Expr>> {
        let kind = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
        let compared: Vec<&mut Expr> = match &mut expr {
            Expr::Cast(cast) if *cast.field.data_type() == UUID && kind(&cast.expr).is_string() => {
                return Ok(Transformed::yes(text_to_uuid().call(vec![*cast.expr.clone()])));
            }
            Expr::Cast(cast) if cast.field.data_type().is_string() && kind(&cast.expr) == UUID => {
                *cast.expr = uuid_to_text().call(vec![*cast.expr.clone()]);
                return Ok(Transformed::yes(expr));
            }
            Expr::BinaryExpr(it)
                if it.op.swap().is_some() && !matches!(it.op, Operator::AtArrow | Operator::ArrowAt) =>
            {
                vec![&mut it.left, &mut it.right]
            }
            Expr::InList(it) => it.list.iter_mut().chain([it.expr.as_mut()]).collect(),
            Expr::Between(it) => vec![&mut it.expr, &mut it.low, &mut it.high],
            _ => Vec::new(),
        };
        let mut is_changed = false;
        if compared.iter().any(|it| kind(it) == UUID) {
            for text in compared.into_iter().filter(|it| kind(it).is_string()) {
                (*text, is_changed) = (text_to_uuid().call(vec![text.clone()]), true);
            }
        }
        Ok(Transformed::new_transformed(expr, is_changed))
    }
}
