//! The `simulate` command: cargo, on virtual GPUs.

#[cfg(target_os = "linux")]
mod termination;
mod timeline;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, bail};
use shardable_planner::{Card, MaxMemory, Place};
use shardable_simulator::{MAX_GPUS, Setup, Toolkit};

use self::timeline::Timeline;

/// The arguments of `simulate`.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The virtual GPUs, such as 4x24GiB or 24GiB,16GiB. Cards by name, such as "4xRTX A6000", also have a clock
    #[arg(long, value_name = "GPUS")]
    gpus: MaxMemory,
    /// Run the kernels, so that results are real. Every buffer then takes host memory
    #[arg(long)]
    compute: bool,
    /// Exit with 1 if two streams used a buffer in no fixed order
    #[arg(long)]
    deny_races: bool,
    /// Write what each stream did, and when, to a file that Perfetto opens. It needs cards by name
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
    /// What each GPU loses at its first allocation, after its free memory was probed
    #[arg(long, value_name = "SIZE", default_value = "0B", value_parser = shardable_planner::parse_size)]
    overhead: u64,
    /// The compute capability of all GPUs or of each, such as 90 or 80,90. By default it is the card's, or the kernels'
    #[arg(long, value_name = "CAP", value_delimiter = ',', value_parser = compute_cap)]
    compute_cap: Vec<u32>,
    /// The compute capability that kernels count as built for. By default it is the lowest card's, or 80
    #[arg(long, value_name = "CAP", value_parser = compute_cap)]
    built_for: Option<u32>,
    /// What to pass to cargo, such as `test --features cuda`
    #[arg(last = true, required = true, value_name = "CARGO_ARGS")]
    cargo: Vec<OsString>,
}

/// Runs cargo and passes on its status.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let setup = setup(&args)?;
    let timeline = args.timeline.as_deref().map(Timeline::new).transpose()?;
    #[cfg(target_os = "linux")]
    let termination = termination::Forwarder::start()?;
    if option(&args.cargo, "--target-dir").is_some() {
        bail!(
            "`--target-dir` would mix builds for virtual GPUs with real ones; set \
             CARGO_TARGET_DIR instead, and `simulate` will use a folder of its own inside it"
        );
    }

    let manifest = option(&args.cargo, "--manifest-path").map(Path::new);
    let metadata =
        crate::cargo::metadata(manifest).context("cannot find the project to simulate")?;
    let toolkit = Toolkit::install(metadata.target_directory.as_std_path())?;

    // `+nightly` is an argument of rustup's proxy, which CARGO bypasses.
    let names_toolchain = args.cargo[0].as_encoded_bytes().starts_with(b"+");
    let program = std::env::var_os("CARGO").filter(|_| !names_toolchain);
    let mut cargo = Command::new(program.unwrap_or_else(|| "cargo".into()));
    toolkit.configure_with(cargo.args(&args.cargo), &setup)?;
    if metadata
        .build_directory
        .is_some_and(|build| build != metadata.target_directory)
    {
        cargo.env("CARGO_BUILD_BUILD_DIR", toolkit.target_dir());
    }

    let races = args
        .deny_races
        .then(tempfile::NamedTempFile::new)
        .transpose();
    let races = races.context("cannot make a file for the races")?;
    if let Some(races) = &races {
        Toolkit::log_races(&mut cargo, races.path());
    }
    if let Some(timeline) = &timeline {
        Toolkit::log_timeline(&mut cargo, timeline.events());
    }

    #[cfg(target_os = "linux")]
    termination.wait_for_cargo();
    let status = cargo.status().context("cannot start cargo")?;
    if status.success() && !has_cuda_build(toolkit.target_dir(), 2) {
        eprintln!(
            "warning: nothing was built with candle's `cuda` feature, without which a model runs \
             on the CPU; add `--features cuda` after `--`"
        );
    }
    timeline.map(Timeline::finish).transpose()?;
    let races = races.map(std::fs::read_to_string).transpose()?;
    if let Some(race) = races.unwrap_or_default().lines().next() {
        eprintln!("error: there was a race, and `--deny-races` is given: {race}");
        if status.success() {
            return Ok(ExitCode::FAILURE);
        }
    }
    Ok(exit_code(status))
}

fn compute_cap(text: &str) -> Result<u32, &'static str> {
    let cap = text
        .trim()
        .parse()
        .ok()
        .filter(|cap| (10..1000).contains(cap));
    cap.ok_or("write it as CUDA_COMPUTE_CAP does, such as 86 for 8.6")
}

