//! All the files of a project, indexed: what each name means and what each type holds.

mod facts;
mod functions;
mod index;
mod models;
mod names;
mod structure;
mod ty;
mod written;

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};

use index_vec::{IndexSlice, IndexVec};

pub(crate) use facts::{Facts, Holding};
pub(crate) use names::Def;
pub(crate) use structure::{Structure, list_of_blocks, reachable, reached_from};
pub(crate) use ty::Ty;
pub(crate) use written::{Context, Signature};

use crate::ids::{FileId, FnId, ImplId, ScopeId, TraitId, TypeId};
use crate::ir::{self, Name};
use names::Scope;

pub(crate) struct Program<'p> {
    /// Whether any of it writes into a tensor.
    pub writes_in_place: bool,
    pub files: &'p IndexSlice<FileId, [ir::File]>,
    pub types: IndexVec<TypeId, TypeInfo<'p>>,
    pub impls: IndexVec<ImplId, ImplInfo<'p>>,
    pub functions: IndexVec<FnId, FnInfo<'p>>,
    pub traits: IndexVec<TraitId, TraitInfo<'p>>,
    /// Macro calls among the items.
    pub macros: Vec<(ScopeId, &'p (ir::Span, Vec<Name>))>,
    /// Methods written for types of other crates, by name.
    extensions: HashMap<&'p str, Vec<FnId>>,
    /// The functions of its impls of other crates' traits, by name. Operators and conversions call them unseen.
    implicit: HashMap<&'p str, Vec<FnId>>,
    scopes: IndexVec<ScopeId, Scope<'p>>,
    crates: HashMap<&'p str, ScopeId>,
    tensorless: &'p HashSet<String>,
    is_fragment: bool,
    states: OnceCell<HashSet<TypeId>>,
    callers: OnceCell<HashMap<FnId, Vec<FnId>>>,
    resolved: RefCell<foldhash::HashMap<(ScopeId, &'p str), names::Defs<'p>>>,
}

pub(crate) struct TypeInfo<'p> {
    pub def: &'p ir::TypeDef,
    pub scope: ScopeId,
    pub file: FileId,
    pub fields: Vec<Ty>,
    pub impls: Vec<ImplId>,
    /// Its own functions, then those that it takes from its traits.
    pub functions: Vec<FnId>,
    /// Whether it derives `Shardable`, or implements it.
    pub is_shardable: bool,
    /// Whether it is a wrapper of a `VarBuilder`.
    pub is_builder: bool,
    /// The program's types inside its opaque fields.
    pub hidden: Vec<TypeId>,
    pub facts: Facts,
}

impl<'p> TypeInfo<'p> {
    /// Each field as it is written, with its type.
    pub fn typed(&self) -> impl Iterator<Item = (&'p ir::Field, &Ty)> {
        self.def.fields.iter().zip(&self.fields)
    }

    /// Whether a part of one of its fields' types passes `test`.
    pub fn has_field(&self, test: impl Fn(&Ty) -> bool) -> bool {
        self.fields.iter().any(|field| field.any(&test))
    }

    /// Whether its author has begun to adopt it.
    pub fn is_annotated(&self) -> bool {
        self.is_shardable || !self.def.declarations.is_empty()
    }
}

/// The other crates that a program can import from.
#[derive(Default)]
pub(crate) struct Crates {
    /// The root file of each library that is read.
    pub libraries: Vec<(String, FileId)>,
    /// Those that are built without candle, so that their types hold a tensor only as a type argument.
    pub tensorless: HashSet<String>,
    /// The program is one file of a crate, so `crate::` leads out of it.
    pub is_fragment: bool,
}

pub(crate) struct ImplInfo<'p> {
    pub def: &'p ir::Impl,
    pub scope: ScopeId,
    pub file: FileId,
    pub target: Ty,
    pub functions: Vec<FnId>,
}

pub(crate) struct TraitInfo<'p> {
    pub def: &'p ir::Trait,
    pub scope: ScopeId,
    pub functions: Vec<FnId>,
    pub implementors: Vec<TypeId>,
    /// Whether a type from outside the program implements it too.
    pub is_open: bool,
    /// Whether numbers implement it, and nothing else.
    pub is_numeric: bool,
}

pub(crate) struct FnInfo<'p> {
    pub def: &'p ir::Function,
    pub scope: ScopeId,
    pub file: FileId,
    pub owner: Option<ImplId>,
    signature: OnceCell<Signature>,
}

impl Program<'_> {
    /// Whether a macro wrote the code at this place.
    pub fn is_expanded(&self, file: FileId, span: ir::Span) -> bool {
        (self.files[file].expansions.iter())
            .any(|call| call.start <= span.start && span.end <= call.end)
    }

    /// The field of this name. Of twins under `#[cfg]`, it is one that holds tensors.
    pub fn field(&self, ty: TypeId, variant: usize, name: &str) -> Option<usize> {
        let info = &self.types[ty];
        let named = (0..info.fields.len()).filter(|at| {
            info.def.fields[*at].variant == variant && *info.def.fields[*at].name == *name
        });
        let holds = |at: &usize| self.facts(&info.fields[*at]).holds_any();
        named.clone().find(holds).or(named.max())
    }
}
