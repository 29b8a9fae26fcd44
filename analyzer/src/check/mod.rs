//! The checks that the macros make while a crate compiles.
//!
//! They run the lint's own analysis on one file, and `proof.rs` then drops whatever that file does not prove. So the
//! lint reports all that they reject, and code that lints clean always builds. With no file, they reject nothing.

mod ordinals;
mod outline;
mod proof;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};

use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Error, ImplItem, ItemImpl};

use crate::attrs::{FieldAttrs, TypeAttrs};
use crate::ids::{FnId, TypeId};
use crate::lower;
use crate::program::{Crates, Program, Structure};
use crate::report::{Finding, Subject};
use crate::verdicts::Verdicts;
use ordinals::Ordinals;

/// A finding in a form that can be cached. It has no compiler spans, since those last for only one macro invocation.
struct Problem {
    owner: String,
    message: String,
    /// For a join: the fingerprint of its method, and the ordinals of its first and last tokens there.
    join: Option<(u64, [usize; 2])>,
}

/// What one file shows.
#[derive(Default)]
struct Shown {
    problems: Vec<Problem>,
    /// Each kernel with no path for the CPU that a type calls, after that type's name.
    kernels: BTreeSet<(String, &'static str)>,
}

/// That of each file, with the text that it was found in: an editor's process outlives edits.
type Cache = BTreeMap<PathBuf, (String, Arc<Shown>)>;

static CACHE: Mutex<Cache> = Mutex::new(Cache::new());
const MAX_CACHED_FILES: usize = 64;

/// Finds a missing declaration, an impl that lacks `#[shardable]`, or a field that cannot be `apart`.
pub fn check_derive(input: &DeriveInput, file: Option<&Path>) -> Vec<Error> {
    let attrs = TypeAttrs::parse(&input.attrs);
    let fields = match &input.data {
        Data::Struct(data) => Vec::from_iter(&data.fields),
        Data::Enum(data) => data.variants.iter().flat_map(|it| &it.fields).collect(),
        Data::Union(_) => Vec::new(),
    };
    let apart = (fields.iter()).find_map(|field| FieldAttrs::parse(&field.attrs).apart);
    if !attrs.is_split() && !attrs.declarations.is_empty() && apart.is_none() {
        return Vec::new();
    }
    let name = input.ident.unraw().to_string();
    let span = attrs
        .declarations
        .first()
        .map_or(input.ident.span(), |(_, span)| *span);
    let shown = shown(read(file));
    let own =
        (shown.problems.iter()).filter(|problem| problem.owner == name && problem.join.is_none());
    own.map(|problem| Error::new(span, &problem.message))
        .collect()
}

/// The kernels of candle that a type calls, and that have no path for the CPU.
pub fn gpu_kernels(input: &DeriveInput, file: Option<&Path>) -> Vec<&'static str> {
    let name = input.ident.unraw().to_string();
    let shown = shown(read(file).filter(|(_, text)| outline::names_kernel(text)));
    let own = shown.kernels.iter().filter(|(owner, _)| *owner == name);
    own.map(|(_, kernel)| *kernel).collect()
}

/// Finds the unbridged joins in an impl of a `split` type.
pub fn check_impl(item: &ItemImpl, file: Option<&Path>) -> Vec<Error> {
    let syn::Type::Path(target) = &*item.self_ty else {
        return Vec::new();
    };
    let name = target
        .path
        .segments
        .last()
        .map(|last| last.ident.unraw().to_string());
    let shown = shown(read(file));
    let joins: Vec<_> = (shown.problems.iter())
        .filter(|problem| Some(&problem.owner) == name.as_ref())
        .filter_map(|problem| Some((problem.join?, &problem.message)))
        .collect();
    let mut errors = Vec::new();
    for method in item.items.iter().filter(|_| !joins.is_empty()) {
        let ImplItem::Fn(method) = method else {
            continue;
        };
        let mut ordinals = Ordinals::recording();
        // A method that is being edited matches nothing once its length differs from the saved one's.
        let fingerprint = lower::method(method, &mut ordinals).fingerprint;
        let own = joins.iter().filter(|((known, _), _)| *known == fingerprint);
        errors.extend(own.filter_map(|((_, ends), message)| {
            Some(Error::new_spanned(ordinals.tokens(*ends)?, message))
        }));
    }
    errors
}

fn read(file: Option<&Path>) -> Option<(&Path, String)> {
    Some((file?, std::fs::read_to_string(file?).ok()?))
}

fn shown(file: Option<(&Path, String)>) -> Arc<Shown> {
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
    let (files, mut crates) = (index_vec::index_vec![file], Crates::default());
    crates.is_fragment = true;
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
