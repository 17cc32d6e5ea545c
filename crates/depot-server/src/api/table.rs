//! Every operation, with its route and its fields. Routing, checking, OpenAPI and the client all read this.

use axum::http::Method;

use super::{
    Field, Gives, Kind, Operation, Takes, blueprints, changes, datasets, discover, files, graph, owners, policy, show,
    sql, streams,
};

/// Unless it says otherwise, an operation takes only its fields, and gives rows or an outcome.
macro_rules! operations {
    ($($id:literal: $method:ident $path:literal $(takes $takes:ident)? $(gives $gives:ident)? => $run:path,
        $about:literal { $($name:literal $kind:ident $doc:expr;)* })*) => {
        pub static OPERATIONS: &[Operation] = &[$(Operation {
            id: $id,
            method: Method::$method,
            path: $path,
            takes: [$(Takes::$takes,)? Takes::Fields][0],
            gives: [$(Gives::$gives,)? Gives::Result][0],
            about: $about,
            fields: &[$(Field { name: $name, kind: Kind::$kind, about: $doc }),*],
            run: |call| Box::pin($run(call)),
        }),*];
    };
}

const NAME: &str = "A dataset: `name` or `namespace.name`";
const VERSION: &str = "A version: `name` for the newest, `name@3` or `name@label`";
const MESSAGE: &str = "A note to record on the new versions";
const KEY: &str = "Do nothing if you have made a commit with this key";

const ARGUMENTS: &str = "Values for its parameters";
const STREAM: &str = "Any of message_format (json, csv or raw), window_messages, window_size, window_time, expire_after \
    (a duration, or none), dead_letters, unknown_keys (reject or ignore) and paused";
const READ: &str = "How to read them, in place of a guess. Any of input_format, encoding, separator, quote, skip, \
    header_rows, skip_footer, date_format, decimal, nulls, sheet, records, types, renames and max_expansion";

