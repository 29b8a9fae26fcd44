//! What became of each model.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use crate::edit::Code;
use crate::ids::{FileId, FnId, TypeId};
use crate::lints;
use crate::program::{Def, Program, Ty, reached_from};
use crate::report::{Finding, Level, Location};

/// A model in the reported files, as the fix leaves it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FixedModel {
    /// The name of its type.
    pub name: String,
    /// The file that defines it.
    pub path: PathBuf,
    /// Its line in that file once that is fixed, from 1.
    pub line: usize,
    /// How far it can be placed.
    pub outcome: Outcome,
    /// Unless it is split, the first cause and what to do. Then, whether it can be offloaded.
    pub remark: String,
}

/// How far a model can be placed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Outcome {
    /// Each of its stacks of layers can be spread over devices.
    Split,
    /// Some can, and others stay on one device each.
    PartlySplit,
    /// It is split, but the lint denies something in it that the fix cannot mend.
    Unproven,
    /// It can be loaded, on one device.
    Whole,
    /// It is not `Shardable`.
    Left,
}

/// `kept_whole` has the reason for each type that could not be split.
pub(super) fn of_models(code: &Code, kept_whole: &BTreeMap<TypeId, String>) -> Vec<FixedModel> {
    let (program, types) = (code.program, &code.program.types);
    let is_reported = |file: FileId| code.files[file].is_reported;
    let is_denied = |finding: &Finding| {
        finding.lint.level == Level::Deny && !code.options.ignores(finding.lint.name)
    };
    let (all, mut denied) = (OnceCell::new(), HashMap::new());
    let mut first_denied = |id: TypeId| {
        // A free function that takes the type first is as much its code as a method is.
        let runs = |function: &FnId| {
            let first = program.signature(*function).parameters.first();
            program.functions[*function].owner.is_none()
                && first.is_some_and(|ty| ty.candidates().contains(&id))
        };
        let in_function = |function: FnId| {
            let (info, all) = (
                &program.functions[function],
                all.get_or_init(|| lints::run(code.verdicts(), &is_reported)),
            );
            let body = Location::new(info.file, info.def.body.as_ref()?.span);
            let is_inside = |at: Location| at.file == body.file && body.range().contains(&at.start);
            all.iter()
                .find(|it| is_denied(it) && is_inside(it.location))
                .cloned()
        };
        let first = denied.entry(id).or_insert_with(|| {
            let own = lints::of_type(code.verdicts(), id)
                .into_iter()
                .find(is_denied);
            let functions = program
                .functions
                .indices()
                .filter(|_| types[id].def.is_split());
            own.or_else(|| functions.filter(runs).find_map(in_function))
        });
        (first.as_ref()).map(|it| format!("{} (`{}`); {}", it.message, it.lint.name, it.help))
    };
    let mut models = Vec::new();
    for &id in (code.structure.roots.iter()).filter(|id| is_reported(types[**id].file)) {
        let (mut outcome, mut remark) = judge(code, id, kept_whole);
        let mut parts = Vec::from_iter(program.under([id]));
        parts.sort_by_key(|part| (*part != id, *part));
        if outcome <= Outcome::PartlySplit
            && let Some(finding) = parts.into_iter().find_map(&mut first_denied)
        {
            (outcome, remark) = (Outcome::Unproven, format!("{finding}. {remark}"));
        }
        let file = &code.files[types[id].file];
        models.push(FixedModel {
            name: types[id].def.name.to_string(),
            path: file.path.clone(),
            line: file.position(types[id].def.name_span.start as usize).0,
            outcome,
            remark,
        });
    }
    models.sort_by(|one, other| {
        (one.outcome, &one.path, one.line).cmp(&(other.outcome, &other.path, other.line))
    });
    models
}

fn judge(code: &Code, root: TypeId, kept_whole: &BTreeMap<TypeId, String>) -> (Outcome, String) {
    let (program, stacks) = (code.program, &code.structure.stack);
    if !program.types[root].is_shardable {
        let cause = "a macro writes it; put the derive and the attributes in the macro";
        return (Outcome::Left, cause.into());
    }
    // A plan cuts only inside the split types that lead down from the root.
    let is_split = |id: TypeId| program.is_split(id);
    let mut cut = Vec::from_iter(reached_from(vec![root], |id| {
        let children = program.children(id).into_iter();
        children.filter_map(move |(child, is_listed)| (is_split(id) && !is_listed).then_some(child))
    }));
    cut.sort_unstable();
    let trapping = (cut.iter().copied()).find(|id| !is_split(*id) && stacks[*id].is_some());
    let is_list = |ty: &Ty| {
        matches!(ty, Ty::Many(..)) && (program.facts(ty).weights || ty.any(&Ty::hides_tensors))
    };
    let layers: Vec<_> = fields_of(program, cut.into_iter().filter(|id| is_split(*id)))
        .filter(|(id, at)| program.types[*id].fields[*at].any(&is_list))
        .collect();
    let cause = trapping.map(|id| {
        let name = &program.types[id].def.name;
        match kept_whole.get(&id) {
            Some(reason) => format!("`{name}` stays whole until this is mended: {reason}"),
            None => format!(
                "`{name}` is meant to be whole; remove its `allow(trapped_stack)` or \
                its manual `Shardable` to split it"
            ),
        }
    });
    match cause {
        Some(cause) if layers.is_empty() => {
            (Outcome::Whole, format!("{cause}. It cannot be offloaded"))
        }
        Some(cause) => (
            Outcome::PartlySplit,
            format!("{cause}. {}", offload(program, &layers)),
        ),
        None if program.types[root].def.is_split() => (Outcome::Split, offload(program, &layers)),
        None => (
            Outcome::Whole,
            "it has no list of layers to cut between. It cannot be offloaded".into(),
        ),
    }
}

fn fields_of(
    program: &Program,
    types: impl IntoIterator<Item = TypeId>,
) -> impl Iterator<Item = (TypeId, usize)> {
    (types.into_iter()).flat_map(|id| (0..program.types[id].fields.len()).map(move |at| (id, at)))
}

/// `lists` are the fields that hold the model's layers.
fn offload(program: &Program, lists: &[(TypeId, usize)]) -> String {
    let layers =
        (lists.iter()).flat_map(|(id, at)| program.named_in(&program.types[*id].fields[*at]));
    let mut inside = Vec::from_iter(program.inside(layers));
    inside.sort_unstable();
    let fields = fields_of(program, inside);
    let hides = |(id, at): &(TypeId, usize)| {
        let (info, field) = (&program.types[*id], &program.types[*id].def.fields[*at]);
        let is_candles = |def: &Def| {
            matches!(def, Def::Foreign { krate, name: "QTensor" | "QMatMul", .. }
                if *krate != "shardable")
        };
        let keeps_blocks = (program.defs_in(info.scope, &field.ty).iter()).any(is_candles);
        (keeps_blocks || info.fields[*at].any(&Ty::hides_tensors)) && !field.skip
    };
    match lists.iter().copied().chain(fields).find(hides) {
        None => "It can be offloaded".into(),
        Some((id, at)) => {
            let def = program.types[id].def;
            format!(
                "A layer that has weights in `{}.{}` cannot be offloaded, since those are hidden, \
                 or are quantized in a type of candle's",
                def.name, def.fields[at].name
            )
        }
    }
}
