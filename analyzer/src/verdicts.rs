//! Runs the interpreter over each type's methods, and draws the conclusions.

use std::collections::{HashMap, HashSet};

use crate::attrs::Declaration;
use crate::flow::{self, At, Observations, Placement, Positions, Task};
use crate::foreign::Layer;
use crate::ir::{ExprKind, Receiver};
use crate::program::{Def, FileId, FnId, ImplId, Mode, Program, Structure, Ty, TypeId, reachable};
use crate::report::{self, FieldKind, Join, JoinKind, Location, Verdict};

/// The conclusions on a program, by type.
pub(crate) struct Verdicts<'a, 'p> {
    pub program: &'a Program<'p>,
    pub structure: Structure,
    pub seen: Vec<Observations>,
    pub types: Vec<report::Type>,
    placements: Vec<Placement>,
}

impl<'a, 'p> Verdicts<'a, 'p> {
    /// Analyses the types that `is_wanted` accepts, and those under them.
    pub fn of(
        program: &'a Program<'p>,
        is_wanted: impl Fn(TypeId) -> bool,
        checks_state: bool,
    ) -> Self {
        let structure = Structure::of(program);
        let count = program.types.len();
        let wanted: Vec<_> = (0..count)
            .filter(|id| is_wanted(*id) && concerns_tensors(program, *id))
            .collect();
        let wanted = if program.mode == Mode::Prove {
            wanted.into_iter().collect()
        } else {
            reachable(program, wanted, |_, _| true)
        };
        let placements = (0..count).map(|id| match &program.types[id] {
            info if info.def.is_split() => Placement::Split,
            info if info.is_shardable
                || !info.def.declarations.is_empty()
                || program.mode == Mode::Prove =>
            {
                Placement::Whole
            }
            _ if structure.stack[id].is_some() => Placement::Split,
            _ => Placement::Open,
        });
        let mut placements: Vec<_> = placements.collect();
        let mut seen: Vec<_> = (0..count).map(|_| Observations::default()).collect();
        let mut callers: HashMap<&str, Vec<FileId>> = HashMap::new();
        for (id, file) in program.files.iter().enumerate() {
            file.called
                .iter()
                .for_each(|name| callers.entry(name).or_default().push(id));
        }
        for id in program
            .children_first()
            .into_iter()
            .filter(|id| wanted.contains(id))
        {
            let checks_state = checks_state && placements[id] == Placement::Split;
            let task = Task {
                program,
                placements: &placements,
                subject: Some(id),
                checks_state,
                positions: &Positions::new(),
            };
            seen[id] = observe(task, id, &callers);
            if !seen[id].hazards.is_empty() {
                seen[id] = observe(
                    Task {
                        positions: &flow::stored_positions(task, id),
                        ..task
                    },
                    id,
                    &callers,
                );
            }
            if placements[id] == Placement::Open && !seen[id].joins.is_empty() {
                placements[id] = Placement::Whole;
            }
        }
        let types = (0..count)
            .map(|id| describe(program, &structure, id, &seen[id], wanted.contains(&id)))
            .collect();
        Self {
            program,
            structure,
            seen,
            types,
            placements,
        }
    }

    /// What code outside the models does with the children of `split` ones.
    pub fn callers(&self, is_wanted: impl Fn(FileId) -> bool) -> Observations {
        let program = self.program;
        let mut seen = Observations::default();
        if !program.types.iter().any(|info| info.def.is_split()) {
            return seen;
        }
        let makers = (0..program.functions.len())
            .filter(|id| program.facts(&program.signature(*id).output).split);
        let makers: HashSet<&str> = makers.map(|id| &*program.functions[id].def.name).collect();
        let helpers: HashSet<_> = self
            .seen
            .iter()
            .zip(&program.types)
            .filter(|(_, info)| info.def.is_split())
            .flat_map(|(seen, _)| &seen.visited)
            .collect();
        for (id, info) in program
            .functions
            .iter()
            .enumerate()
            .filter(|(_, info)| is_wanted(info.file) && info.def.body.is_some())
        {
            let owners = info
                .owner
                .map(|owner| program.impls[owner].target.candidates())
                .unwrap_or_default();
            let is_models = owners
                .iter()
                .any(|owner| program.types[*owner].is_shardable)
                && info.def.receiver != Receiver::None;
            let is_constructor = program.facts(&program.signature(id).output).weights
                && info.def.receiver == Receiver::None;
            let is_helper = info.def.is_private && helpers.contains(&id);
            if !(is_models || is_constructor || is_helper) && sees_model(program, id, &makers) {
                flow::run(
                    Task {
                        program,
                        placements: &self.placements,
                        subject: None,
                        checks_state: false,
                        positions: &Positions::new(),
                    },
                    id,
                    &mut seen,
                );
            }
        }
        seen
    }