operations! {
    "sql": POST "/sql" takes Rows => sql::run, "Run SQL. A query gives rows, and any other statement an outcome" {
        "sql" Needed "Statements. Only the last one's result is given";
        "transaction" Text "The header Depot-Transaction of the answer before, to go on with a BEGIN";
        "limit" Count "Stop after this many rows";
        "message" Text MESSAGE;
        "idempotency_key" Text KEY;
        "step" Count "How many commits earlier requests have made under that key";
    }
    "failure": GET "/failures/{request}" => sql::late_failure, "Get, as an error, why a result was cut short" {
        "request" Needed "The header Depot-Request of that result";
    }
    "datasets": GET "/datasets" => datasets::list, "List the datasets" {
        "search" Text "Words that must each be in the name, the description, the licence or a column";
    }
    "show": GET "/datasets/{name}" => show::run, "Describe a dataset: its columns, policy, licence and transformation" {
        "name" Needed VERSION;
    }
    "derive": PUT "/datasets/{name}" => changes::derive, "Define a derived dataset. Nothing is computed" {
        "name" Needed NAME;
        "sql" Text "Its query";
        "python" Text "In place of a query, a script with `def transform(...)`";
        "inputs" List "The datasets that the script is given, each as NAME or PARAMETER=NAME";
        "volatile" Flag "The script may give other rows each time";
        "virtual" Flag "Never store it. If this is left out, a dataset that is redefined stays as it is";
        "refs" Text "`weak` or `strong`";
        "max_staleness" Text "A duration, which gives it a schedule";
        "replace" Flag "Redefine it if it exists";
        "cascade" Flag "Freeze the datasets that use a column which the new definition lacks";
        "message" Text MESSAGE;
        "idempotency_key" Text KEY;
        "transaction" Text "An open transaction to define it in";
    }
    "versions": GET "/datasets/{name}/versions" => datasets::versions, "List the versions that have not been collected" {
        "name" Needed NAME;
    }
    "lineage": GET "/datasets/{name}/lineage" => datasets::lineage, "List what a version is made from" {
        "name" Needed VERSION;
        "downstream" Flag "List what is made from it instead";
        "columns" Flag "Column by column";
        "sources" Flag "List the delivered files that it goes back to";
    }
    "graph": GET "/datasets/{name}/graph" => graph::run, "Get the versions up and down from one, with their states and references" {
        "name" Needed VERSION;
    }
    "sources": GET "/datasets/{name}/sources" => datasets::sources, "List the files that a version was made from" {
        "name" Needed VERSION;
    }
    "upload": POST "/datasets/{name}/files" takes Bytes => files::upload, "Load the body into a table, or keep it byte for byte" {
        "name" Needed NAME;
        "file" List "The name of the file, whose extension tells its format. Several files follow each other in the body";
        "size" List "With several files, the bytes of each";
        "mode" Text "`create`, `append` or `replace`";
        "key" List "Update the rows that have the same values in these columns";
        "delete_missing" Flag "Also delete the rows whose key is not in the files";
        "evolve" Flag "Add the columns that the table lacks";
        "raw" Flag "Keep the files byte for byte";
        "raw_format" Text "The name of a raw dataset's format";
        "dry_run" Flag "Check the files and give their columns, and store nothing";
        "read" Object READ;
        "message" Text MESSAGE;
        "idempotency_key" Text KEY;
    }
    "download": GET "/datasets/{name}/files" gives File => files::download, "Get a version as a file, computing it if need be" {
        "name" Needed VERSION;
        "as" Text "An extension such as `csv`, `parquet`, `xlsx` or `jsonl.gz`. Without one, a raw file comes as it is";
        "file" Text "Which of a raw dataset's files";
    }
    "materialize": POST "/datasets/{name}/materialize" => changes::materialize, "Compute a version, with those that it needs" {
        "name" Needed VERSION;
        "pin" Text "Also pin it: `weak` or `strong`";
        "label" Text "The pin's label, in place of v3 for version 3";
        "explain" Flag "Say in the message what each version was computed from";
        "full" Flag "Start from no earlier version";
        "queue" Flag "Leave it to the workers, and do not wait";
    }
    "evict": POST "/datasets/{name}/evict" => changes::evict, "Return a stored derived version to announced" {
        "name" Needed VERSION;
    }
    "storage": PUT "/datasets/{name}/storage" => policy::run, "Set how a dataset is stored and maintained, and get that policy" {
        "name" Needed NAME;
        "virtual" Flag "Whether it is computed for each reader";
        "store_after_reads" Count "While it is virtual, store what is read once it has this many reads in an hour. 0 is never";
        "compaction" Text "For a table, `auto` or `manual`";
        "evict_after" Text "How long a result stays stored after a newer one is, or `default`";
        "max_staleness" Text "A duration, which gives it a schedule, or `none`";
    }
    "follow": GET "/datasets/{name}/changes" gives Feed => datasets::follow, "Get a dataset's rows and then each commit's changes, as server-sent events" {
        "name" Needed NAME;
        "after" Text "A cursor or a version, to go on from. The header Last-Event-ID takes its place";
        "changes_only" Flag "Leave out the rows that it has now";
        "once" Flag "End at the newest version";
        "restate" Flag "Give all rows again after any redefinition";
        "arrow" Flag "Send rows as Arrow IPC in base64, and not as JSON";
    }
    "streams": GET "/streams" => streams::list, "List the streams" {}
    "stream_status": GET "/streams/{name}" => streams::status, "Say how far a stream is behind in each partition" {
        "name" Needed NAME;
    }
    "create_stream": POST "/streams/{name}" => streams::create, "Make a stream, of a new table or of one that exists" {
        "name" Needed NAME;
        "columns" Text "For a new table, its columns as in CREATE TABLE";
        "settings" Object STREAM;
    }
    "alter_stream": PUT "/streams/{name}" => streams::alter, "Change the settings of a stream, or pause it" {
        "name" Needed NAME;
        "settings" Object STREAM;
    }
    "unbind_stream": DELETE "/streams/{name}" => streams::unbind, "Make a stream a plain table" {
        "name" Needed NAME;
    }
    "push": POST "/streams/{name}/messages" takes Bytes => streams::push, "Push the body's messages. The answer waits for their commit" {
        "name" Needed NAME;
        "flush" Flag "Close the window now";
        "lines" Flag "Each line is a message, whatever it holds";
        "idempotency_key" Text KEY;
    }
    "blueprints": GET "/blueprints" => blueprints::list, "List the products that are defined by blueprints" {}
    "run_blueprint": POST "/blueprints" => blueprints::run, "Get the rows of a blueprint, and define nothing" {
        "name" Text "The product whose blueprint it is";
        "text" Text "In place of that, a blueprint's TOML";
        "set" Object ARGUMENTS;
    }
    "blueprint": GET "/blueprints/{name}" => blueprints::show, "Get a blueprint's TOML, arguments and origin" {
        "name" Needed VERSION;
    }
    "add_blueprint": POST "/blueprints/{name}" => blueprints::add, "Define a product by a blueprint, or by a fork of one" {
        "name" Needed NAME;
        "text" Text "Its TOML";
        "fork" Text "The product, or the version of one, whose blueprint it starts from";
        "set" Object ARGUMENTS;
        "store_steps" Flag "Make each step a stored dataset";
        "message" Text MESSAGE;
        "idempotency_key" Text KEY;
    }
    "edit_blueprint": PUT "/blueprints/{name}" => blueprints::edit, "Change a product's blueprint. Its followers go on" {
        "name" Needed NAME;
        "text" Text "New TOML";
        "set" Object ARGUMENTS;
        "store_steps" Flag "Whether each step is a stored dataset";
        "cascade" Flag "Freeze the datasets that use a column which the product loses";
        "message" Text MESSAGE;
        "idempotency_key" Text KEY;
    }
    "discover": POST "/discover/{primitive}" gives Previews => discover::run, "Profile, search or relate datasets. Each preview is sent as it comes" {
        "primitive" Needed "`profile`, `summary`, `search`, `related`, `related_graph`, `suggest`, `outliers`, `kmeans` or `pipeline`";
        "arguments" Object "Its arguments, such as dataset, with any of tolerance, within and strategy";
    }

    "pins": GET "/pins" => datasets::pins, "List your pins, and those on the datasets that you may read" {}
    "pin": POST "/datasets/{name}/pins" => changes::pin, "Give a version a label that keeps it" {
        "name" Needed VERSION;
        "label" Needed "Any text but a number";
        "weak" Flag "Keep it only while others hold its sources";
    }
    "unpin": DELETE "/datasets/{name}/pins" => changes::unpin, "Remove one of your pins" {
        "name" Needed NAME;
        "label" Needed "Its label";
    }
    "retain": PUT "/datasets/{name}/retention" => changes::retain, "Set which versions a dataset retains" {
        "name" Needed NAME;
        "last" Count "The newest N versions";
        "for" Text "Every version that was the newest within this long";
        "all" Flag "All versions";
        "refs" Text "For a derived dataset, `weak` or `strong`";
    }
    "erase": POST "/datasets/{name}/erase" => changes::erase, "Remove rows from all history, for good" {
        "name" Needed NAME;
        "where" Needed "A SQL condition";
        "dry_run" Flag "Count the rows, and change nothing";
        "message" Text "A note for the audit";
        "grace" Text "For the operator: how long to leave the old files for outside engines";
    }
    "shares": GET "/datasets/{name}/shares" => owners::shares, "List who has one of your datasets" {
        "name" Needed NAME;
    }
    "share": POST "/datasets/{name}/shares" => owners::share, "Share a dataset, or state its licence" {
        "name" Needed NAME;
        "with" List "Users and organizations";
        "write" Flag "Let them write too";
        "public" Flag "Let every user read it. This cannot be taken back";
        "licence" Text "Its terms, such as CC-BY-4.0. Empty text removes them";
    }
    "unshare": DELETE "/datasets/{name}/shares" => owners::unshare, "Stop sharing a dataset" {
        "name" Needed NAME;
        "with" Needed "A user or an organization";
    }
    "transfer": PUT "/datasets/{name}/owner" => owners::transfer, "Offer a dataset to another owner, or accept one" {
        "name" Needed NAME;
        "to" Needed "The new owner";
    }
    "me": GET "/me" => owners::me, "Say who you are" {}
    "users": GET "/users" => owners::users, "List the users" {}
    "add_user": POST "/users" => owners::add_user, "Add a user, with a namespace. For the operator" {
        "user" Needed "The name";
    }
    "organizations": GET "/organizations" => owners::organizations, "List the organizations, and the members of yours" {}
    "add_organization": POST "/organizations" => owners::add_organization, "Add an organization, with a namespace. For the operator" {
        "organization" Needed "The name";
    }
    "set_member": PUT "/organizations/{organization}/members/{user}" => owners::set_member, "Put a user in an organization" {
        "organization" Needed "The organization";
        "user" Needed "The user";
        "admin" Flag "Let them choose members, and give datasets away";
    }
    "remove_member": DELETE "/organizations/{organization}/members/{user}" => owners::remove_member, "Take a user out of an organization" {
        "organization" Needed "The organization";
        "user" Needed "The user";
    }
    "tokens": GET "/tokens" => owners::tokens, "List your tokens" {}
    "create_token": POST "/tokens" => owners::create_token, "Make a token. Its secret is shown this once" {
        "user" Text "For the operator: whose it is";
        "label" Text "What it is for";
        "expires" Text "How long it lasts, in place of 90d";
    }
    "revoke_token": DELETE "/tokens/{id}" => owners::revoke_token, "End a token at once" {
        "id" Needed "Its id";
    }
    "quota": PUT "/quotas/{owner}" => owners::quota, "Set an owner's limits. For the operator" {
        "owner" Needed "A user or an organization";
        "storage" Text "A size, or `none`";
        "compute" Text "A duration in any 30 days, or `none`";
    }
    "usage": GET "/usage" => owners::usage, "List what you and your organizations are charged" {
        "explain" Flag "List each charge and its reason";
    }
    "audit": GET "/audit" => owners::audit, "List what you have done, and what was done to your datasets" {
        "dataset" Text NAME;
        "actor" Text "Only what this user did";
        "since" Text "A date, a time in RFC 3339, or a duration before now";
        "before" Text "The same";
        "limit" Count "How many of the latest to give, in place of 1000. At most 100000";
    }
}
