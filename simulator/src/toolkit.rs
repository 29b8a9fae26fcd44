//! Builds the stand-in for the CUDA toolkit, and points cargo at it.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs, io};

use crate::driver::DRIVER_FILE;
use crate::protocol::{BUILT_FOR, RACES_VARIABLE, SETUP_VARIABLE, TIMELINE_VARIABLE};
use crate::sources::SOURCES;
use crate::{Error, MAX_GPUS, Setup};

const FOLDER: &str = "virtual-gpus";
const LIBRARIES: [&str; 6] = ["cuda", "cudart", "nvrtc", "curand", "cublas", "cublasLt"];

/// A stand-in for the CUDA toolkit, and the target folder for builds against it.
#[derive(Debug)]
pub struct Toolkit {
    target: PathBuf,
    home: PathBuf,
}

impl Toolkit {
    /// Builds the driver and `nvcc` with the user's `cargo`, into a folder of their own under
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
        self.configure_with(cargo, &Setup::new(capacities))
    }

    /// Like [`configure`](Self::configure), with every choice of a [`Setup`].
    pub fn configure_with(&self, cargo: &mut Command, setup: &Setup) -> Result<(), Error> {
        if setup.capacities.len() > MAX_GPUS {
            return Err(Error::TooManyGpus(setup.capacities.len()));
        }
        // Compiler caches hash cargo's variables; a relative path lets checkouts share entries.
        let here = env::current_dir()
            .ok()
            .filter(|_| cargo.get_current_dir().is_none());
        let relative = here.and_then(|here| self.target.strip_prefix(here).ok());
        cargo
            .env(SETUP_VARIABLE, setup.encode())
            .env("CARGO_TARGET_DIR", relative.unwrap_or(&self.target))
            .env("CUDA_HOME", &self.home)
            .env("CUDA_COMPUTE_CAP", BUILT_FOR.to_string())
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

    /// Makes every process under `cargo` append its races to `file`, except those that a test with `VirtualGpus`
    /// checks.
    #[doc(hidden)]
    pub fn log_races(cargo: &mut Command, file: &Path) {
        cargo.env(RACES_VARIABLE, file);
    }

    /// Makes every process under `cargo` append the events of its timeline to `file`, one a line.
    #[doc(hidden)]
    pub fn log_timeline(cargo: &mut Command, file: &Path) {
        cargo.env(TIMELINE_VARIABLE, file);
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

        let nvcc_version = version_of("nvcc/");
        let version = format!("{nvcc_version} {}", version_of(""));
        let stamp = self.home.join("version");
        let driver = self.home.join("driver").join(DRIVER_FILE);
        let nvcc = self.home.join("bin/nvcc");
        let installed = fs::read_to_string(&stamp).ok();
        if installed.as_ref() == Some(&version) && driver.exists() && nvcc.exists() {
            return Ok(());
        }
        // Cargo keeps what `nvcc` wrote, and would not notice that it now writes something else.
        if installed.is_some_and(|installed| !installed.starts_with(&nvcc_version)) {
            self.remove_builds().map_err(at(&self.target))?;
        }

        eprintln!("Building the driver of the virtual GPUs. Later runs reuse it.");
        let sources = self.home.join("sources");
        for (name, text) in SOURCES {
            let path = sources.join(name);
            fs::create_dir_all(path.parent().unwrap_or(&sources)).map_err(at(&path))?;
            fs::write(&path, text).map_err(at(&path))?;
        }
        let soname = format!("-Clink-arg=-Wl,-soname,{DRIVER_FILE}");
        build(&sources, "driver", &[&soname], &driver)?;
        build(&sources, "nvcc", &[], &nvcc)?;

        // The linker reads these copies; their soname leads to the one driver at run time.
        // candle-kernels asks for the C++ library, though without its kernels it needs none of it.
        let stand_in = (!linker_finds("libstdc++.so")).then_some("stdc++");
        for name in LIBRARIES.into_iter().chain(stand_in) {
            let path = self.home.join(format!("lib/lib{name}.so"));
            fs::copy(&driver, &path).map_err(at(&path))?;
        }
        fs::write(&stamp, version).map_err(at(&stamp))
    }

    fn remove_builds(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.target)? {
            let path = entry?.path();
            if path.is_dir() && path != self.home {
                fs::remove_dir_all(path)?;
            }
        }
        Ok(())
    }
}

/// A hash of the toolkit's sources whose paths start so.
fn version_of(prefix: &str) -> String {
    let mut hasher = DefaultHasher::new();
    for source in SOURCES.iter().filter(|(path, _)| path.starts_with(prefix)) {
        source.hash(&mut hasher);
    }
    format!("{:016x}", hasher.finish())
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    let path = path.to_owned();
    |source| Error::Io { path, source }
}

/// Builds one package of the toolkit, and replaces `output` atomically, since a running process
/// may have it mapped.
fn build(workspace: &Path, package: &str, flags: &[&str], output: &Path) -> Result<(), Error> {
    let program = PathBuf::from(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    let cargo = |network: &[&str]| -> Result<Output, Error> {
        Command::new(&program)
            .args(["rustc", "--profile=toolkit", "--target=host-tuple"])
            .arg("--message-format=json-render-diagnostics")
            .arg("--manifest-path")
            .arg(workspace.join("Cargo.toml"))
            .args(network)
            // A user's RUSTFLAGS may deny warnings.
            .args(["--package", package, "--", "--cap-lints=allow"])
            .args(flags)
            .env("CARGO_TARGET_DIR", workspace.join("target"))
            .output()
            .map_err(at(&program))
    };
    // The driver's crates are all candle's too, so a machine that has built candle needs no network.
    let mut outcome = cargo(&["--offline"])?;
    if !outcome.status.success() {
        outcome = cargo(&[])?;
    }
    let messages = serde_json::Deserializer::from_slice(&outcome.stdout).into_iter();
    let built = messages
        .map_while(Result::<serde_json::Value, _>::ok)
        .filter_map(|message| Some(PathBuf::from(message["filenames"][0].as_str()?)))
        .last()
        .filter(|_| outcome.status.success())
        .ok_or_else(|| Error::Compile(String::from_utf8_lossy(&outcome.stderr).into_owned()))?;
    let unfinished = output.with_extension("new");
    fs::copy(&built, &unfinished).map_err(at(&unfinished))?;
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
