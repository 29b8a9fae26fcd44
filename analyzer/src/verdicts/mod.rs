//! Evaluates each type's methods, children first, and draws the conclusions.

mod callers;
mod describe;
mod methods;

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use index_vec::IndexVec;

use self::describe::{describe, has_tensor_methods};
use crate::apart::{self, FieldId, Judgement};
use crate::flow::{Division, Task, Viewpoint};
use crate::ids::{FileId, FnId, TypeId};
use crate::observers::Observations;
use crate::program::{Program, Structure};
use crate::report;
use crate::trace::captures::{self, Captures};

/// The conclusions on a program, by type.
pub(crate) struct Verdicts<'a, 'p> {
    pub program: &'a Program<'p>,
    pub structure: Rc<Structure>,
    pub seen: IndexVec<TypeId, Observations>,
    pub types: IndexVec<TypeId, report::Type>,
    placements: IndexVec<TypeId, Division>,
    gathered: HashMap<FnId, bool>,
    captures: OnceCell<HashMap<TypeId, Captures>>,
    apart: OnceCell<BTreeMap<FieldId, Judgement>>,
}

impl<'a, 'p> Verdicts<'a, 'p> {
    /// Analyses the types that `is_wanted` accepts, and those under them.
    pub fn of(program: &'a Program<'p>, is_wanted: impl Fn(TypeId) -> bool) -> Self {
        let structure = Rc::new(Structure::of(program));
        let is_wanted = |id: &TypeId| is_wanted(*id) && concerns_tensors(program, &structure, *id);
        let wanted = program.under(program.types.indices().filter(is_wanted));
        Self::exactly(program, structure, &wanted)
    }

    /// Analyses these types alone.
    pub fn exactly(
        program: &'a Program<'p>,
        structure: Rc<Structure>,
        wanted: &HashSet<TypeId>,
    ) -> Self {
        let placements = (program.types.iter_enumerated()).map(|(id, info)| match info {
            _ if info.def.is_split() => Division::Split,
            _ if info.is_annotated() => Division::Whole,
            _ if structure.stack[id].is_some() => Division::Split,
            _ => Division::Open,
        });
        let mut verdicts = Self {
            program,
            seen: program.types.iter().map(|_| <_>::default()).collect(),
            types: IndexVec::new(),
            placements: placements.collect(),
            gathered: HashMap::new(),
            captures: OnceCell::new(),
            apart: OnceCell::new(),
            structure,
        };
        let mut callers: HashMap<&str, Vec<FileId>> = HashMap::new();
        for (id, file) in program.files.iter_enumerated() {
            file.called
                .iter()
                .for_each(|name| callers.entry(name).or_default().push(id));
        }
        for id in (program.children_first().into_iter()).filter(|id| wanted.contains(id)) {
            let seen = methods::observe(verdicts.task(Viewpoint::Methods(id)), id, &callers);
            if verdicts.placements[id] == Division::Open && !seen.joins.found.is_empty() {
                verdicts.placements[id] = Division::Whole;
            }
            // Where a default method's result is depends on the type that runs it.
            let gathered = seen.coverage.gathered.iter().copied();
            (verdicts.gathered)
                .extend(gathered.filter(|(id, _)| program.functions[*id].owner.is_some()));
            verdicts.seen[id] = seen;
        }
        verdicts.describe(wanted);
        verdicts
    }

    /// Draws the conclusions from what has been seen.
    pub fn describe(&mut self, analysed: &HashSet<TypeId>) {
        let (program, structure) = (self.program, &self.structure);
        let described = |(id, seen)| describe(program, structure, id, seen, analysed.contains(&id));
        self.types = self.seen.iter_enumerated().map(described).collect();
    }

