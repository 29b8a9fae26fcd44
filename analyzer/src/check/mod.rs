//! The checks that the macros make while a crate compiles.
//!
//! They run the lint's own analysis on one file, and `proof.rs` then drops whatever that file does not prove. So the
//! lint reports all that they reject, and code that lints clean always builds. With no file, they reject nothing.

mod ordinals;
mod outline;
mod proof;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use syn::ext::IdentExt;
use syn::{DeriveInput, Error, ImplItem, ItemImpl};

use crate::attrs::TypeAttrs;
use crate::lower;
use crate::program::{Crates, FnId, Program, TypeId};
use crate::report::{Finding, Subject};
use ordinals::Ordinals;

/// A finding in a form that can be cached. It has no compiler spans, since those last for only one macro invocation.
struct Problem {
    owner: String,
    message: String,
    /// For a join: the fingerprint of its method, and the ordinals of its first and last tokens there.
    join: Option<(u64, [usize; 2])>,
}

/// The problems of each file, with the text that they were found in: an editor's process outlives edits.
type Cache = HashMap<PathBuf, (String, Arc<[Problem]>)>;

static CACHE: Mutex<Option<Cache>> = Mutex::new(None);
const MAX_CACHED_FILES: usize = 64;

/// Finds a missing declaration, or an impl of a `split` type that lacks `#[shardable]`.
pub fn check_derive(input: &DeriveInput, file: Option<&Path>) -> Vec<Error> {
    let attrs = TypeAttrs::parse(&input.attrs);
    if !attrs.is_split() && !attrs.declarations.is_empty() {
        return Vec::new();
    }
    let name = input.ident.unraw().to_string();
    let span = attrs
        .declarations
        .first()
        .map_or(input.ident.span(), |(_, span)| *span);
    let problems = problems(file);
    let own = problems
        .iter()
        .filter(|problem| problem.owner == name && problem.join.is_none());
    own.map(|problem| Error::new(span, &problem.message))
        .collect()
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
    let problems = problems(file);
    let joins: Vec<_> = problems
        .iter()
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

fn problems(file: Option<&Path>) -> Arc<[Problem]> {
    let Some((file, text)) =
        file.and_then(|file| Some((file, std::fs::read_to_string(file).ok()?)))
    else {
        return Arc::new([]);
    };
    let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    let cache = cache.get_or_insert_default();
    if let Some((_, problems)) = cache.get(file).filter(|(known, _)| *known == text) {
        return problems.clone();
    }
    if cache.len() >= MAX_CACHED_FILES {
        cache.clear();
    }
    let problems: Arc<[Problem]> = analyse(&text).into();
    cache.insert(file.into(), (text, problems.clone()));
    problems
}

fn analyse(text: &str) -> Vec<Problem> {
    let Some(tree) =
        outline::of(text).and_then(|outline| syn::parse_str::<syn::File>(&outline).ok())
    else {
        return Vec::new();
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
            && (def.is_split() || def.declarations.is_empty())
            && program
                .types
                .iter()
                .filter(|other| other.def.name == def.name)
                .count()
                == 1
    };
    let problem = |owner: TypeId, finding: Finding, function: Option<FnId>| {
        let function = function.filter(|_| matches!(finding.subject, Subject::Join(..)));
        let cut = finding
            .cut
            .map(|cut| format!("\nnote: it fails with {cut}"))
            .filter(|_| function.is_some())
            .unwrap_or_default();
        Problem {
            owner: program.types[owner].def.name.to_string(),
            message: format!("{}{cut}\nhelp: {}", finding.message, finding.help),
            join: function.map(|function| {
                (
                    program.functions[function].def.fingerprint,
                    [finding.location.start, finding.location.end],
                )
            }),
        }
    };
    let checked = program.types.indices().filter(|id| is_checked(*id));
    let findings = proof::findings(&program, &checked.collect()).into_iter();
    findings
        .map(|(id, finding, function)| problem(id, finding, function))
        .collect()
}
