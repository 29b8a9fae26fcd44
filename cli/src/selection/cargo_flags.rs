//! The rest of cargo's usual flags, so that a command line written for `cargo check` works. rust-analyzer writes one.

use cargo_metadata::{Package, Target};

#[derive(clap::Args)]
pub struct CargoFlags {
    /// Also lint tests and benchmarks, as do --tests, --test NAME, --benches and --bench NAME
    #[arg(long)]
    all_targets: bool,
    #[arg(long, hide = true)]
    tests: bool,
    #[arg(long, hide = true)]
    test: Vec<String>,
    #[arg(long, hide = true)]
    benches: bool,
    #[arg(long, hide = true)]
    bench: Vec<String>,
    /// Accepted, as are --bins, --bin, --examples and --example; those targets are always linted
    #[arg(long)]
    lib: bool,
    #[arg(long, hide = true)]
    bins: bool,
    #[arg(long, hide = true)]
    bin: Vec<String>,
    #[arg(long, hide = true)]
    examples: bool,
    #[arg(long, hide = true)]
    example: Vec<String>,
    /// Accepted; the code of every feature is always read
    #[arg(long, short = 'F', value_name = "FEATURES")]
    features: Vec<String>,
    #[arg(long, hide = true)]
    all_features: bool,
    #[arg(long, hide = true)]
    no_default_features: bool,
    /// Accepted, as are --offline and --frozen; the lint resolves no dependency
    #[arg(long)]
    locked: bool,
    #[arg(long, hide = true)]
    offline: bool,
    #[arg(long, hide = true)]
    frozen: bool,
    /// Accepted, as are --target, --target-dir, --release, --profile and --jobs; the lint builds nothing
    #[arg(long)]
    keep_going: bool,
    #[arg(long, hide = true)]
    target: Vec<String>,
    #[arg(long, hide = true)]
    target_dir: Vec<String>,
    #[arg(long, short, hide = true)]
    release: bool,
    #[arg(long, hide = true)]
    profile: Option<String>,
    #[arg(long, short, hide = true, allow_negative_numbers = true)]
    jobs: Option<String>,
    /// Print no progress
    #[arg(long, short)]
    pub quiet: bool,
}

impl CargoFlags {
    /// Whether they ask for this test or benchmark.
    pub fn adds(&self, target: &Target) -> bool {
        let asks =
            |all: bool, names: &[String]| self.all_targets || all || names.contains(&target.name);
        target.is_test() && asks(self.tests, &self.test)
            || target.is_bench() && asks(self.benches, &self.bench)
    }
}

/// Whether a value of `--package` names this one: as `NAME`, as `NAME@VERSION`, or by cargo's id for it.
pub fn names(spec: &str, package: &Package) -> bool {
    package.name == spec
        || package.id.repr == spec
        || format!("{}@{}", package.name, package.version) == spec
}
