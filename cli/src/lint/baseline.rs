//! The findings that a project has accepted for now, so that only new ones fail.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use shardable_analyzer::Analysis;
use shardable_checkpoint::{read_json, write_atomic};

use super::render::Leveled;

const FORMAT: u32 = 1;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Pass over the findings that this file lists
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Write today's findings in these files to the baseline
    #[arg(long, requires = "baseline")]
    update_baseline: bool,
}

/// A finding is known by its line of code, so that it stays known when other lines come and go.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Entry {
    /// From the baseline's folder.
    file: String,
    lint: String,
    code: String,
}

#[derive(Serialize, Deserialize)]
struct Baseline {
    format: u32,
    findings: Vec<Entry>,
}

fn read(path: &Path) -> anyhow::Result<Vec<Entry>> {
    let json = read_json(path).context("to make a baseline, add --update-baseline")?;
    let baseline = Baseline::deserialize(json)
        .with_context(|| format!("{} is not a baseline", path.display()))?;
    ensure!(
        baseline.format == FORMAT,
        "{} has format {}; upgrade this program",
        path.display(),
        baseline.format
    );
    Ok(baseline.findings)
}

impl Args {
    /// Removes the accepted ones from `findings`, after accepting them all if it was asked to.
    pub fn apply(&self, analyses: &[Analysis], findings: &mut Vec<Leveled>) -> anyhow::Result<()> {
        let Some(path) = &self.baseline else {
            return Ok(());
        };
        let folder = std::path::absolute(path)?.with_file_name("");
        let name = |file: &Path| {
            let relative = std::path::absolute(file)
                .ok()
                .and_then(|file| pathdiff::diff_paths(file, &folder));
            relative
                .unwrap_or_else(|| file.into())
                .to_string_lossy()
                .replace('\\', "/")
        };
        let entry = |Leveled {
                         analysis, finding, ..
                     }: &Leveled| {
            let (file, start) = (
                &analysis.files[finding.location.file],
                finding.location.start,
            );
            let line = file.text[file.text[..start].rfind('\n').map_or(0, |at| at + 1)..]
                .lines()
                .next();
            Entry {
                file: name(&file.path),
                lint: finding.lint.name.into(),
                code: line.unwrap_or_default().trim().into(),
            }
        };
        let mut accepted = if self.update_baseline && !path.exists() {
            Vec::new()
        } else {
            read(path)?
        };
        if self.update_baseline {
            let linted: Vec<_> = analyses
                .iter()
                .flat_map(|analysis| &analysis.files)
                .filter(|file| file.is_reported)
                .map(|file| name(&file.path))
                .collect();
            let now: Vec<_> = findings.iter().map(entry).collect();
            accepted.retain(|old| !linted.contains(&old.file) && !now.contains(old));
            accepted.extend(now);
            accepted.sort();
            let baseline = Baseline {
                format: FORMAT,
                findings: accepted.clone(),
            };
            write_atomic(path, serde_json::to_string_pretty(&baseline)? + "\n")?;
        }
        let count = findings.len();
        findings.retain(|finding| {
            let entry = entry(finding);
            accepted
                .iter()
                .position(|known| *known == entry)
                .map(|at| accepted.swap_remove(at))
                .is_none()
        });
        if findings.len() < count {
            eprintln!(
                "note: findings that are in the baseline, and not shown: {}",
                count - findings.len()
            );
        }
        Ok(())
    }
}
