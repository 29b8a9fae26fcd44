//! Analyses the file that a macro is called in, once for all the calls in it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};

use super::ordinals::Ordinals;
use super::{outline, proof};
use crate::ids::{FnId, TypeId};
use crate::lower;
use crate::program::{Crates, Program, Structure};
use crate::report::{Finding, Subject};
use crate::verdicts::Verdicts;

/// A finding in a form that can be cached. It has no compiler spans, since those last for only one macro invocation.
pub(super) struct Problem {
    pub owner: String,
    pub message: String,
    /// For a join: the fingerprint of its method, and the ordinals of its first and last tokens there.
    pub join: Option<(u64, [usize; 2])>,
}

/// What one file shows.
#[derive(Default)]
pub(super) struct Shown {
    pub problems: Vec<Problem>,
    /// Each kernel with no path for the CPU that a type calls, after that type's name.
    pub kernels: BTreeSet<(String, &'static str)>,
}

/// What each file shows, with the text that it had then. In an editor, the process lives on while the file changes.
type Cache = BTreeMap<PathBuf, (String, Arc<Shown>)>;

static CACHE: Mutex<Cache> = Mutex::new(Cache::new());

const MAX_CACHED_FILES: usize = 64;

pub(super) fn read(file: Option<&Path>) -> Option<(&Path, String)> {
    Some((file?, std::fs::read_to_string(file?).ok()?))
}

pub(super) fn shown(file: Option<(&Path, String)>) -> Arc<Shown> {
    let Some((file, text)) = file else {
        return Arc::default();
    };
    let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, shown)) = cache.get(file).filter(|(known, _)| *known == text) {
        return shown.clone();
    }
    if cache.len() >= MAX_CACHED_FILES {
        cache.clear();
    }
    let shown = Arc::new(analyse(&text));
    cache.insert(file.into(), (text, shown.clone()));
    shown
}

fn analyse(text: &str) -> Shown {
    let Some(tree) =
        outline::of(text).and_then(|outline| syn::parse_str::<syn::File>(&outline).ok())
    else {
        return Shown::default();
    };
    let mut file = lower::file(&tree.items, &mut Ordinals::default());
    outline::drop_blank_bodies(&mut file.module);
    let files = index_vec::index_vec![file];
    let crates = Crates {
        is_fragment: true,
        ..Crates::default()
    };
    let program = Program::new(&files, &crates);
    // A macro knows its type by name alone, so namesakes in one file are left to the lint.
    let is_checked = |id: TypeId| {
        let def = program.types[id].def;
        def.derives
            && (def.is_split()
                || def.declarations.is_empty()
                || def.fields.iter().any(|it| it.apart))
            && program
                .types
                .iter()
                .filter(|other| other.def.name == def.name)
                .count()
                == 1
    };
    let problem = |owner: TypeId, finding: Finding, function: Option<FnId>| {
        // The error is shown at the type, so it has to say where the use is.
        let place = match (finding.subject, function) {
            (Subject::Field(..), Some(id)) => {
                format!("\nnote: this is in `{}`", program.functions[id].def.name)
            }
            _ => String::new(),
        };
        let function = function.filter(|_| matches!(finding.subject, Subject::Join(..)));
        let cut = finding
            .cut
            .map(|cut| format!("\nnote: it fails with {cut}"))
            .filter(|_| function.is_some())
            .unwrap_or_default();
        Problem {
            owner: program.types[owner].def.name.to_string(),
            message: format!("{}{place}{cut}\nhelp: {}", finding.message, finding.help),
            join: function.map(|function| {
                (
                    program.functions[function].def.fingerprint,
                    [finding.location.start, finding.location.end],
                )
            }),
        }
    };
    let checked = HashSet::from_iter(program.types.indices().filter(|id| is_checked(*id)));
    let mut wanted = checked.clone();
    if outline::names_kernel(text) {
        wanted.extend(
            program
                .types
                .indices()
                .filter(|id| program.types[*id].def.derives),
        );
    }
    let verdicts = Verdicts::exactly(&program, Rc::new(Structure::of(&program)), &wanted);
    let mut kernels = BTreeSet::new();
    for (info, seen) in program.types.iter().zip(&verdicts.seen) {
        // A type that asks where it runs may have a way of its own for the CPU.
        let called = (seen.kernels.found.iter()).filter(|_| seen.coverage.kind_tests.is_empty());
        kernels.extend(called.map(|call| (info.def.name.to_string(), call.what.name)));
    }
    let findings = proof::findings(verdicts, &checked).into_iter();
    let problems = findings.map(|(id, finding, function)| problem(id, finding, function));
    Shown {
        problems: problems.collect(),
        kernels,
    }
}
