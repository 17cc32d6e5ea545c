//! UUIDs and their text. To DataFusion a UUID is 16 bytes, and text would be compared with those.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use depot_core::{Schema, Type};

use crate::conversion::{text_to_uuid, uuid_to_text};
use crate::error::InLake;

const UUID: DataType = DataType::FixedSizeBinary(16);

#[derive(Debug)]
pub(crate) struct Uuids;

/// A comparison in a select list has its type checked before the plan can be rewritten.
impl ExprPlanner for Uuids {
    fn plan_binary_op(&self, mut expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        if matches!(expr.op, Eq | NotEq | Lt | LtEq | Gt | GtEq) {
            parse_texts(vec![&mut expr.left, &mut expr.right], schema);
        }
        Ok(PlannerResult::Original(expr))
    }
}

/// The values that an expression compares with each other.
pub(super) fn compared(expr: &mut Expr) -> Vec<&mut Expr> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    match expr {
        Expr::BinaryExpr(it)
            if matches!(it.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom) =>
        {
            vec![&mut it.left, &mut it.right]
        }
        Expr::InList(it) => it.list.iter_mut().chain([it.expr.as_mut()]).collect(),
        Expr::Between(it) => vec![&mut it.expr, &mut it.low, &mut it.high],
        _ => Vec::new(),
    }
}

/// Parses the texts among values that are compared, if one of the values is a UUID. Says whether it did.
fn parse_texts(compared: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let (kind, mut is_changed) = (|expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null), false);
    if compared.iter().any(|it| kind(it) == UUID) {
        for text in compared.into_iter().filter(|it| kind(it).is_string()) {
            (*text, is_changed) = (text_to_uuid().call(vec![text.clone()]), true);
        }
    }
    is_changed
}

/// The schema that stores the result of a plan. A function of UUIDs gives their bytes and forgets the type.
pub(crate) fn result_schema(plan: &LogicalPlan) -> Result<Schema> {
    let mut schema = Schema::from_arrow(plan.schema().as_arrow()).in_lake()?.nullable();
    let columns = schema.fields.iter_mut().zip(plan.schema().fields());
    columns.filter(|(_, given)| *given.data_type() == UUID).for_each(|(column, _)| column.kind = Type::Uuid);
    Ok(schema)
}

impl FunctionRewrite for Uuids {
    fn name(&self) -> &str {
        "uuids"
    }

    fn rewrite(&self, mut expr: Expr, schema: &DFSchema, _options: &ConfigOptions) -> Result<Transformed<Expr>> {
        let kind = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
        match &mut expr {
            Expr::Cast(cast) if *cast.field.data_type() == UUID && kind(&cast.expr).is_string() => {
                return Ok(Transformed::yes(text_to_uuid().call(vec![*cast.expr.clone()])));
            }
            Expr::Cast(cast) if cast.field.data_type().is_string() && kind(&cast.expr) == UUID => {
                *cast.expr = uuid_to_text().call(vec![*cast.expr.clone()]);
                return Ok(Transformed::yes(expr));
            }
            _ => {}
        }
        let is_changed = parse_texts(compared(&mut expr), schema);
        Ok(Transformed::new_transformed(expr, is_changed))
    }
}
