//! Implements the asynchronous methods of a trait by a type's own methods of the same names.
//!
//! `#[async_trait]` does the same, but under its lifetime bounds the compiler cannot cache its proof that DataFusion's
//! plans are `Send`. That costs some ten seconds for each method, in every build of this crate.

/// `forward!(Type: method, …)`, inside the `impl` of the trait.
macro_rules! forward {
    ($kind:ty: $($method:ident),+) => {
        $(forward!(@$method $kind);)+
    };
    (@scan $kind:ty) => {
        forward!($kind, fn scan<'b, 'c, 'd>(
            state: &'b dyn Session, projection: Option<&'c Vec<usize>>, filters: &'d [Expr], limit: Option<usize>
        ) -> Result<Arc<dyn ExecutionPlan>>);
    };
    (@insert_into $kind:ty) => {
        forward!($kind, fn insert_into<'b>(
            state: &'b dyn Session, input: Arc<dyn ExecutionPlan>, operation: InsertOp
        ) -> Result<Arc<dyn ExecutionPlan>>);
    };
    (@table $kind:ty) => {
        forward!($kind, fn table<'b>(name: &'b str) -> Result<Option<Arc<dyn TableProvider>>>);
    };
    (@write_all $kind:ty) => {
        forward!($kind, fn write_all<'b>(data: SendableRecordBatchStream, task: &'b Arc<TaskContext>) -> Result<u64>);
    };
    (@compute $kind:ty) => {
        forward!($kind, fn compute<'b>(recipe: &'b Recipe) -> Result<Computed, BoxError>);
    };
    (@compute_to_store $kind:ty) => {
        forward!($kind, fn compute_to_store<'b>(recipe: &'b Recipe) -> Result<(Computed, Option<DataWriter>), BoxError>);
    };
    (@refresh $kind:ty) => {
        forward!($kind, fn refresh<'b, 'c>(recipe: &'b Recipe, base: &'c Base) -> Result<Increment, BoxError>);
    };
    ($kind:ty, fn $method:ident<$($life:lifetime),*>($($name:ident: $argument:ty),*) -> $output:ty) => {
        fn $method<'a, $($life,)* 'future>(&'a self, $($name: $argument),*) -> futures::future::BoxFuture<'future, $output>
        where
            'a: 'future,
            $($life: 'future,)*
            Self: 'future,
        {
            // The last argument implies the bounds, and so they are not among what the proof may assume.
            fn boxed<$($life,)* 'future>(
                this: &'future $kind,
                $($name: $argument,)*
                _: std::marker::PhantomData<&'future ($(&$life (),)*)>,
            ) -> futures::future::BoxFuture<'future, $output> {
                Box::pin(<$kind>::$method(this, $($name),*))
            }
            boxed(self, $($name,)* std::marker::PhantomData)
        }
    };
}
