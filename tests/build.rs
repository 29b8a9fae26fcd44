//! Writes the models of the differential test.

#[path = "tests/differential/generator.rs"]
mod generator;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-env-changed=SHARDABLE_SEED");
    println!("cargo::rustc-env=DIFFERENTIAL_ALLOW={}", generator::ALLOW);
    let seed = std::env::var("SHARDABLE_SEED").map_or(Ok(1), |seed| seed.parse())?;
    println!("cargo::rerun-if-env-changed=SHARDABLE_MODELS");
    let count = std::env::var("SHARDABLE_MODELS").map_or(Ok(320), |count| count.parse())?;
    let path = std::path::Path::new(&std::env::var("OUT_DIR")?).join("models.rs");
    Ok(std::fs::write(path, generator::models(seed, count))?)
}
