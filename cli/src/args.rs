//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  rlimit suggest access.log --where path=/login
  rlimit replay access.log --limit 100/minute --compare --html report.html
  rlimit wait news-crawl 2/s && curl https://example.com/
  rlimit run talks-encode '3 concurrent' -- ffmpeg -i talk.mov talk.mp4
  rlimit top shop-api
  rlimit reset shop-login alice

Exit status: 0 admitted or done, 1 refused, 2 error. `run` exits as its command does.";

const LIMIT_EXAMPLES: &str = "\
Limits:
  100/minute                      10 per second; 1,000 per hour
  5/15min fixed_window            100/s token_bucket burst=500
  100/minute sliding_counter      2/s leaky_bucket capacity=50
  10000/month anchor=2026-01-31   1000/day tz=Europe/Berlin";

/// See what a rate limit would do to your traffic, and use named limiters from the shell.
#[derive(Parser)]
#[command(name = "rlimit", bin_name = "rlimit", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a log through limits, and report what they would have admitted
    #[command(after_help = LIMIT_EXAMPLES)]
    Replay(Replay),
    /// Find the tightest round limits that would have refused few of a log's clients
    Suggest(Suggest),
    /// Charge a key if it fits now
    Hit(Verb),
    /// Wait until a key fits, then charge it
    Wait {
        #[command(flatten)]
        verb: Verb,
        #[command(flatten)]
        timeout: Timeout,
    },
    /// Wait until a key fits, then run a command and hold the permit until it ends
    Run {
        #[command(flatten)]
        call: Call,
        #[command(flatten)]
        timeout: Timeout,
        /// The program and its arguments
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Tell whether a key would fit now, and charge nothing
    Peek(Verb),
    /// Show the named limiters in a store, with their limits and counters
    List {
        #[command(flatten)]
        store: Store,
        /// Print JSON in place of the table
        #[arg(long)]
        json: bool,
    },
    /// Watch a limiter's rates and its most refused keys
    Top {
        #[command(flatten)]
        place: Place,
        /// Measure for a second, print and exit, as happens when the output is not a terminal
        #[arg(long)]
        once: bool,
        /// Print once, as JSON
        #[arg(long)]
        json: bool,
    },
    /// Show what a key has used of each limit
    Usage {
        #[command(flatten)]
        target: Target,
        /// Print JSON in place of the table
        #[arg(long)]
        json: bool,
    },
    /// Refuse a key for a while
    Pause {
        #[command(flatten)]
        target: Target,
        /// How long (15min, 2h)
        duration: String,
    },
    /// Forget what a key has used, and lift its pause
    Reset(Target),
    /// Delete all of a named limiter's state
    Remove(Place),
}

#[derive(Args)]
pub struct Replay {
    /// A limit to try; repeat it to try several side by side
    #[arg(long = "limit", short, value_name = "TEXT", required = true)]
    pub limits: Vec<String>,
    /// Try the first limit's rate under all five algorithms
    #[arg(long)]
    pub compare: bool,
    #[command(flatten)]
    pub logs: Logs,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Suggest {
    /// The greatest share of clients that a limit may refuse
    #[arg(long, value_name = "SHARE", default_value = "1%")]
    pub refuse: String,
    #[command(flatten)]
    pub logs: Logs,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Logs {
    /// Logs of servers or load balancers, JSON, CSV or TSV, plain or gzip; - or none for standard input
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The field that tells clients apart, or several: client,path [default: the client in a known format]
    #[arg(long, value_name = "FIELD")]
    pub key: Vec<String>,
    /// Let all traffic share one key
    #[arg(long, conflicts_with = "key")]
    pub no_key: bool,
    /// Take only the requests that match: path=/login, 'path=/api/*', 'method=PUT|POST', 'status!=429'
    #[arg(long = "where", value_name = "FIELD=PATTERN")]
    pub conditions: Vec<String>,
    /// Your proxies' addresses or networks; the client is the last forwarded address that is not one
    #[arg(long, value_name = "NETWORK,...", value_delimiter = ',', conflicts_with = "no_key")]
    pub trusted_proxies: Vec<String>,
    /// The lines' layout, as nginx's log_format text: '$remote_addr [$time_local] "$request"'
    #[arg(long, value_name = "TEXT")]
    pub log_format: Option<String>,
    /// The field with the time [default: one with a usual name, such as time or timestamp]
    #[arg(long, value_name = "FIELD")]
    pub time: Option<String>,
    /// How times are written, where that is not plain: s, ms, us, ns, spreadsheet, or '%d/%m/%Y %H:%M:%S'
    #[arg(long, value_name = "FORMAT")]
    pub time_format: Option<String>,
    /// The field with each request's cost, for every limit or for one label [default: a cost of 1]
    #[arg(long = "cost", value_name = "[LABEL=]FIELD")]
    pub costs: Vec<String>,
}

#[derive(Args)]
pub struct Output {
    /// Print JSON in place of the table
    #[arg(long)]
    pub json: bool,
    /// Also write a self-contained page with charts
    #[arg(long, value_name = "OUT")]
    pub html: Option<PathBuf>,
    /// Also write the charts as one picture
    #[arg(long, value_name = "OUT")]
    pub svg: Option<PathBuf>,
}

#[derive(Args)]
pub struct Store {
    /// Where the state lives: shared:/some/dir or redis://host [default: this machine's shared memory]
    #[arg(long = "store", value_name = "STORE", env = "RLIMIT_STORE", hide_env_values = true)]
    pub text: Option<String>,
}

#[derive(Args)]
pub struct Place {
    /// The limiter's name; every process that gives it shares the limit
    pub name: String,
    #[command(flatten)]
    pub store: Store,
}

/// One key of a limiter that exists.
#[derive(Args)]
pub struct Target {
    #[command(flatten)]
    pub place: Place,
    /// The client, host or whatever else is limited
    pub key: OsString,
    /// The key's own limits, if it has a plan of its own [default: those that the store remembers]
    #[arg(long, value_name = "TEXT")]
    pub limits: Option<String>,
}

#[derive(Args)]
pub struct Timeout {
    /// Give up, with status 1, rather than wait longer than this (30s, 500ms)
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<String>,
}

#[derive(Args)]
#[command(after_help = LIMIT_EXAMPLES)]
pub struct NamedLimiter {
    #[command(flatten)]
    pub place: Place,
    /// Its limits, as its other users give them
    pub limits: String,
}

#[derive(Args)]
pub struct Call {
    #[command(flatten)]
    pub limiter: NamedLimiter,
    /// The client, host or whatever else is limited [default: the empty key]
    pub key: Option<OsString>,
    /// The cost, for every limit or for one label [default: 1]
    #[arg(long = "cost", value_name = "[LABEL=]N", allow_negative_numbers = true)]
    pub costs: Vec<String>,
}

#[derive(Args)]
pub struct Verb {
    #[command(flatten)]
    pub call: Call,
    /// Print the decision as JSON
    #[arg(long)]
    pub json: bool,
}
