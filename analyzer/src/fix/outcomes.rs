//! What became of each model.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use super::options::FixOptions;
use crate::edit::Code;
use crate::ir;
use crate::library::Layer;
use crate::lints;
use crate::program::{Def, Program, Ty, TypeId, reachable};
use crate::report::{Finding, Level};
use crate::verdicts::under;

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
pub(super) fn of_models(
    code: &Code,
    options: &FixOptions,
    kept_whole: &BTreeMap<TypeId, String>,
) -> Vec<FixedModel> {
    let types = &code.program.types;
    let mut denied = HashMap::new();
    let mut first_denied = |root| {
        let mut parts = Vec::from_iter(under(code.program, vec![root]));
        parts.sort_by_key(|id| (*id != root, *id));
        parts.into_iter().find_map(|id| {
            let mut is_denied = |finding: &Finding| {
                finding.lint.level == Level::Deny && !options.ignores(finding.lint.name)
            };
            let first = denied.entry(id).or_insert_with(|| {
                lints::of_type(code.verdicts(), id)
                    .into_iter()
                    .find(&mut is_denied)
            });
            first.as_ref().map(|finding| {
                format!(
                    "{} (`{}`); {}",
                    finding.message, finding.lint.name, finding.help
                )
            })
        })
    };
    let roots = code.structure.roots.iter();
    let mut models: Vec<_> = roots
        .filter(|id| code.files[types[**id].file].is_reported)
        .map(|&id| {
            let (file, (mut outcome, mut remark)) =
                (&code.files[types[id].file], judge(code, id, kept_whole));
            if let Some(finding) = (outcome <= Outcome::PartlySplit)
                .then(|| first_denied(id))
                .flatten()
            {
                (outcome, remark) = (Outcome::Unproven, format!("{finding}. {remark}"));
            }

            FixedModel {
                name: types[id].def.name.to_string(),
                path: file.path.clone(),
                line: file.position(types[id].def.name_span.start as usize).0,
                outcome,
                remark,
            }
        })
        .collect();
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
    // From the root down, the first type that keeps a stack on one device, and whether any stack is free of those.
    let (mut trapping, mut layers, mut pending) = (None, Vec::new(), vec![root]);
    let mut seen = vec![root];
    while let Some(id) = pending.pop() {
        if !program.types[id].def.is_split() {
            trapping = trapping.or(stacks[id].map(|_| id));
            continue;
        }
        let fields = &program.types[id].fields;
        let is_list = |ty: &Ty| {
            matches!(ty, Ty::Many(..)) && (program.facts(ty).weights || ty.any(&is_hidden))
        };
        layers.extend(
            (0..fields.len())
                .filter(|at| fields[*at].any(&is_list))
                .map(|at| (id, at)),
        );
        for (child, _) in program
            .children(id)
            .into_iter()
            .rev()
            .filter(|(_, listed)| !listed)
        {
            if !seen.contains(&child) {
                seen.push(child);
                pending.push(child);
            }
        }
    }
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

fn is_hidden(ty: &Ty) -> bool {
    matches!(
        ty,
        Ty::Layer(Layer::Opaque | Layer::Closures | Layer::Hidden)
    )
}

/// `lists` are the fields that hold the model's layers.
fn offload(program: &Program, lists: &[(TypeId, usize)]) -> String {
    let mut layers = Vec::new();
    for (owner, at) in lists {
        program.each_named(&program.types[*owner].fields[*at], false, &mut |id, _| {
            layers.push(id)
        });
    }
    let mut inside = Vec::from_iter(reachable(program, layers, |_, _| true));
    inside.sort_unstable();
    let fields = (inside.into_iter())
        .flat_map(|id| (0..program.types[id].fields.len()).map(move |at| (id, at)));
    let hides = |(id, at): &(TypeId, usize)| {
        let (info, field) = (&program.types[*id], &program.types[*id].def.fields[*at]);
        let is_candles = |def: &Def| {
            matches!(def, Def::Foreign { krate, name: "QTensor" | "QMatMul", .. }
                if *krate != "shardable")
        };
        let keeps_blocks = field.ty.any(&|ty| {
            matches!(ty, ir::Type::Path(path) if program.resolve(info.scope, &path.segments).iter().any(is_candles))
        });
        (keeps_blocks || info.fields[*at].any(&is_hidden)) && !field.skip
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
