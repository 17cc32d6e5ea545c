//! Planning a parsed statement over tables that have been looked up beforehand.

use chrono::{DateTime, Utc};
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::file_options::file_type::FileType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue, TableReference, not_impl_err, plan_datafusion_err, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::file_format::format_as_file_type;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, RelationPlanner, TypePlanner};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, LogicalPlanBuilder, ScalarUDF, TableSource, Volatility, WindowUDF,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::{ParserOptions, PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast;
use depot_core::{DatasetName, Selector};

use super::corrections::using::Using;
use super::corrections::{self, Durations, Uuids, after_coercion, before_coercion, in_expr};
use super::growth::bounded;
use super::misread::restate;
use super::normalize::{keep_digits, with_ctes};
use super::parse::{Parsed, parse};
use super::spelling::{Spellings, common_spellings, doubt_outer_references, matches_by_name, repair};
use super::travel::{Call, Clause};
use super::types::LakeTypes;
use crate::error::InLake;
use crate::memory::most_for_a_call;

/// The name of the catalog that a session's own lake is.
pub(crate) const CATALOG: &str = "depot";

const MOST_REPAIRS: usize = 200;

/// A table that a statement names.
#[derive(Debug)]
pub(crate) struct Wanted {
    pub reference: TableReference,
    pub clause: Option<Clause>,
    /// It stands for a call of one of the lake's table functions.
    pub call: Option<Call>,
}

impl Wanted {
    fn text(&self) -> Result<String> {
        if let Some(call) = &self.call {
            return plan_err!("{}() is not a dataset, so only a query can read it", call.function);
        }
        if self.reference.catalog().is_some_and(|catalog| !catalog.eq_ignore_ascii_case(CATALOG)) {
            return plan_err!("{} is not in this lake, whose catalog is named {CATALOG}", self.reference);
        }
        if self
            .reference
            .schema()
            .is_some_and(|it| depot_core::RESERVED_NAMESPACES.contains(&it.to_lowercase().as_str()))
        {
            return plan_err!("{} is not a dataset, so only a query can read it", self.reference);
        }
        let table = self.clause.as_ref().map_or(self.reference.table(), |clause| &clause.table);
        Ok(format!("{}.{table}", self.reference.schema().unwrap_or("main")))
    }

    pub fn name(&self) -> Result<DatasetName> {
        self.text()?.parse::<DatasetName>().in_lake()
    }

    pub fn selector(&self, state: &SessionState) -> Result<Selector> {
        let Some(clause) = &self.clause else { return self.text()?.parse::<Selector>().in_lake() };
        let value = Planner::new(state).constant(clause.value.clone())?;
        Ok(Selector { name: self.name()?, at: clause.at(&ScalarValue::try_from_array(&value, 0)?)? })
    }
}

/// The dataset that a statement makes, writes or drops.
pub(crate) fn dataset_name(name: &ast::ObjectName) -> Result<DatasetName> {
    let reference = datafusion::sql::planner::object_name_to_table_reference(name.clone(), false)?;
    Wanted { reference, clause: None, call: None }.name()
}

pub(crate) struct Planner<'a> {
    state: &'a SessionState,
    expr_planners: Vec<Arc<dyn ExprPlanner>>,
    relation_planners: Vec<Arc<dyn RelationPlanner>>,
    /// A failed lookup matters only if the name turns out to be a table's.
    tables: HashMap<TableReference, Result<Arc<dyn TableProvider>, Arc<DataFusionError>>>,
    has_folded_time: Arc<AtomicBool>,
}

fn folded(reference: &TableReference) -> TableReference {
    let lower = |part: &str| part.to_lowercase();
    let table = reference.table().split_once(['@', ' ']);
    // What follows the name may be a label, whose case counts.
    let table =
        table.map_or_else(|| lower(reference.table()), |(name, _)| lower(name) + &reference.table()[name.len()..]);
    TableReference::full(lower(reference.catalog().unwrap_or("")), lower(reference.schema().unwrap_or("")), table)
}

