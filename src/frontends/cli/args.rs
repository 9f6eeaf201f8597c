//! The commands and their options.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{FalseyValueParser, NonEmptyStringValueParser};
use clap::{Args, Parser, Subcommand, value_parser};
use serde::Serialize;

use super::output::Format;
use crate::documents::request::{Defaults, Request};
use crate::model::{Error, Result};
use crate::settings::{self, Limits, Settings};

/// Manages volumes and stateful nodes on Kubernetes, Ceph, Nomad and Spot, for Puppet, Bolt and the shell.
#[derive(Debug, Parser)]
#[command(name = "tautline", version, max_term_width = 100)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,

    /// Format of the results [default: table on a terminal, json otherwise]
    #[arg(short, long, global = true, value_name = "FORMAT", help_heading = GLOBAL)]
    pub output: Option<Format>,

    /// File of named targets [default: tautline.yaml in the confdir]
    #[arg(long, global = true, env = "TAUTLINE_CONFIG", value_name = "FILE", help_heading = GLOBAL)]
    config: Option<OsString>,

    /// Puppet's confdir [default: the one that Puppet uses for this user]
    #[arg(long, global = true, env = "TAUTLINE_CONFDIR", value_name = "DIR", help_heading = GLOBAL)]
    confdir: Option<OsString>,

    /// The name of this catalog, for resources that give none [default: owner in tautline.yaml]
    #[arg(long, global = true, env = "TAUTLINE_OWNER", value_name = "NAME", help_heading = GLOBAL)]
    owner: Option<String>,

    /// Deadline of each request
    #[arg(long, global = true, env = "TAUTLINE_REQUEST_TIMEOUT", value_name = "SECONDS", help_heading = GLOBAL)]
    #[arg(default_value_t = 30, value_parser = value_parser!(u64).range(1..=3600))]
    request_timeout: u64,

    /// Most resources and requests in flight at once
    #[arg(long, global = true, env = "TAUTLINE_CONCURRENCY", value_name = "N", help_heading = GLOBAL)]
    #[arg(default_value_t = 16, value_parser = value_parser!(u8).range(1..=64))]
    concurrency: u8,

    /// Log each request or program call, and its status, to stderr
    #[arg(long, global = true, env = "TAUTLINE_DEBUG", value_parser = FalseyValueParser::new(), help_heading = GLOBAL)]
    pub debug: bool,
}

const GLOBAL: &str = "Global options";

