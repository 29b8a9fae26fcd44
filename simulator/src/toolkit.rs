//! Builds the stand-in for the CUDA toolkit, and points cargo at it.

use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use crate::protocol::CAPACITIES_VARIABLE;
use crate::{Error, MAX_GPUS};

/// The driver's file and soname. No real library has it, so a binary that was built for virtual
/// GPUs cannot start on real ones and run empty kernels there.
pub(crate) const DRIVER_FILE: &str = "libshardable_virtual_gpus.so";

/// Cargo keeps what the stand-in `nvcc` wrote, so a change to that output needs a new version.
const FOLDER: &str = "virtual-gpus/v1";
const LIBRARIES: [&str; 6] = ["cuda", "cudart", "nvrtc", "curand", "cublas", "cublasLt"];

macro_rules! sources {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../", $path)))),*]
    };
}

const SOURCES: &[(&str, &str)] = sources![
    "driver/api/control.rs",
    "driver/api/device.rs",
    "driver/api/launch.rs",
    "driver/api/libraries.rs",
    "driver/api/memory.rs",
    "driver/api/mod.rs",
    "driver/api/static_kernels.rs",
    "driver/api/stream.rs",
    "driver/copy_kernels.rs",
    "driver/lib.rs",
    "driver/machine.rs",
    "driver/memory.rs",
    "driver/order.rs",
    "driver/ptx.rs",
    "driver/status.rs",
    "nvcc/main.rs",
    "nvcc/preprocess.rs",
    "src/protocol.rs",
    "src/report.rs",
];

/// A stand-in for the CUDA toolkit, and the target folder for builds against it.
#[derive(Debug)]
pub struct Toolkit {
    target: PathBuf,
    home: PathBuf,
}

impl Toolkit {
    /// Compiles the driver and `nvcc` with the user's `rustc`, into a folder of their own under
    /// cargo's target folder. It does nothing when they are up to date.
    pub fn install(cargo_target: &Path) -> Result<Self, Error> {
        if !cfg!(target_os = "linux") {
            return Err(Error::UnsupportedHost);
        }
        let target = std::path::absolute(cargo_target.join(FOLDER)).map_err(at(cargo_target))?;
        let home = target.join("toolkit");
        if env::join_paths([&home]).is_err() {
            return Err(Error::UnsearchablePath(target));
        }
        let toolkit = Self { target, home };
        toolkit.update()?;
        Ok(toolkit)
    }

    /// Sets the environment in which `cargo` builds for virtual GPUs, and runs on one GPU for each
    /// capacity, in bytes. The capacities are read at run time: changing them rebuilds nothing.
    pub fn configure(&self, cargo: &mut Command, capacities: &[u64]) -> Result<(), Error> {
        if capacities.len() > MAX_GPUS {
            return Err(Error::TooManyGpus(capacities.len()));
        }
        let capacities: Vec<_> = capacities.iter().map(u64::to_string).collect();
        // Compiler caches hash cargo's variables; a relative path lets checkouts share entries.
        let here = env::current_dir()
            .ok()
            .filter(|_| cargo.get_current_dir().is_none());
        let relative = here.and_then(|here| self.target.strip_prefix(here).ok());
        cargo
            .env(CAPACITIES_VARIABLE, capacities.join(","))
            .env("CARGO_TARGET_DIR", relative.unwrap_or(&self.target))
            .env("CUDA_HOME", &self.home)
            .env("CUDA_COMPUTE_CAP", "80")
            .env("NVCC", self.home.join("bin/nvcc"))
            .env("PATH", prepend(self.home.join("bin"), "PATH"))
            .env(
                "LD_LIBRARY_PATH",
                prepend(self.home.join("driver"), "LD_LIBRARY_PATH"),
            );
        for real_toolkit in [
            "CUDA_PATH",
            "CUDA_ROOT",
            "CUDA_TOOLKIT_ROOT_DIR",
            "CUDNN_LIB",
        ] {
            cargo.env_remove(real_toolkit);
        }
        Ok(())
    }

    /// The target folder of builds for virtual GPUs.
    pub fn target_dir(&self) -> &Path {
        &self.target
    }

    fn update(&self) -> Result<(), Error> {
        for folder in ["bin", "driver", "lib"].map(|name| self.home.join(name)) {
            fs::create_dir_all(&folder).map_err(at(&folder))?;
        }
        let lock_path = self.home.join("lock");
        let lock = fs::File::create(&lock_path).map_err(at(&lock_path))?;
        lock.lock().map_err(at(&lock_path))?;

        let mut hasher = DefaultHasher::new();
        SOURCES.hash(&mut hasher);
        let version = hasher.finish().to_string();
        let stamp = self.home.join("version");
        let driver = self.home.join("driver").join(DRIVER_FILE);
        let nvcc = self.home.join("bin/nvcc");
        let is_current = fs::read_to_string(&stamp).is_ok_and(|stamp| stamp == version);
        if is_current && driver.exists() && nvcc.exists() {
            return Ok(());
        }

        let sources = self.home.join("sources");
        for (name, text) in SOURCES {
            let path = sources.join(name);
            fs::create_dir_all(path.parent().unwrap_or(&sources)).map_err(at(&path))?;
            fs::write(&path, text).map_err(at(&path))?;
        }
        let soname = format!("-Clink-arg=-Wl,-soname,{DRIVER_FILE}");
        let flags = ["--crate-type=cdylib", "-Copt-level=1", &soname];
        compile(&sources.join("driver/lib.rs"), &flags, &driver)?;
        compile(&sources.join("nvcc/main.rs"), &[], &nvcc)?;

        // The linker reads these copies; their soname leads to the one driver at run time.
        // candle-kernels asks for the C++ library, though without its kernels it needs none of it.
        let stand_in = (!linker_finds("libstdc++.so")).then_some("stdc++");
        for name in LIBRARIES.into_iter().chain(stand_in) {
            let path = self.home.join(format!("lib/lib{name}.so"));
            fs::copy(&driver, &path).map_err(at(&path))?;
        }
        fs::write(&stamp, version).map_err(at(&stamp))
    }
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    let path = path.to_owned();
    |source| Error::Io { path, source }
}

/// Replaces `output` atomically, since a running process may have it mapped.
fn compile(source: &Path, flags: &[&str], output: &Path) -> Result<(), Error> {
    let rustc = PathBuf::from(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    let unfinished = output.with_extension("new");
    let outcome = Command::new(&rustc)
        .args([
            "--edition=2024",
            "--cap-lints=allow",
            "-Cpanic=abort",
            "-Cstrip=debuginfo",
        ])
        .args(flags)
        .args([source.as_os_str(), OsStr::new("-o"), unfinished.as_os_str()])
        .output()
        .map_err(at(&rustc))?;
    if !outcome.status.success() {
        return Err(Error::Compile(
            String::from_utf8_lossy(&outcome.stderr).into_owned(),
        ));
    }
    fs::rename(&unfinished, output).map_err(at(output))
}

fn linker_finds(library: &str) -> bool {
    let answer = Command::new("cc")
        .arg(format!("-print-file-name={library}"))
        .output();
    answer.is_ok_and(|answer| answer.stdout.starts_with(b"/"))
}

fn prepend(folder: PathBuf, variable: &str) -> OsString {
    let mut list = folder.into_os_string();
    if let Some(rest) = env::var_os(variable).filter(|rest| !rest.is_empty()) {
        list.push(":");
        list.push(rest);
    }
    list
}