fn setup(args: &Args) -> anyhow::Result<Setup> {
    let capacities = capacities(&args.gpus)?;
    let (gpus, caps) = (capacities.len(), args.compute_cap.len());
    if caps > 1 && caps != gpus {
        bail!(
            "`--compute-cap` has {caps} values for {gpus} GPUs; give one for all, or one for each"
        );
    }
    if let Some(gpu) = capacities.iter().position(|&bytes| bytes < args.overhead) {
        bail!("`--overhead` is more than GPU {gpu} holds; lower it, or raise `--gpus`");
    }
    let cards = cards(&args.gpus);
    if cards.is_empty() && args.timeline.is_some() {
        bail!("`--timeline` needs a clock, and so the GPUs' cards; write `--gpus \"4xRTX A6000\"`");
    }
    let own_caps: Option<Vec<u32>> = cards.iter().map(Card::compute_cap).collect();
    let own_caps = own_caps.unwrap_or_default();
    let lowest = own_caps.iter().copied().min();
    Ok(Setup::new(&capacities)
        .compute(args.compute)
        .overhead(args.overhead)
        .built_for(args.built_for.or(lowest).unwrap_or(80))
        .compute_caps(if caps > 0 {
            &args.compute_cap
        } else {
            &own_caps
        })
        .cards(&cards))
}

/// The card of every GPU, or of none.
fn cards(gpus: &MaxMemory) -> Vec<Card> {
    let cards: Vec<_> = gpus.gpus().map(|(gpu, _)| gpus.card(gpu)).collect();
    if let Some(gpu) = cards.iter().position(Option::is_none)
        && cards.iter().any(Option::is_some)
    {
        eprintln!(
            "warning: the card of GPU {gpu} is unknown, so there is no clock; name every card, or state its figures"
        );
        return Vec::new();
    }
    cards.into_iter().flatten().cloned().collect()
}

fn capacities(gpus: &MaxMemory) -> anyhow::Result<Vec<u64>> {
    if gpus.get(Place::Cpu).or(gpus.get(Place::Disk)).is_some() {
        bail!("`--gpus` takes only GPUs; give budgets for `cpu` and `disk` to the program itself");
    }
    let (ordinals, capacities): (Vec<_>, Vec<_>) = gpus.gpus().unzip();
    if !ordinals.into_iter().eq(0..capacities.len()) {
        bail!("virtual GPUs are numbered from 0 with no gaps; write `--gpus 24GiB,16GiB`");
    }
    if capacities.len() > MAX_GPUS {
        bail!(shardable_simulator::Error::TooManyGpus(capacities.len()));
    }
    Ok(capacities)
}

/// The value of one of cargo's own options, which end at `--`.
fn option<'a>(args: &'a [OsString], name: &str) -> Option<&'a OsStr> {
    let mut args = args.iter().take_while(|arg| *arg != "--");
    while let Some(arg) = args.next() {
        match arg.to_str().and_then(|arg| arg.strip_prefix(name)) {
            Some("") => return args.next().map(OsString::as_os_str),
            Some(rest) if rest.starts_with('=') => return Some(rest[1..].as_ref()),
            _ => {}
        }
    }
    None
}

/// Whether a profile's folder, at most `depth` levels down, holds a build of cudarc.
fn has_cuda_build(folder: &Path, depth: usize) -> bool {
    let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten();
    entries(&folder.join("build"))
        .any(|entry| entry.file_name().as_encoded_bytes().starts_with(b"cudarc"))
        || depth > 0 && entries(folder).any(|entry| has_cuda_build(&entry.path(), depth - 1))
}

fn exit_code(status: ExitStatus) -> ExitCode {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return ExitCode::from(128 + signal as u8);
    }
    ExitCode::from(status.code().unwrap_or(1) as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_cargos_options_and_not_the_programs() {
        let find = |line: &str| {
            let args: Vec<_> = line.split(' ').map(OsString::from).collect();
            option(&args, "--manifest-path").map(OsStr::to_owned)
        };
        assert_eq!(
            find("run --manifest-path a/Cargo.toml"),
            Some("a/Cargo.toml".into())
        );
        assert_eq!(find("run --manifest-path=b"), Some("b".into()));
        assert_eq!(find("run --manifest-paths c"), None);
        assert_eq!(find("run -- --manifest-path d"), None);
    }
}
