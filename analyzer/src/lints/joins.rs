//! What the lints on joins have in common.

use super::check::Check;
use crate::report::{Finding, Join, JoinKind, Lint, Origin, OriginKind, Shape, Subject};

/// The joins of a `split` type are shared out among four lints.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Family {
    Unseen,
    Unrouted,
    Weight,
    Values,
}

fn family_of(join: &Join) -> Family {
    let is_weight = |origin: &&Origin| origin.kind == OriginKind::Weight;
    match join.kind {
        _ if join.operands.is_empty() => Family::Unseen,
        JoinKind::Unrouted => Family::Unrouted,
        _ if join.origins().iter().any(is_weight) => Family::Weight,
        _ => Family::Values,
    }
}

/// Writes the bridge for a join.
pub(super) fn fix(finding: &Finding, editor: &mut crate::edit::Editor) -> crate::edit::Mended {
    match finding.subject {
        Subject::Join(id, at) => editor.bridge(&editor.code.verdicts().seen[id].joins.found[at]),
        _ => Ok(()),
    }
}

/// Reports each join of a `split` type that is of this family. `words` gives the message and the help.
pub(super) fn report(
    check: &mut Check,
    lint: &'static Lint,
    family: Family,
    words: impl Fn(&str, &Join) -> (String, String),
) {
    if !check.is_split() {
        return;
    }
    for (at, join) in check.seen.joins.found.iter().enumerate() {
        if family_of(&join.what) == family {
            let (message, help) = words(&check.ty.name, &join.what);
            let finding = lint.finding(join.location, message).help(help);
            let finding = explained(finding, &join.what).about(Subject::Join(check.id.index(), at));
            let fields = Vec::from_iter(join.what.origins().iter().filter_map(|it| it.field));
            check.report(finding, join.function, &fields);
        }
    }
}

pub(super) fn unbridged(owner: &str, join: &Join) -> String {
    let (kind, reason) = (join.kind.name(), join.reason());
    format!("unbridged {kind} join in split `{owner}`: {reason}")
}

/// Adds where a join's values come from, and a cut that fails.
pub(super) fn explained(mut finding: Finding, join: &Join) -> Finding {
    let label = match join.operands.is_empty() {
        true => "not analysed".into(),
        false => format!("{} join", join.kind.name()),
    };
    match finding.location == join.location {
        true => finding.label = label,
        false => finding.related.push((join.location, label)),
    }
    finding.cut = cut(join);
    let placed = (join.origins().into_iter()).filter(|origin| origin.kind != OriginKind::Host);
    finding
        .related(placed.map(|origin| (origin.location, origin.describe())))
        .related(join.inner.zip(Some("they meet here")))
}

/// A placement that puts two of a join's values apart.
fn cut(join: &Join) -> Option<String> {
    let target = join.operands.get(join.target)?.origins.last()?;
    let others = (join.operands.iter().enumerate())
        .filter(|(at, _)| *at != join.target || join.operands.len() == 1);
    let others: Vec<_> = others.flat_map(|(_, operand)| &operand.origins).collect();
    let other = others
        .iter()
        .find(|other| other.name != target.name)
        .or(others.first())?;
    let unit = |origin: &Origin, element: &str| {
        let name = origin.name.replace("[_]", element);
        match origin.kind {
            OriginKind::Argument => format!("the argument `{name}`"),
            OriginKind::Unknown => origin.describe(),
            _ => format!("`{name}`"),
        }
    };
    Some(match (other.kind, target.kind) {
        (OriginKind::Host, _) => format!("{} on GPU 0", unit(target, "[0]")),
        // One name for two values: the parts of an argument, or what something gave at two times.
        _ if other.name == target.name && !target.is_element => match target.kind {
            OriginKind::Argument | OriginKind::State => {
                format!("the tensors in {} on different GPUs", unit(target, ""))
            }
            OriginKind::Output => format!(
                "the results of {} on different GPUs, as they may be unless it is whole and holds a weight",
                unit(target, "")
            ),
            _ => return None,
        },
        _ => format!(
            "{} on GPU 0 and {} on GPU 1",
            unit(other, "[0]"),
            unit(target, "[1]")
        ),
    })
}

/// How to bridge a join.
pub(super) fn bridge(join: &Join) -> String {
    let Some(target) = join.operands.get(join.target) else {
        return String::new();
    };
    match (target.origins.last(), join.operands.len(), target.shape) {
        (_, 1, Shape::List) => {
            "move each element to one device first, with `.to_device(last.device())?`".into()
        }
        (Some(origin), 2.., _) => format!(
            "move the other values to the device of {}, with `a.to_device(b.device())?`",
            origin.describe().replace("a value on the device of ", "")
        ),
        _ => "move the values to one device first, with `a.to_device(b.device())?`".into(),
    }
}
