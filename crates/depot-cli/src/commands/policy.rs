//! `depot policy`.

use serde_json::json;

use crate::app::App;
use crate::report::Result;

/// Show or set how a dataset is stored and maintained; see also `depot retain`
#[derive(Debug, clap::Args)]
pub struct Args {
    name: String,
    /// For a table, whether maintenance compacts it, or only `depot compact` does
    #[arg(long, value_name = "MODE", value_parser = ["auto", "manual"])]
    compaction: Option<String>,
    /// For a derived dataset, how long a result stays stored after a newer one is, or `default`
    #[arg(long, value_name = "DURATION")]
    evict_after: Option<String>,
    /// For a derived dataset, how far its newest stored version may fall behind, or `none`
    #[arg(long, value_name = "DURATION")]
    max_staleness: Option<String>,
    /// Make a derived dataset virtual; `depot gc` evicts what it has stored
    #[arg(long = "virtual", conflicts_with = "stored")]
    is_virtual: bool,
    /// Make a virtual dataset one that is stored when it is read
    #[arg(long)]
    stored: bool,
    /// For a virtual dataset, store what is read once it has this many reads in an hour; 0 is never
    #[arg(long, value_name = "N")]
    store_after_reads: Option<u64>,
}

pub async fn run(app: &App, args: Args) -> Result<()> {
    let is_virtual = (args.is_virtual || args.stored).then_some(args.is_virtual);
    let fields = json!({
        "name": args.name, "virtual": is_virtual, "store_after_reads": args.store_after_reads,
        "compaction": args.compaction, "evict_after": args.evict_after, "max_staleness": args.max_staleness,
    });
    app.call("storage", fields).await
}
