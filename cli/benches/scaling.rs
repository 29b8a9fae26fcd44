//! How the commands' time grows with their input, on a large crate and on generated files.
//!
//! Run it with `cargo bench -p cargo-shard-lint --bench scaling`.

#[path = "../tests/it/corpus_path.rs"]
mod corpus_path;
#[path = "../../tests/src/timing.rs"]
mod timing;

use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;
use timing::{Comparison, compare};

const ROUNDS: usize = 5;
const INFER: &[&str] = &["infer"];
const LINT: &[&str] = &[];
const FIX: &[&str] = &["--fix", "--allow-no-vcs"];

const IMPORTS: &str = "use candle_core::{Module, Result, Tensor};\nuse candle_nn::Linear;\n";

/// Each file's path in its folder, and its text.
type Files = Vec<(std::path::PathBuf, String)>;

fn read(folder: &Path) -> Files {
    let with_text = |path: std::path::PathBuf| {
        let text = std::fs::read_to_string(&path).unwrap();
        (path.strip_prefix(folder).unwrap().to_owned(), text)
    };
    corpus_path::files(folder)
        .into_iter()
        .map(with_text)
        .collect()
}

fn write(files: &Files) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}

/// Runs the command each time on a fresh copy, which is made beforehand and removed afterwards.
fn runner(arguments: &'static [&'static str], files: &Files) -> impl FnMut() -> TempDir + use<> {
    let mut copies: Vec<_> = (0..=ROUNDS).map(|_| write(files)).collect();
    move || {
        let copy = copies.pop().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_cargo-shard-lint"));
        command.args(arguments).arg(copy.path());
        let status = command.stdout(Stdio::null()).stderr(Stdio::null()).status();
        assert!(matches!(status.unwrap().code(), Some(0 | 1)));
        copy
    }
}

fn numbered(count: usize, text: &str) -> String {
    (0..count)
        .map(|number| text.replace('#', &number.to_string()))
        .collect()
}

fn models(count: usize) -> String {
    let model = "struct Block# { mlp: Linear }
impl Block# { fn forward(&self, x: &Tensor) -> Result<Tensor> { x + self.mlp.forward(x)? } }
struct Model# { blocks: Vec<Block#>, bias: Tensor }
impl Model# { fn forward(&self, x: &Tensor) -> Result<Tensor> { self.blocks[0].forward(x)? + &self.bias } }\n";
    numbered(count, model)
}

fn with_body(fields: &str, body: &str) -> String {
    format!(
        "struct Model {{ layers: Vec<Linear>, bias: Tensor, {fields} }}
impl Model {{ fn forward(&self, x: &Tensor, mode: usize) -> Result<Tensor> {{\n{body}\n}} }}"
    )
}

fn arms(count: usize) -> String {
    let arms = numbered(count, "# => self.layers[#].forward(x)? + &self.bias,\n");
    with_body("", &format!("match mode {{ {arms} _ => Ok(x.clone()) }}"))
}

fn statements(count: usize) -> String {
    let statements = numbered(count, "x = (self.layers[#].forward(&x)? + &self.bias)?;\n");
    with_body("", &format!("let mut x = x.clone(); {statements} Ok(x)"))
}

fn fields(count: usize) -> String {
    with_body(
        &numbered(count, "head#: Option<Linear>,\n"),
        "self.layers[0].forward(x)",
    )
}

fn main() {
    let large = read(&corpus_path::of_package("mistralrs-core", "0.8.1"));
    let corpus = read(&corpus_path::sources());
    let [many, few] = [&large, &corpus].map(|files| {
        files
            .iter()
            .map(|(_, text)| text.lines().count())
            .sum::<usize>() as f64
    });
    let whole = compare(ROUNDS, runner(INFER, &large), runner(INFER, &corpus));
    let for_lines = Comparison {
        ours: whole.ours * 1e4 / many,
        peer: whole.peer * 1e4 / few,
        ratio: whole.ratio * few / many,
    };
    for_lines.print(
        "`infer` on mistralrs-core 0.8.1, for 10,000 lines",
        "the same on candle-transformers",
    );
    compare(ROUNDS, runner(FIX, &large), runner(INFER, &large)).print(
        "`--fix` of mistralrs-core, with the lint after it",
        "its `infer`",
    );

    let shapes = [
        ("models in one file", models as fn(usize) -> String),
        ("match arms", arms),
        ("statements", statements),
        ("optional fields", fields),
    ];
    for (shape, generate) in shapes {
        let [more, fewer] = [2_000, 200]
            .map(|count| vec![("model.rs".into(), IMPORTS.to_owned() + &generate(count))]);
        for (name, command) in [("`infer`", INFER), ("The lint", LINT), ("`--fix`", FIX)] {
            compare(ROUNDS, runner(command, &more), runner(command, &fewer))
                .print(&format!("{name} on 2,000 {shape}"), "on 200");
        }
    }
}