    pub fn task<'t>(&'t self, viewpoint: Viewpoint<'t>) -> Task<'t, 'p> {
        Task {
            program: self.program,
            placements: &self.placements,
            gathered: &self.gathered,
            viewpoint,
        }
    }

    /// What the closures and opaque values of a type hold.
    pub fn captures(&self, id: TypeId) -> Captures {
        let all = self.captures.get_or_init(|| captures::all(self.program));
        all.get(&id).cloned().unwrap_or_default()
    }

    /// The fields of whole types that are declared `apart`.
    pub fn apart(&self) -> &BTreeMap<FieldId, Judgement> {
        self.apart.get_or_init(|| {
            let mut fields = Vec::new();
            for (id, info) in self.program.types.iter_enumerated() {
                let declared = (0..info.fields.len()).filter(|at| info.def.fields[*at].apart);
                fields.extend(declared.filter(|_| !info.def.is_split()).map(|at| (id, at)));
            }
            self.judge(&fields, |_| false)
        })
    }

    /// Drops each hazard of an `apart` field that is only a guess about code out of sight.
    pub fn keep_proven_hazards(&mut self) {
        self.apart();
        for ((host, _), judgement) in self.apart.get_mut().into_iter().flatten() {
            judgement.hazards.retain(|hazard| hazard.what.is_proven);
            // An outer type may be taken to call the field only because a name is the same.
            (judgement.impls).retain(|id| self.program.types[*host].impls.contains(id));
        }
    }

    /// The fields that may be declared `apart`, as far as their types and their hosts tell.
    pub fn separable(&self, host: TypeId) -> impl Iterator<Item = FieldId> {
        let info = &self.program.types[host];
        let is_host = self.placements[host] != Division::Split
            && !info.def.is_manual
            && info.is_shardable == info.def.derives;
        let fields = (0..info.fields.len()).map(move |at| (host, at));
        fields.filter(move |field| is_host && apart::form(self.program, *field).is_some())
    }

    /// See [`apart::judge`].
    pub fn judge(
        &self,
        fields: &[FieldId],
        needs_experts: impl Fn(FieldId) -> bool,
    ) -> BTreeMap<FieldId, Judgement> {
        let task = self.task(Viewpoint::Function);
        apart::judge(task, &self.seen, fields, needs_experts)
    }

    /// Works out which fields of the analysed types can be placed apart.
    pub fn infer_apart(&mut self) {
        let hosts = self
            .types
            .indices()
            .filter(|id| self.types[*id].is_analysed);
        let fields = Vec::from_iter(hosts.flat_map(|id| self.separable(id)));
        for ((host, at), judgement) in self.judge(&fields, |_| false) {
            let field = &mut self.types[host].fields[at];
            field.allows_apart = judgement.is_allowed();
            field.is_experts = judgement.is_experts;
        }
    }

    pub fn root(&self, root: TypeId) -> report::Root {
        let is_whole = |id: TypeId| {
            let ty = &self.types[id];
            !self.program.is_split(id)
                && (ty.verdict == report::Verdict::NoSplit || !ty.declared.is_empty())
        };
        let mut found = report::Root {
            ty: root.index(),
            no_split_modules: Vec::new(),
            bridged: Vec::new(),
            list: None,
        };
        let (mut seen, mut pending) = (HashSet::new(), vec![root]);
        while let Some(id) = pending.pop() {
            if !seen.insert(id) || !self.types[id].holds_tensors {
                continue;
            }
            if is_whole(id) {
                found.no_split_modules.push(id.index());
                continue;
            }
            (found.bridged).extend((!self.types[id].joins.is_empty()).then_some(id.index()));
            pending.extend(self.program.children(id).iter().rev().map(|child| child.0));
        }
        found
    }
}

/// Whether a type is worth analysing: it is a model or a part of one, or it computes with a table or with state.
fn concerns_tensors(program: &Program, structure: &Structure, id: TypeId) -> bool {
    let info = &program.types[id];
    info.is_annotated()
        || structure.models.contains(&id)
        || !info.facts.weights
            && !info.is_builder
            && has_tensor_methods(program, id)
            && (info.facts.tensors || !program.methods(id, "forward").is_empty())
}