impl<'a> Planner<'a> {
    pub fn new(state: &'a SessionState) -> Self {
        Self {
            state,
            expr_planners: [&[Arc::new(Uuids) as _, Arc::new(Durations) as _], state.expr_planners()].concat(),
            relation_planners: [state.relation_planners(), &[Arc::new(Using) as _]].concat(),
            tables: HashMap::new(),
            has_folded_time: Arc::default(),
        }
    }

    /// A planner with DataFusion's own functions and settings.
    pub fn standard() -> Planner<'static> {
        static STATE: LazyLock<SessionState> =
            LazyLock::new(|| SessionStateBuilder::new().with_default_features().build());
        Planner::new(&STATE)
    }

    pub fn add(&mut self, reference: TableReference, table: Result<Arc<dyn TableProvider>>) {
        self.tables.insert(folded(&reference), table.map_err(Arc::new));
    }

    /// Whether the time has gone into the arguments of a table function, where a plan no longer shows it.
    pub fn has_folded_time(&self) -> bool {
        self.has_folded_time.load(Ordering::Relaxed)
    }

    pub fn sql_to_rel(&self) -> SqlToRel<'_, Self> {
        let options = ParserOptions::from(&self.options().sql_parser);
        SqlToRel::new_with_options(self, options.with_enable_ident_normalization(false).with_collect_spans(true))
    }

    pub fn plan(&self, parsed: &Parsed) -> Result<LogicalPlan> {
        self.plan_part(parsed, Ok)
    }

    /// Plans what `part` makes of the statement, such as the query inside it.
    pub fn plan_part(&self, parsed: &Parsed, part: impl Fn(Statement) -> Result<Statement>) -> Result<LogicalPlan> {
        let part = |statement| with_ctes(statement, &part);
        let plan = match matches_by_name(&parsed.tokens) {
            true => self.with_one_spelling()?.plan_spelled(parsed, part)?,
            false => self.plan_spelled(parsed, part)?,
        };
        corrections::in_plan(plan, self.state)
    }

    /// The same tables, with one spelling for each name that they spell in different cases.
    fn with_one_spelling(&self) -> Result<Self> {
        let schemas: Vec<SchemaRef> = self.tables.values().flatten().map(|table| table.schema()).collect();
        let (common, mut tables) = (common_spellings(&schemas), self.tables.clone());
        let spelling = |name: &str| common.get(&name.to_lowercase()).cloned().unwrap_or_else(|| name.to_owned());
        for (name, table) in tables.iter_mut().filter_map(|(name, table)| Some((name, table.as_mut().ok()?))) {
            if table.schema().fields().iter().any(|field| spelling(field.name()) != *field.name()) {
                let scan = LogicalPlanBuilder::scan(
                    TableReference::bare(name.table()),
                    provider_as_source(table.clone()),
                    None,
                )?;
                *table = Arc::new(ViewTable::new(rename(scan.build()?, |_, name| spelling(name))?, None));
            }
        }
        Ok(Self { tables, has_folded_time: self.has_folded_time.clone(), ..Self::new(self.state) })
    }

    fn plan_spelled(&self, parsed: &Parsed, part: impl Fn(Statement) -> Result<Statement>) -> Result<LogicalPlan> {
        let mut spellings = Spellings::default();
        for table in self.tables.values().flatten() {
            table.schema().fields().iter().for_each(|field| spellings.add_field(field));
        }
        spellings.add_aliases(&parsed.tokens);
        if spellings.is_plain() {
            return self.sql_to_rel().statement_to_plan(part(parsed.statement.clone())?);
        }
        let (mut tokens, mut repairs) = (parsed.tokens.clone(), 0);
        let aliases = spellings.apply(&mut tokens);
        let mut has_doubted = false;
        loop {
            let statement = part(parse(tokens.clone())?.0)?;
            let plan = match self.sql_to_rel().statement_to_plan(statement.clone()) {
                Err(error) if repairs < MOST_REPAIRS && repair(&mut tokens, &error) => {
                    repairs += 1;
                    continue;
                }
                outcome => outcome?,
            };
            let Statement::Statement(statement) = statement else { return Ok(plan) };
            if !std::mem::replace(&mut has_doubted, true)
                && doubt_outer_references(&mut tokens, &spellings, &statement, &plan)?
            {
                continue;
            }
            if aliases.is_empty() || !matches!(*statement, ast::Statement::Query(_)) {
                return Ok(plan);
            }
            return rename(plan, |_, name| aliases.get(name).cloned().unwrap_or_else(|| name.to_owned()));
        }
    }

    fn now(&self) -> Option<DateTime<Utc>> {
        self.state.execution_props().query_execution_start_time
    }

    fn simplify(&self, expr: Expr, columns: &DFSchema, now: Option<DateTime<Utc>>) -> Result<Expr> {
        let context = SimplifyContext::builder()
            .with_schema(Arc::new(columns.clone()))
            .with_config_options(self.state.config_options().clone())
            .with_query_execution_start_time(now);
        let simplifier = ExprSimplifier::new(context.build());
        simplifier.simplify(in_expr(simplifier.coerce(expr, columns)?, &after_coercion(), columns, self.options())?)
    }

    pub fn expr(&self, mut expr: ast::Expr, columns: &DFSchema) -> Result<Expr> {
        let visited = ast::visit_expressions_mut(&mut expr, |expr| {
            keep_digits(expr);
            restate(expr)
        });
        if let Some(clause) = visited.break_value() {
            return not_impl_err!("{clause}");
        }
        let expr = self.sql_to_rel().sql_to_expr(expr, columns, &mut PlannerContext::new())?;
        in_expr(expr, &before_coercion(), columns, self.options())
    }

    pub fn physical(
        &self,
        expr: Expr,
        columns: &DFSchema,
        now: Option<DateTime<Utc>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        self.state.create_physical_expr(self.simplify(expr, columns, now)?, columns)
    }

    /// The one value of an expression that reads no table.
    pub fn constant(&self, expr: ast::Expr) -> Result<ArrayRef> {
        let expr = self.physical(self.expr(expr, &DFSchema::empty())?, &DFSchema::empty(), self.now())?;
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        expr.evaluate(&RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row)?)?
            .into_array(1)
    }
}