impl Arguments {
    pub fn settings(&self) -> Result<Settings> {
        let owner = self.owner.clone().map(OsString::from);
        for (option, value) in
            [("config", &self.config), ("confdir", &self.confdir), ("owner", &owner)]
        {
            // An empty variable counts as unset, as is the custom. An empty option is a script's slip.
            let variable = std::env::var_os(format!("TAUTLINE_{}", option.to_uppercase()));
            if value.as_ref().is_some_and(|it| it.is_empty()) && *value != variable {
                return Err(Error::at(&format!("--{option}"), "must not be empty"));
            }
        }
        let path =
            |given: &Option<OsString>| given.clone().filter(|it| !it.is_empty()).map(PathBuf::from);
        let request_timeout = Duration::from_secs(self.request_timeout);
        let limits = Limits { request_timeout, concurrency: self.concurrency.into() };
        Ok(Settings {
            config: path(&self.config),
            owner: self.owner.clone().filter(|name| !name.is_empty()),
            is_unattended: matches!(self.command, Command::Serve),
            ..Settings::new(path(&self.confdir).unwrap_or_else(settings::default_confdir), limits)
        })
    }
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// List the resource types
    Types,
    /// Show a type's attributes
    Describe {
        #[arg(value_name = "TYPE")]
        type_name: String,
        /// Print its JSON Schema instead
        #[arg(long)]
        schema: bool,
    },
    /// Read resources: the named ones, or all
    Get(Query),
    /// Converge the resources on stdin, shaped {"TITLE": {"should": {attributes}}}
    Set {
        #[arg(value_name = "TYPE")]
        type_name: String,
        #[command(flatten)]
        options: ChangeOptions,
    },
    /// Converge the resources in YAML or JSON files: TYPE: {TITLE: {attributes}}, or Kubernetes objects
    Apply {
        /// Files, folders, or - for stdin
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
        /// Remove the bundle's Kubernetes members that the files no longer have
        #[arg(long, requires = "bundle")]
        prune: bool,
        #[command(flatten)]
        shared: SharedOptions,
        #[command(flatten)]
        options: ChangeOptions,
    },
    /// Remove what such files declare, or a bundle's members
    Delete {
        /// Files, folders, or - for stdin
        #[arg(value_name = "FILE", required_unless_present = "bundle")]
        files: Vec<PathBuf>,
        /// Has no effect: all of a bundle's members are removed
        #[arg(long, requires = "bundle", hide = true)]
        prune: bool,
        #[command(flatten)]
        shared: SharedOptions,
        #[command(flatten)]
        options: ChangeOptions,
    },
    /// Check the files that apply takes, Hiera data and compiled catalogs, without a server
    Validate {
        /// Files, folders, or - for stdin
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
    /// Print a Puppet manifest for the files that apply takes, Terraform's state or Pulumi's export
    Convert {
        /// Files, folders, or - for stdin
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
    /// Print the Kubernetes objects that such files declare, as YAML for kubectl
    Compile {
        /// Files, folders, or - for stdin
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
        /// Print the values of Secrets and Sensitive values, which are otherwise redacted
        #[arg(long)]
        show_secrets: bool,
    },
    /// Find what keeps RBD volumes from mounting. Exits 0, 1 for a warning, 2 if critical, 3 if it can't see all
    Check(Check),
    /// List RBD images and who uses them; with --output puppet or yaml, the declarations that adopt them
    Volumes(Volumes),
    /// Roll an RBD image back to a snapshot, after taking one of what it holds now
    Rollback(Rollback),
    /// For each target: where its settings came from, whether it answers, which rights are missing
    Doctor {
        /// Check what the resources in these files need
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Only this target; with files, the target of the resources that name none
        #[arg(long)]
        target: Option<String>,
        /// The namespace of the resources that name none
        #[arg(short, long, requires = "files")]
        namespace: Option<String>,
    },
    /// Speak the JSON-lines protocol on stdin and stdout, as Puppet does
    Serve,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Run a Bolt task on the parameters on stdin
    #[command(hide = true)]
    Task {
        name: String,
        #[arg(long)]
        module_version: Option<String>,
    },
    /// Write the manual pages
    #[command(hide = true)]
    Manual { folder: PathBuf },
    /// Write the module's generated files
    #[command(hide = true)]
    Generate { module: PathBuf },
}

#[derive(Clone, Copy, Debug, Args)]
pub struct ChangeOptions {
    /// Show what would change, and change nothing
    #[arg(long)]
    pub noop: bool,
    /// Exit as Puppet does: 2 after changes, 4 after failures, 6 after both
    #[arg(long)]
    pub detailed_exitcodes: bool,
}

/// What `apply` and `delete` make of their files.
#[derive(Debug, Args)]
pub struct SharedOptions {
    /// Treat the files as the tautline_bundle of this name
    #[arg(long, value_name = "NAME")]
    bundle: Option<String>,
    /// The type of the resources in a list that `get` printed as JSON
    #[arg(long = "type", value_name = "TYPE", conflicts_with = "bundle")]
    listed_type: Option<String>,
    /// A target from tautline.yaml
    #[arg(long, help_heading = DEFAULTS)]
    target: Option<String>,
    /// The namespace
    #[arg(short, long, help_heading = DEFAULTS)]
    namespace: Option<String>,
    /// Wait until Kubernetes objects are ready
    #[arg(long, help_heading = DEFAULTS)]
    wait: bool,
    /// Replace what can't change in place
    #[arg(long, help_heading = DEFAULTS)]
    replace: bool,
    /// Remove or replace what is bound or in use
    #[arg(long, help_heading = DEFAULTS)]
    force: bool,
    /// How long to wait for the server to finish a change
    #[arg(long, value_name = "SECONDS", help_heading = DEFAULTS)]
    timeout: Option<u64>,
}

const DEFAULTS: &str = "Defaults for each resource that has such an attribute";

impl SharedOptions {
    pub fn request(self, files: Vec<PathBuf>) -> Request {
        let Self { bundle, listed_type, target, namespace, wait, replace, force, timeout } = self;
        let defaults = Defaults { target, namespace, owner: None, wait, replace, force, timeout };
        Request { files, bundle, listed_type, defaults, ..Request::default() }
    }
}

/// What `check` looks at.
#[derive(Debug, Args)]
pub struct Check {
    /// Also report where the servers differ from these files
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Only this target; with files, also the target of the resources that name none
    #[arg(long)]
    pub target: Option<String>,
    /// The namespace of the resources that name none
    #[arg(short, long, requires = "files")]
    pub namespace: Option<String>,
    /// Also replace this file with Prometheus metrics, atomically. Exits 4 if it can't
    #[arg(long, value_name = "FILE")]
    pub textfile: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct Volumes {
    /// Only the images of this Ceph pool
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub pool: Option<String>,
    /// Only those with a volume in this namespace of Kubernetes or Nomad
    #[arg(short, long, value_parser = NonEmptyStringValueParser::new())]
    pub namespace: Option<String>,
    /// Only the images and volumes of this target
    #[arg(long)]
    pub target: Option<String>,
}

#[derive(Debug, Args)]
pub struct Rollback {
    /// pool/image@snapshot, or pool/namespace/image@snapshot
    #[arg(value_name = "IMAGE@SNAPSHOT")]
    pub snapshot: String,
    /// Show what would be done, and change nothing
    #[arg(long)]
    pub noop: bool,
    /// Go on although another owner holds the image, a pod has its volume or a cluster can't be asked. Never if it is open
    #[arg(long)]
    pub force: bool,
    /// A target from tautline.yaml
    #[arg(long)]
    pub target: Option<String>,
    /// How long to wait for another run [default: 60, or for as long as an earlier rollback is writing]
    #[arg(long, value_name = "SECONDS")]
    pub timeout: Option<u32>,
}

/// What `get` reads. Each option sets the attribute of the same name.
#[derive(Debug, Args, Serialize)]
pub struct Query {
    #[arg(value_name = "TYPE")]
    #[serde(skip)]
    pub type_name: String,
    #[arg(value_name = "NAME")]
    #[serde(skip)]
    pub names: Vec<String>,
    /// A target from tautline.yaml
    #[arg(long)]
    target: Option<String>,
    /// Only this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// For kubernetes_object: the kind to list, such as Deployment or Widget.example.com
    #[arg(long)]
    kind: Option<String>,
    /// For nomad_node: one of Nomad's filter expressions
    #[arg(long, value_name = "EXPRESSION")]
    filter: Option<String>,
    /// For nomad_node: the start of the node's ID
    #[arg(long)]
    prefix: Option<String>,
    /// For nomad_node: include the operating system's attributes
    #[arg(long)]
    os: bool,
    /// For nomad_node: include CPU, memory, disk and network resources
    #[arg(long)]
    resources: bool,
}
