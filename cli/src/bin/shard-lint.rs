//! Runs the `cargo-shard-lint` beside it. A wheel can hold no link, and a second copy would double its size.

use std::io;
use std::process::{Command, ExitCode};

fn run() -> io::Result<ExitCode> {
    let name = format!("cargo-shard-lint{}", std::env::consts::EXE_SUFFIX);
    let mut command = Command::new(std::env::current_exe()?.with_file_name(name));
    command
        .args(std::env::args_os().skip(1))
        .env("SHARD_LINT_FROM_WHEEL", "1");
    #[cfg(unix)]
    return Err(std::os::unix::process::CommandExt::exec(&mut command));
    #[cfg(not(unix))]
    Ok(ExitCode::from(
        command.status()?.code().map_or(2, |code| code as u8),
    ))
}

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("error: cannot run cargo-shard-lint: {error}; install shard-lint again");
        ExitCode::from(2)
    })
}
