//! The front end, on small Python files. Nothing here needs Python.

mod bad_input;
mod cases;
mod fix;
mod hazards;
mod joins;
mod lists;

use std::fs;

use shardable_analyzer::Analysis;
use shardable_python::Project;
use tempfile::TempDir;

const IMPORTS: &str = "import torch
import torch.nn.functional as F
from torch import nn
from transformers import AutoModel, PreTrainedModel
";

/// A residual layer, and a model of them with a place for its list.
const MODEL: &str = "
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(4)
        self.mlp = nn.Linear(4, 4)

    def forward(self, x):
        return x + self.mlp(self.norm(x))

class Model(PreTrainedModel):
    LIST

    def __init__(self, config):
        super().__init__(config)
        self.embed = nn.Embedding(4, 4)
        self.layers = nn.ModuleList([Block() for _ in range(config.depth)])

    def forward(self, input_ids):
        x = self.embed(input_ids)
        for layer in self.layers:
            x = layer(x)
        return x
";

fn model(list: &str) -> String {
    MODEL.replace("LIST", &format!("_no_split_modules = {list}"))
}

/// Writes the files, and reports on the first.
fn project_of(files: &[(&str, &[u8])]) -> (TempDir, Project) {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let project = Project::new([folder.path().join(files[0].0)]);
    (folder, project)
}

fn project(code: &str) -> (TempDir, Project) {
    project_of(&[("modeling.py", format!("{IMPORTS}{code}").as_bytes())])
}

/// Each finding's lint and code.
fn findings(analysis: &Analysis) -> Vec<(&'static str, String)> {
    let found = analysis
        .findings
        .iter()
        .map(|it| (it.lint.name, it.location));
    found
        .map(|(lint, at)| {
            (
                lint,
                analysis.files[at.file].text[at.start..at.end].to_owned(),
            )
        })
        .collect()
}

fn lints(code: &str) -> Vec<&'static str> {
    findings(&project(code).1.lint())
        .into_iter()
        .map(|(lint, _)| lint)
        .collect()
}
