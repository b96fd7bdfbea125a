//! The command line of `ryarn run`.

use clap::{Args, value_parser};
use ryarn_proto::{Resources, parse_size};

use crate::{Error, Key};

const MAX_COPIES: i64 = 1_000_000;
const LONGEST_NAME: usize = 200;

/// What to run, and how.
#[derive(Debug, Args)]
pub struct Options {
    /// How many copies to run; each sees $RYARN_RANK and $RYARN_SIZE
    #[arg(short = 'n', long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=MAX_COPIES))]
    pub(super) copies: u32,
    /// Start all copies together, and restart them together; each also sees $RANK, $WORLD_SIZE,
    /// $LOCAL_RANK, $MASTER_ADDR and $MASTER_PORT
    #[arg(long)]
    pub(super) gang: bool,
    /// Resident memory for each copy
    #[arg(long, value_name = "SIZE", default_value = "1g", value_parser = parse_mib)]
    memory: u64,
    /// Cores for each copy, such as 0.5
    #[arg(long, value_name = "N", default_value = "1", value_parser = parse_millis)]
    vcores: u64,
    /// GPUs for each copy, which it finds in $CUDA_VISIBLE_DEVICES
    #[arg(long, value_name = "N")]
    gpus: Option<u64>,
    /// An amount of a named resource for each copy
    #[arg(long = "resource", value_name = "NAME=N", value_parser = parse_resource)]
    resources: Vec<(String, u64)>,
    /// Use only nodes that have this label
    #[arg(long = "label", value_name = "LABEL")]
    pub(super) labels: Vec<String>,
    /// Run at most this many copies at once on one node
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub(super) per_node: Option<u32>,
    /// Set a variable; NAME alone passes yours on
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = parse_variable)]
    pub(super) env: Vec<(String, String)>,
    /// Put a file, or what a storage URL names, in each copy's working folder
    #[arg(long = "file", value_name = "PATH[#NAME]")]
    pub(super) files: Vec<String>,
    /// Like --file, for a zip, jar, tar or tar.gz file that copies see unpacked, as a folder
    #[arg(long = "archive", value_name = "PATH[#NAME]")]
    pub(super) archives: Vec<String>,
    /// Try a failed copy, or gang, this many more times
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(super) retries: u32,
    /// Keep a service running: start a copy again whenever it ends
    #[arg(long, conflicts_with = "retries")]
    pub(super) restart: bool,
    /// Print the application's id and return, leaving it to run
    #[arg(long)]
    pub(super) detach: bool,
    /// If your application with this key runs or has succeeded, print its id and submit nothing
    #[arg(long, requires = "detach")]
    pub(super) key: Option<Key>,
    /// The queue to run in
    #[arg(long)]
    pub(super) queue: Option<String>,
    /// Within the queue, a higher priority is served first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    pub(super) priority: i32,
    /// What to call the application [default: the program]
    #[arg(long)]
    name: Option<String>,
    /// The program and its arguments; no shell sees them. A local script or program is sent along
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub(super) command: Vec<String>,
}

impl Options {
    pub(super) fn size(&self) -> Result<Resources, Error> {
        let mut size = Resources::new(self.memory, self.vcores);
        let gpus = self.gpus.map(|count| ("gpu".to_owned(), count));
        for (name, amount) in self.resources.iter().chain(&gpus) {
            if size.named.insert(name.clone(), *amount).is_some() {
                return Err(Error::Refused(format!("the resource {name:?} is given twice; keep one amount")));
            }
        }
        size.named.retain(|_, amount| *amount > 0);
        Ok(size)
    }

    /// Everybody sees names in listings, so arguments, which may be private, are left out.
    pub(super) fn application_name(&self) -> String {
        let program = self.command.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        self.name.clone().unwrap_or_else(|| program[..program.floor_char_boundary(LONGEST_NAME)].into())
    }
}

fn parse_mib(text: &str) -> Result<u64, String> {
    match parse_size(text)? {
        bytes if bytes < 1 << 20 => Err("that is under 1 MiB; give a unit, as in 512m or 4g".into()),
        bytes => Ok(bytes.div_ceil(1 << 20)),
    }
}

fn parse_millis(text: &str) -> Result<u64, &'static str> {
    let cores = text.parse::<f64>().ok().filter(|cores| *cores == 0.0 || (0.001..=1e6).contains(cores));
    cores.map(|cores| (cores * 1000.0).round() as u64).ok_or("give 0, or a number from 0.001 to 1000000")
}

fn parse_resource(text: &str) -> Result<(String, u64), &'static str> {
    match text.split_once('=').map(|(name, amount)| (name, amount.parse())) {
        Some(("memory" | "vcores", _)) => Err("use --memory or --vcores"),
        Some((name, Ok(amount))) if !name.is_empty() => Ok((name.into(), amount)),
        _ => Err("give a name and a whole number, as in fpga=2"),
    }
}

fn parse_variable(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some(("", _)) => Err("the variable has no name".into()),
        Some((name, value)) => Ok((name.into(), value.into())),
        None => match std::env::var(text) {
            Ok(value) => Ok((text.into(), value)),
            Err(_) => Err(format!("${text} is not set here, or is not UTF-8; write {text}=VALUE")),
        },
    }
}