    pub fn root(&self, root: TypeId) -> report::Root {
        let is_whole = |id: TypeId| {
            let ty = &self.types[id];
            !self.program.types[id].def.is_split()
                && (ty.verdict == Verdict::NoSplit || !ty.declared.is_empty())
        };
        let mut found = report::Root {
            ty: root,
            no_split_modules: Vec::new(),
            bridged: Vec::new(),
        };
        let (mut seen, mut pending) = (HashSet::new(), vec![root]);
        while let Some(id) = pending.pop() {
            if !seen.insert(id) || !self.types[id].holds_tensors {
                continue;
            }
            if is_whole(id) {
                found.no_split_modules.push(id);
                continue;
            }
            found
                .bridged
                .extend((!self.types[id].joins.is_empty()).then_some(id));
            pending.extend(
                self.program
                    .children(id)
                    .into_iter()
                    .rev()
                    .map(|(child, _)| child),
            );
        }
        found
    }
}

/// Whether a type is worth analysing. Most types of most crates only hold others that are not known.
fn concerns_tensors(program: &Program, id: TypeId) -> bool {
    let info = &program.types[id];
    info.is_shardable
        || !info.def.declarations.is_empty()
        || info.facts.tensors
        || has_tensor_methods(program, id)
}

fn has_tensor_methods(program: &Program, id: TypeId) -> bool {
    let mut functions = program.types[id].functions.iter();
    functions.any(|function| {
        program.functions[*function].def.receiver != Receiver::None
            && program.handles_tensors(*function)
    })
}

/// Whether a function is given a `split` model, or calls one of the `makers` of one.
fn sees_model(program: &Program, function: FnId, makers: &HashSet<&str>) -> bool {
    let info = &program.functions[function];
    let this = info.owner.map(|owner| &program.impls[owner].target);
    let is_given = program
        .signature(function)
        .parameters
        .iter()
        .chain(this)
        .any(|ty| program.facts(ty).split);
    let makes = |def: &Def| matches!(def, Def::Function(maker) if program.facts(&program.signature(*maker).output).split);
    is_given
        || info.def.body.as_ref().is_some_and(|body| {
            body.any(&mut |expr| match &expr.kind {
                ExprKind::Path(path) => {
                    makers.contains(path.last())
                        && program
                            .resolve(info.scope, &path.segments)
                            .iter()
                            .any(makes)
                }
                ExprKind::Method(call) => makers.contains(&*call.name),
                _ => false,
            })
        })
}

fn observe(task: Task, id: TypeId, callers: &HashMap<&str, Vec<FileId>>) -> Observations {
    let program = task.program;
    let info = &program.types[id];
    let mut seen = Observations::default();
    let methods = info.functions.iter().copied().filter(|function| {
        program.functions[*function].def.receiver != Receiver::None
            && !program.is_constructor(*function)
    });
    // A private method that only its siblings call is judged by what they give it.
    let (entries, helpers): (Vec<FnId>, Vec<FnId>) = methods.partition(|function| {
        let function = &program.functions[*function];
        let mut files = callers.get(&*function.def.name).into_iter().flatten();
        let is_called =
            files.any(|file| *file == function.file || program.encloses(function.file, *file));
        !function.def.is_private
            || is_called
            || !program.files[function.file]
                .called_on_self
                .contains(&function.def.name)
    });
    let mut done: HashSet<_> = entries.iter().copied().collect();
    entries
        .iter()
        .for_each(|function| flow::run(task, *function, &mut seen));
    if program.mode == Mode::Prove {
        return seen;
    }
    for function in helpers {
        if !seen.visited.contains(&function) && done.insert(function) {
            flow::run(task, function, &mut seen);
        }
    }
    while let Some(function) = seen.recursive.pop() {
        if done.insert(function) {
            flow::run(task, function, &mut seen);
        }
    }
    let in_impls = info.impls.iter().flat_map(|id| {
        program.impls[*id]
            .def
            .macros
            .iter()
            .map(|span| Location::new(program.impls[*id].file, *span))
    });
    let in_module = program.macros.iter().filter(|(scope, (_, names))| {
        *scope == info.scope && info.facts.weights && names.contains(&info.def.name)
    });
    for location in in_impls.chain(in_module.map(|(_, (span, _))| Location::new(info.file, *span)))
    {
        let what = format!("a macro may write methods of `{}`", info.def.name);
        seen.joins.push(At {
            function: None,
            location,
            what: Join::unseen(&what, location),
        });
        seen.unknowns.push(At {
            function: None,
            location,
            what,
        });
    }
    seen.joins
        .sort_by_key(|join| (join.location.file, join.location.end, join.location.start));
    seen
}

