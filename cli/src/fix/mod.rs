//! `--fix` and `--diff`.

pub mod installed;
mod manifest;
pub mod stand_ins;
mod suggest;
pub mod summary;
pub mod vcs;
mod vendored;

use std::path::Path;
use std::process::ExitCode;

use shardable_analyzer::lints::{self, Level};
use shardable_analyzer::{Apart, Fix, FixOptions, FixedModel, Note};
use similar::{Algorithm, TextDiff};

use crate::cargo::{features, folder_of};
use crate::levels::Levels;
use crate::progress::with_progress;
use crate::selection::Selected;
use crate::terminal::{print, printable};
use crate::write::{self, Edit};

/// The flags of the fix.
#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Fixing", group = clap::ArgGroup::new("fixing").args(["fix", "diff"]).multiple(true))]
#[command(mut_group("allow", |group| group.requires("fixing")))]
#[command(group = clap::ArgGroup::new("choices").args(["linear_layers", "unsafe_fixes", "under_feature", "apart"]))]
#[command(mut_group("choices", |group| group.multiple(true).requires("fixing")))]
pub struct Args {
    /// Write the derives, declarations and bridges that the models need, then lint
    #[arg(long)]
    fix: bool,
    /// Print what --fix would change, and write nothing
    #[arg(long, conflicts_with = "format")]
    diff: bool,
    #[command(flatten)]
    choices: Choices,
    #[command(flatten)]
    allow: vcs::Allow,
}

/// The flags that choose the edits.
#[derive(clap::Args)]
#[group(skip)]
pub struct Choices {
    /// Also write #[shard(random)] (unsafe: a seeded run then draws other numbers)
    #[arg(long)]
    unsafe_fixes: bool,
    /// Also put in shardable::nn::Linear, which 8-bit and LoRA need (unsafe: values can change)
    #[arg(long)]
    linear_layers: bool,
    /// Declare #[shard(apart)] on more than experts: these fields, or with none the weight matrices of each layer
    #[arg(long, value_name = "TYPE.FIELD", num_args = 0..=1, value_delimiter = ',', value_parser = field_name)]
    apart: Option<Vec<String>>,
    #[command(flatten)]
    pub under: features::Under,
}

fn field_name(text: &str) -> Result<String, &'static str> {
    let is_name =
        |part: &str| !part.is_empty() && part.chars().all(|it| it.is_alphanumeric() || it == '_');
    match text.rsplit_once('.') {
        Some((ty, field))
            if ty.split("::").all(is_name) && is_name(field) && !Path::new(text).is_file() =>
        {
            Ok(text.into())
        }
        _ => Err("write `Type.field` or `module::Type.field`; a path to fix goes before `--apart`"),
    }
}

impl Choices {
    /// The fields that `--apart` asks for.
    pub fn apart(&self) -> Apart {
        Apart {
            all: self.apart.as_ref().is_some_and(Vec::is_empty),
            fields: self.apart.iter().flatten().cloned().collect(),
        }
    }

    pub fn options(&self) -> FixOptions {
        FixOptions::default()
            .unsafe_fixes(self.unsafe_fixes)
            .linear_layers(self.linear_layers)
            .apart(self.apart())
            .under_feature(self.under.feature.clone())
    }

    /// Prints the grade of the edits that these flags allow.
    pub fn grade(&self) {
        if self.unsafe_fixes {
            eprintln!(
                "{:>12} with each `#[shard(random)]`, a seeded run draws other numbers",
                "Unsafe"
            );
        }
        if self.linear_layers {
            eprintln!(
                "{:>12} each `shardable::nn::Linear` may give other values than candle-nn's",
                "Unsafe"
            );
        }
        let others = if self.unsafe_fixes || self.linear_layers {
            "other "
        } else {
            ""
        };
        eprintln!(
            "{:>12} no {others}edit changes a value on one device",
            "Safe"
        );
    }
}

/// What is left to do after the fix.
pub enum Next {
    /// Lint the code as it is now. The run fails anyway if the fix `left_work` for the author.
    Lint {
        left_work: bool,
        models: Vec<FixedModel>,
    },
    Exit(ExitCode),
}

