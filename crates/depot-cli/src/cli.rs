//! The command line's grammar, and its help.

use std::fmt::Write;

use clap::{Args, CommandFactory, FromArgMatches, Parser, ValueEnum};

use crate::commands::Command;

const GROUPS: &[(&str, &[&str])] = &[
    ("Start", &["init", "demo", "config", "completions"]),
    ("Load and query", &["ingest", "export", "sql"]),
    ("Other engines", &["duckdb-sql", "import", "publish"]),
    ("Derive", &["derive", "apply", "materialize", "reproduce", "evict", "worker"]),
    ("Streams and products", &["stream", "blueprint", "follow"]),
    ("Look", &["ls", "show", "versions", "lineage", "sources", "files", "diff"]),
    ("Discover", &["profile", "search", "related", "suggest", "outliers", "kmeans", "pipeline"]),
    ("Keep", &["branch", "pin", "unpin", "pins", "retain"]),
    ("Share", &["serve", "user", "org", "token", "share", "unshare", "transfer", "quota", "usage", "audit"]),
    ("Maintain", &["maintain", "policy", "compact", "gc", "erase", "check", "recover", "migrate"]),
];

/// A lakehouse whose derived datasets are computed when read, and reproducible while held
#[derive(Debug, Parser)]
#[command(name = "depot", version, max_term_width = 100, disable_help_subcommand = true)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The lake: a folder, a postgres:// URL, or a service at http(s)://, with a token in DEPOT_TOKEN
    #[arg(
        long,
        global = true,
        env = "DEPOT_LAKE",
        hide_env_values = true,
        default_value = "./lake",
        value_name = "LOCATION"
    )]
    pub lake: String,
    /// The user to act as, with their rights and quota [default: operator]
    #[arg(id = "as", long = "as", value_name = "USER", global = true, env = "DEPOT_USER", hide_env_values = true)]
    pub user: Option<String>,
    /// The branch to read and write [default: main]
    #[arg(long, global = true, env = "DEPOT_BRANCH", hide_env_values = true, value_name = "NAME")]
    pub branch: Option<String>,
    /// How to print results
    #[arg(long, global = true, default_value = "table")]
    pub format: Format,
    /// The memory that queries may use before they spill to disk [default: half of the machine's]
    #[arg(long, global = true, env = "DEPOT_MEMORY_LIMIT", hide_env_values = true, value_name = "SIZE", value_parser = depot_core::units::parse_size)]
    pub memory_limit: Option<u64>,
    /// Run queries, materializations and compactions on the cluster whose scheduler is at this http:// URL
    #[arg(long, global = true, env = "DEPOT_CLUSTER", hide_env_values = true, value_name = "URL")]
    pub cluster: Option<String>,
    /// The most tasks into which the cluster splits a stage of work [default: 16]
    #[arg(long, global = true, env = "DEPOT_CLUSTER_PARTITIONS", hide_env_values = true, value_name = "N", value_parser = clap::value_parser!(u16).range(2..))]
    pub cluster_partitions: Option<u16>,
    /// Write nothing; derived versions that are not stored are computed for each read
    #[arg(long, global = true)]
    pub read_only: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
    Jsonl,
}

/// Parses this process's arguments, or exits with help or a usage error.
pub fn parse() -> Cli {
    let command = Cli::command();
    let mut groups = String::new();
    for (title, names) in GROUPS {
        let _ = writeln!(groups, "{title}:");
        for found in names.iter().filter_map(|name| command.find_subcommand(name)) {
            let _ = writeln!(groups, "  {:<13}{}", found.get_name(), found.get_about().unwrap_or_default());
        }
        groups.push('\n');
    }
    let names = "NAME is `dataset` or `namespace.dataset`. `NAME@3` is a version, and `NAME@label` a pinned one.";
    let template = format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{groups}Options:\n{{options}}\n\n{names}\n");
    Cli::from_arg_matches(&command.help_template(template).get_matches()).unwrap_or_else(|error| error.exit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_in_one_group_of_the_help() {
        Cli::command().debug_assert();
        let mut grouped: Vec<&str> = GROUPS.iter().flat_map(|(_, names)| names.iter().copied()).collect();
        let mut all: Vec<String> = Cli::command().get_subcommands().map(|it| it.get_name().to_owned()).collect();
        grouped.sort();
        all.sort();
        assert_eq!(grouped, all);
    }
}