fn describe(
    program: &Program,
    structure: &Structure,
    id: TypeId,
    seen: &Observations,
    is_analysed: bool,
) -> report::Type {
    let info = &program.types[id];
    let at = |span| Location::new(info.file, span);
    let joins: Vec<Join> = seen.joins.iter().map(|join| join.what.clone()).collect();
    let needs_split = structure.stack[id].is_some();
    let named = [
        (JoinKind::Attention, Declaration::Attention),
        (JoinKind::Residual, Declaration::Residual),
    ];
    let mut inferred: Vec<_> = named
        .into_iter()
        .filter(|(kind, _)| joins.iter().any(|join| join.kind == *kind))
        .map(|(_, declaration)| declaration)
        .collect();
    if needs_split {
        inferred = vec![Declaration::Split];
    } else if !info.facts.weights {
        inferred.clear();
    } else if inferred.is_empty() && (!joins.is_empty() || structure.list(program, id).is_some()) {
        inferred.push(Declaration::NoSplit);
    }
    let field = |(field, ty): (&crate::ir::Field, &Ty)| {
        let mut types = Vec::new();
        program.each_named(ty, false, &mut |id, _| types.push(id));
        report::Field {
            name: field.name.to_string(),
            location: at(field.span),
            type_location: at(field.type_span),
            kind: field_kind(ty),
            types,
            holds_tensors: program.facts(ty).tensors,
            skip: field.skip,
            follow: field.follow,
        }
    };
    let implementation = |id: &ImplId| {
        let info = &program.impls[*id];
        report::Impl {
            head: Location::new(info.file, info.def.head),
            is_shardable: info.def.shardable,
            calls_children: info
                .functions
                .iter()
                .any(|function| calls_children(program, *function, seen)),
        }
    };
    report::Type {
        name: info.def.name.to_string(),
        location: at(info.def.name_span),
        head: at(info.def.head),
        is_shardable: info.is_shardable,
        holds_tensors: info.facts.holds_any(),
        is_analysed: is_analysed && (info.facts.holds_any() || has_tensor_methods(program, id)),
        has_weights: info.facts.weights,
        declared: info
            .def
            .declarations
            .iter()
            .map(|(declaration, span)| (*declaration, at(*span)))
            .collect(),
        inferred,
        verdict: if joins.is_empty() || needs_split {
            Verdict::Split
        } else {
            Verdict::NoSplit
        },
        joins,
        stack: structure.stack[id],
        fields: info
            .def
            .fields
            .iter()
            .zip(&info.fields)
            .map(field)
            .collect(),
        impls: info.impls.iter().map(implementation).collect(),
    }
}

/// Whether `#[shardable]` changes what the function does.
fn calls_children(program: &Program, function: FnId, seen: &Observations) -> bool {
    seen.routing.contains(&function)
        || program.functions[function].def.has_routes && program.handles_tensors(function)
}

fn field_kind(ty: &Ty) -> FieldKind {
    let own = match ty {
        Ty::Unknown => FieldKind::Unknown,
        Ty::Inert => FieldKind::Inert,
        Ty::Layer(Layer::Closures) => FieldKind::Closures,
        Ty::Layer(Layer::Hidden) => FieldKind::Hidden,
        Ty::Bounded(_) => FieldKind::Bounded,
        _ => FieldKind::Shardable,
    };
    ty.parts().iter().map(field_kind).fold(own, FieldKind::max)
}