/// Fixes the selected code, or previews that, if the flags ask for either.
pub fn run(args: &Args, selected: &Selected, levels: &Levels) -> anyhow::Result<Next> {
    if !args.fix && !args.diff {
        return Ok(Next::Lint {
            left_work: false,
            models: Vec::new(),
        });
    }
    installed::refuse_classes(selected)?;
    let python = selected.python().map_or_else(Fix::default, |python| {
        with_progress("Fixing", || python.fix())
    });
    let rust = match selected.rust() {
        Some(_) => of_rust(args, selected, levels)?,
        None => Fix::default(),
    };
    let changes: Vec<_> = rust.changes.iter().chain(&python.changes).collect();
    if args.diff {
        let diffs = changes
            .iter()
            .map(|change| diff(&change.path, &change.before, &change.after));
        print(&diffs.collect::<String>())?;
    } else {
        installed::check(&args.allow, &python.changes)?;
        vcs::check(&args.allow, changes.iter().map(|change| &*change.path))?;
        write::all(&Vec::from_iter(changes.iter().copied().map(Edit::from)))?;
    }
    let verb = if args.diff { "Would fix" } else { "Fixed" };
    for change in &changes {
        eprintln!("{verb:>12} {}", printable(&change.path.to_string_lossy()));
    }
    if !rust.changes.is_empty() {
        args.choices.grade();
    }
    let notes = || rust.notes.iter().chain(&python.notes);
    notes().for_each(explain);
    if selected.rust().is_some() {
        suggest::adoption(selected, &rust);
        manifest::advise(
            selected,
            &rust.changes,
            args.choices.under.feature.as_deref(),
        );
    }
    let left_work = notes().any(|note| note.needs_action);
    Ok(match args.diff {
        true => {
            summary::print(&rust.models);
            let has_python = selected.python_paths().next().is_some();
            if selected.rust().is_some()
                && !has_python
                && rust.models.is_empty()
                && changes.is_empty()
            {
                summary::note_no_model();
            }
            Next::Exit(u8::from(!changes.is_empty() || left_work).into())
        }
        false => Next::Lint {
            left_work,
            models: rust.models,
        },
    })
}

fn of_rust(args: &Args, selected: &Selected, levels: &Levels) -> anyhow::Result<Fix> {
    let options = options(args, selected, levels);
    let mut fix = with_progress("Fixing", || selected.project.fix(&options))?;
    vendored::leave_out(&mut fix);
    stand_ins::add(&mut fix, |change| {
        manifest::package_of(selected, &change.path)
    });
    match manifest::check_candle(selected, &fix.changes) {
        Err(error) if args.diff => eprintln!("warning: {error:#}"),
        checked => checked?,
    }
    Ok(fix)
}

/// What the flags and the manifests ask for. The edition and the levels are those of the first selected file.
fn options(args: &Args, selected: &Selected, levels: &Levels) -> FixOptions {
    let packages = selected.workspaces.iter().flat_map(|it| &it.packages);
    let options = packages.fold(args.choices.options(), |options, package| {
        options.package(folder_of(package).into(), features::optional(package))
    });
    let Some(first) = selected.project.reported().next() else {
        return options;
    };
    let edition = manifest::package_of(selected, first)
        .and_then(|package| package.edition.as_str().parse().ok());
    let allowed = lints::ALL
        .into_iter()
        .filter(|lint| levels.level(lint, first) == Level::Allow);
    allowed.fold(options.edition(edition.unwrap_or(2024)), |options, lint| {
        options.ignore(lint.name)
    })
}

/// A unified diff of one file.
pub fn diff(path: &Path, before: &str, after: &str) -> String {
    let path = printable(&path.to_string_lossy());
    // The default takes time in the square of the number of edits.
    let lines = TextDiff::configure()
        .algorithm(Algorithm::Patience)
        .diff_lines(before, after);
    lines.unified_diff().header(&path, &path).to_string()
}

/// Prints a note of the fix.
pub fn explain(note: &Note) {
    let path = printable(&note.path.to_string_lossy());
    eprintln!("note: {path}:{}: {}", note.line, printable(&note.message));
}
