//! The `simulate` command: cargo, on virtual GPUs.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, bail};
use shardable_planner::{MaxMemory, Place};
use shardable_simulator::{MAX_GPUS, Toolkit};

/// The arguments of `simulate`.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The virtual GPUs, such as 4x24GiB or 24GiB,16GiB
    #[arg(long, value_name = "COUNTxSIZE")]
    gpus: MaxMemory,
    /// What to pass to cargo, such as `test --features cuda`
    #[arg(last = true, required = true, value_name = "CARGO_ARGS")]
    cargo: Vec<OsString>,
}

/// Runs cargo and passes on its status.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let capacities = capacities(&args.gpus)?;
    if option(&args.cargo, "--target-dir").is_some() {
        bail!(
            "`--target-dir` would mix kernels that do nothing with real builds; set \
             CARGO_TARGET_DIR instead, and `simulate` will use a folder of its own inside it"
        );
    }

    let mut query = cargo_metadata::MetadataCommand::new();
    if let Some(manifest) = option(&args.cargo, "--manifest-path") {
        query.manifest_path(manifest);
    }
    let metadata = query
        .no_deps()
        .exec()
        .context("cannot find the project to simulate")?;
    let toolkit = Toolkit::install(metadata.target_directory.as_std_path())?;

    // `+nightly` is an argument of rustup's proxy, which CARGO bypasses.
    let names_toolchain = args.cargo[0].as_encoded_bytes().starts_with(b"+");
    let program = std::env::var_os("CARGO").filter(|_| !names_toolchain);
    let mut cargo = Command::new(program.unwrap_or_else(|| "cargo".into()));
    toolkit.configure(cargo.args(&args.cargo), &capacities)?;
    if metadata
        .build_directory
        .is_some_and(|build| build != metadata.target_directory)
    {
        cargo.env("CARGO_BUILD_BUILD_DIR", toolkit.target_dir());
    }

    let status = cargo.status().context("cannot start cargo")?;
    if status.success() && !has_cuda_build(toolkit.target_dir(), 2) {
        eprintln!(
            "warning: nothing was built with candle's `cuda` feature, without which a model runs \
             on the CPU; add `--features cuda` after `--`"
        );
    }
    Ok(exit_code(status))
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
