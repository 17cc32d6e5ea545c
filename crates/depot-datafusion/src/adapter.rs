//! Reading a file of an earlier schema. DataFusion fills a missing column with NULL and casts a narrower one;
//! this adds the defaults of columns that were added later, and changes inside nested columns.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_adapter::{DefaultPhysicalExprAdapter, PhysicalExprAdapter, PhysicalExprAdapterFactory};
use depot_core::Schema;

use crate::conversion::evolve;

#[derive(Debug)]
pub(crate) struct Adapters(pub Arc<Schema>);

#[derive(Debug)]
struct Adapter {
    replacements: HashMap<String, Arc<dyn PhysicalExpr>>,
    rest: DefaultPhysicalExprAdapter,
}

impl PhysicalExprAdapterFactory for Adapters {
    fn create(&self, wanted: SchemaRef, stored: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let (mut replacements, mut fields) = (HashMap::<_, Arc<dyn PhysicalExpr>>::new(), wanted.fields().to_vec());
        for (place, (column, arrow)) in self.0.fields.iter().zip(wanted.fields()).enumerate() {
            match stored.fields().find(&column.name) {
                None if let Some(value) =
                    column.initial_default.as_ref().and_then(|it| it.to_array(arrow.data_type())) =>
                {
                    let literal = Literal::new(ScalarValue::try_from_array(&value, 0)?);
                    replacements.insert(column.name.clone(), Arc::new(literal));
                }
                Some((_, found)) if column.kind.is_nested() && found.data_type() != arrow.data_type() => {
                    let argument = vec![Arc::new(Column::new(&column.name, place)) as _];
                    let call =
                        ScalarFunctionExpr::new("evolve", evolve(column), argument, arrow.clone(), Arc::default());
                    replacements.insert(column.name.clone(), Arc::new(call));
                    fields[place] = found.clone();
                }
                _ => {}
            }
        }
        let wanted = if replacements.is_empty() { wanted } else { Arc::new(ArrowSchema::new(fields)) };
        Ok(Arc::new(Adapter { replacements, rest: DefaultPhysicalExprAdapter::new(wanted, stored) }))
    }
}

impl PhysicalExprAdapter for Adapter {
    fn rewrite(&self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        let replace = |expr: Arc<dyn PhysicalExpr>| {
            let replacement = expr.downcast_ref::<Column>().and_then(|column| self.replacements.get(column.name()));
            Ok(replacement.cloned().map_or(Transformed::no(expr), Transformed::yes))
        };
        self.rest.rewrite(expr.transform_up(replace)?.data)
    }
}
