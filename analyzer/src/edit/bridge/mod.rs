//! Writes the bridge for a join: each operand moves to the device of one of them.
//!
//! The fix sees no types, so it writes only forms that compile whichever way a value is held.

mod errors;
mod parts;
mod site;
mod untyped;
mod writer;

use std::ops::Range;

use self::parts::{Form, Part, Passing};
use self::site::Site;
use self::writer::Writer;
use super::changes::Edit;
use super::code::Code;
use crate::ids::FnId;
use crate::ir::{Expr, ExprKind};
use crate::report::{Join, JoinKind, Purpose};

/// Why a join cannot be bridged, as the end of a sentence.
pub(super) type Obstacle = &'static str;

/// The edits for one join.
pub(super) struct Bridge {
    /// All the code that they depend on.
    pub extent: Range<usize>,
    pub edits: Vec<Edit>,
}

/// `names` are the variables that other bridges of this round bring in.
pub(super) fn write(
    code: &Code,
    function: FnId,
    join: &Join,
    names: &mut Vec<(FnId, String)>,
) -> Result<Bridge, Obstacle> {
    const UNSEEN: Obstacle =
        "the values meet inside a macro or a callback, where no bridge can be written";
    let site = Site::find(code, function, &join.location.range()).ok_or(UNSEEN)?;
    let parts = parts::of(&site, join).ok_or(UNSEEN)?;
    let is_candles = parts::is_candles(&site, join);
    if !is_candles && join.inner.is_none() && parts.iter().any(Part::is_on_host) {
        return Err(
            "code that cannot be seen is given a tensor on the host, and may need it there",
        );
    }
    let unwrap = site
        .unwrapping(is_candles)
        .ok_or("a bridge can fail, and this code returns no `Result`")?;
    if parts.iter().any(|part| {
        site.lacks_type(part.value)
            && (part.form != Form::Tensor || !site.layout.text.contains("Tensor"))
    }) {
        return Err("it is in a closure whose parameters have no types; write those");
    }
    let target = target(join, &parts)?;
    let stays = &parts[target];
    if stays.form == Form::Child && !stays.operand.is_opaque && site.may_lack_runtime {
        return Err(
            "only `shardable`, which is optional here, can tell the child's device; call it as `self.child.method(..)`",
        );
    }
    // A helper may need a value on the host. If it does not, the join remains and is reported.
    let is_moved = |at: usize| {
        parts[at].form == Form::List
            || at != target
                && !parts[at].operand.is_beside(stays.operand)
                && !(join.inner.is_some() && parts[at].is_on_host())
    };
    let moved: Vec<usize> = (0..parts.len()).filter(|at| is_moved(*at)).collect();
    if moved.iter().all(|at| is_bridged(parts[*at].value)) {
        return Err("its values may still be apart after one; do this in a method of a whole type");
    }

    // Rust cannot call a method on such a value. Only `#[shardable]` rewrites the call to a form that needs no type.
    let is_untyped = |at: &usize| untyped::is_untyped(site.body(), parts[*at].value);
    if site.may_lack_runtime && moved.iter().any(is_untyped) {
        return Err(
            "without `shardable`, it needs the type of a variable that starts empty; write that in its `let`",
        );
    }

    let mut writer = Writer::new(site, unwrap, names);
    let device = writer.device(&parts, target)?;
    for (at, part) in parts.iter().enumerate() {
        if moved.contains(&at) {
            writer.cross(part, &device)?;
        } else if part.passing == Passing::Listed
            || at == target
                && part.passing == Passing::Owned
                && matches!(part.form, Form::Tensor | Form::Fallible)
                && moved.iter().any(|later| *later > at)
        {
            writer.duplicate(part);
        }
    }
    Ok(writer.finish())
}

/// The part that stays where it is.
fn target(join: &Join, parts: &[Part]) -> Result<usize, Obstacle> {
    let mut children = (0..parts.len()).filter(|at| parts[*at].form == Form::Child);
    let child = children.next();
    if children.next().is_some() || child.is_none() && join.kind == JoinKind::Unrouted {
        return Err(
            "it reaches a child in a way that `#[shardable]` does not route; call the child as `self.child.method(..)`",
        );
    }
    if parts.iter().any(|part| part.form == Form::Other) {
        return Err("one of the values is not a plain tensor; pass its tensors one by one");
    }
    if join.purpose == Purpose::Write {
        return if join.inner.is_none() && child.is_none() {
            Ok(0)
        } else {
            Err("a helper writes into one of the values, and would write into a copy")
        };
    }
    if let Some(child) = child {
        return Ok(child);
    }
    let tells_device = |part: &Part| matches!(part.form, Form::Tensor | Form::Fallible);
    let wanted = parts
        .iter()
        .rposition(|part| std::ptr::eq(part.operand, &join.operands[join.target]));
    let found = wanted
        .filter(|at| tells_device(&parts[*at]))
        .or_else(|| parts.iter().rposition(tells_device));
    let found = found.or_else(|| parts.iter().position(|part| part.form == Form::Device));
    found
        .or((parts.len() == 1 && parts[0].form == Form::List).then_some(0))
        .ok_or("none of the values is sure to have a device")
}

fn is_bridged(expr: &Expr) -> bool {
    match &expr.kind {
        ExprKind::Try(inner) => is_bridged(inner),
        ExprKind::Closure(closure) => is_bridged(&closure.body),
        ExprKind::Method(call) => match &*call.name {
            "to_device" => true,
            "map" => call.arguments.iter().any(is_bridged),
            "unwrap" | "collect" | "transpose" | "as_ref" => is_bridged(&call.receiver),
            _ => false,
        },
        _ => false,
    }
}