pub(crate) fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

/// Gives the columns of a plan new names, by their places and old names.
pub(crate) fn rename(plan: LogicalPlan, name: impl Fn(usize, &str) -> String) -> Result<LogicalPlan> {
    let renamed = |(index, column): (usize, datafusion::common::Column)| match name(index, &column.name) {
        name if name == column.name => Expr::Column(column),
        name => Expr::Column(column).alias(name),
    };
    let columns: Vec<Expr> = plan.schema().columns().into_iter().enumerate().map(renamed).collect();
    LogicalPlanBuilder::from(plan).project(columns)?.build()
}

impl ContextProvider for Planner<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        match self.tables.get(&folded(&name)) {
            Some(Ok(table)) => Ok(provider_as_source(table.clone())),
            Some(Err(error)) => Err(DataFusionError::Shared(error.clone())),
            None => plan_err!("there is no table {name}"),
        }
    }

    fn get_table_function_source(&self, name: &str, args: Vec<Expr>) -> Result<Arc<dyn TableSource>> {
        let function = self.state.table_functions().get(&name.to_lowercase());
        let function = function.ok_or_else(|| plan_datafusion_err!("there is no table function {name}"))?;
        for arg in &args {
            let is_unfixed = |it: &Expr| {
                Ok(
                    matches!(it, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable),
                )
            };
            self.has_folded_time.fetch_or(arg.exists(is_unfixed)?, Ordering::Relaxed);
        }
        let args = args
            .into_iter()
            .map(|arg| self.simplify(arg, &DFSchema::empty(), self.now()))
            .collect::<Result<Vec<_>>>()?;
        Ok(provider_as_source(function.create_table_provider_with_args(TableFunctionArgs::new(&args, self.state))?))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_file_type(&self, extension: &str) -> Result<Arc<dyn FileType>> {
        let format = self.state.get_file_format_factory(extension);
        format.map(format_as_file_type).ok_or_else(|| plan_datafusion_err!("there is no file format {extension}"))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.expr_planners
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relation_planners
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(LakeTypes))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        let Some(function) = self.state.scalar_functions().get(name) else { return super::privacy::function(name) };
        Some(bounded(function.clone(), || most_for_a_call(self.state.runtime_env())))
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _names: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.state.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.state.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state.window_functions().keys().cloned().collect()
    }
}
