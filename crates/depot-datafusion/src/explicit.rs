//! `BEGIN` to `COMMIT`: one transaction over many statements, each of which sees what the others did.

use std::sync::Arc;

use datafusion::common::{not_impl_err, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Statement, TransactionAccessMode, TransactionMode};
use depot_core::{Committed, Savepoint, Transaction};

use crate::error::InLake;
use crate::scope::{Reads, Scope};
use crate::sql::parse::{Parsed, tokenize};
use crate::statements::{Environment, Write};
use crate::{CommitOptions, SqlEngine};

pub(crate) enum Control {
    Begin { is_read_only: bool },
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    Release(String),
}

impl Control {
    pub fn of(parsed: &Parsed) -> Result<Option<Self>> {
        let Some(statement) = parsed.sql() else { return Ok(None) };
        Ok(Some(match statement {
            // Any isolation level may be asked for, since serializable meets them all.
            Statement::StartTransaction { modes, statements, exception: None, .. } if statements.is_empty() => {
                Self::Begin {
                    is_read_only: modes.contains(&TransactionMode::AccessMode(TransactionAccessMode::ReadOnly)),
                }
            }
            Statement::Commit { chain: false, .. } => Self::Commit,
            Statement::Rollback { chain: false, savepoint: None } => Self::Rollback,
            Statement::Rollback { chain: false, savepoint: Some(name) } => Self::RollbackTo(name.value.clone()),
            Statement::Savepoint { name } => Self::Savepoint(name.value.clone()),
            Statement::ReleaseSavepoint { name } => Self::Release(name.value.clone()),
            Statement::StartTransaction { .. } | Statement::Commit { .. } | Statement::Rollback { .. } => {
                return not_impl_err!("{statement}");
            }
            _ => return Ok(None),
        }))
    }
}

/// Whether a text is one statement, which rolls back a whole transaction.
pub fn is_rollback(sql: &str) -> bool {
    // A long statement is no rollback, and parsing it could take more stack than the caller's thread has.
    let tokens = tokenize(sql).ok().filter(|tokens| tokens.len() <= 16);
    let control = tokens.map(|tokens| Control::of(&Parsed::new(tokens)?));
    matches!(control, Some(Ok(Some(Control::Rollback))))
}

pub(crate) struct Open {
    transaction: Transaction,
    is_read_only: bool,
    /// A query may go on reading after its statement has returned.
    reads: Arc<Reads>,
    /// From its first write on: whether its idempotency key has been used.
    is_repeat: Option<bool>,
    savepoints: Vec<(String, Savepoint)>,
    /// From before a statement that has not succeeded. It is kept here because the statement may be cancelled.
    undo: Option<Savepoint>,
}

impl Open {
    pub fn new(transaction: Transaction, is_read_only: bool) -> Self {
        Self { transaction, is_read_only, reads: Arc::default(), is_repeat: None, savepoints: Vec::new(), undo: None }
    }

    /// Finishes with the previous statement.
    fn settle(&mut self) -> Result<()> {
        self.reads.pass_to(&mut self.transaction);
        self.undo.take().map_or(Ok(()), |undo| self.transaction.rollback_to(&undo)).in_lake()
    }

    pub fn view(&mut self) -> Result<depot_core::View> {
        self.settle().map(|()| self.transaction.current())
    }

    /// What the next statement sees.
    pub fn scope(&mut self, engine: &Arc<SqlEngine>) -> Result<Scope> {
        self.settle()?;
        Ok(Scope { reads: self.reads.clone(), ..Scope::new(self.transaction.current(), engine.clone()) })
    }

    pub async fn write(
        &mut self,
        write: &Write<'_>,
        environment: &Environment<'_>,
        options: &CommitOptions,
        step: u64,
    ) -> Result<()> {
        if self.is_read_only {
            return plan_err!("this transaction is READ ONLY");
        }
        if self.is_repeat.is_none() {
            self.is_repeat = Some(options.apply(&mut self.transaction, step).await?);
        }
        if self.is_repeat == Some(false) {
            self.undo = Some(self.transaction.savepoint());
            write.run(environment, &mut self.transaction).await?;
            self.undo = None;
        }
        Ok(())
    }

    /// Also says whether any statement was a write.
    pub async fn commit(mut self) -> Result<(Committed, bool)> {
        self.settle()?;
        Ok((self.transaction.commit().await.in_lake()?, self.is_repeat.is_some()))
    }

    pub fn save(&mut self, name: String) -> Result<()> {
        self.settle()?;
        self.savepoints.push((name, self.transaction.savepoint()));
        Ok(())
    }

    fn place(&self, name: &str) -> Result<usize> {
        let place = self.savepoints.iter().rposition(|(known, _)| known == name);
        place.ok_or_else(|| plan_datafusion_err!("there is no savepoint {name}"))
    }

    pub fn roll_back_to(&mut self, name: &str) -> Result<()> {
        let place = self.place(name)?;
        self.savepoints.truncate(place + 1);
        self.undo = Some(self.savepoints[place].1.clone());
        self.settle()
    }

    pub fn release(&mut self, name: &str) -> Result<()> {
        self.savepoints.truncate(self.place(name)?);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::is_rollback;

    #[test]
    fn a_rollback_is_known_however_it_is_written() {
        for sql in ["ROLLBACK", " rollback work;", "/* undo */ Rollback Transaction -- all"] {
            assert!(is_rollback(sql), "{sql}");
        }
        for sql in ["", "COMMIT", "ROLLBACK TO SAVEPOINT a", "ROLLBACK; SELECT 1", "SELECT 'rollback'"] {
            assert!(!is_rollback(sql), "{sql}");
        }
    }
}
