//! Declares fields `apart`: experts always, and other layers on request.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::choice::Choice;
use super::matrices;
use crate::apart::{Cause, FieldId, Judgement};
use crate::edit::{Code, Editor};
use crate::ids::TypeId;
use crate::lints;
use crate::program::reached_from;
use crate::report::Location;

/// `replaced` are the calls of candle's fused products that this round replaces. An error tells why a field that was
/// asked for by name cannot be declared.
pub(super) fn declare(
    editor: &mut Editor,
    choice: &Choice,
    replaced: &HashSet<Location>,
) -> Result<(), String> {
    let (code, program) = (editor.code, editor.code.program);
    let (verdicts, asked) = (code.verdicts(), &code.options.apart);
    let mut named = BTreeSet::new();
    for name in &asked.fields {
        named.extend(find(code, choice, name)?);
    }
    let is_matrix = |field| asked.all && matrices::is_in(program, field);
    let hosts = choice.types.keys().copied();
    let hosts = hosts.filter(|id| code.structure.stack[*id].is_none());
    let mut fields = BTreeSet::from_iter(hosts.flat_map(|id| verdicts.separable(id)));
    fields.extend(&named);
    fields.retain(|field| !is_declared(code, *field));
    let needs_experts = |field| !named.contains(&field) && !is_matrix(field);
    let mut safe = BTreeMap::new();
    for (field, judgement) in verdicts.judge(&Vec::from_iter(fields), needs_experts) {
        match objection(code, field, &judgement, replaced) {
            None => drop(safe.insert(field, judgement)),
            Some(reason) if named.contains(&field) => return Err(refusal(code, field, &reason)),
            Some(_) => {}
        }
    }
    let is_wanted = |field: &FieldId| named.contains(field) || safe[field].is_experts;
    let in_layers = in_layers(code, |field| safe.contains_key(&field) && is_wanted(&field));
    for (field @ (host, at), judgement) in &safe {
        if is_wanted(field) || in_layers.contains(host) && !matrices::is_wrapper(program, *host) {
            editor.mark_field(*host, *at, "#[shard(apart)]");
            judgement.impls.iter().for_each(|it| editor.route(*it));
        }
    }
    Ok(())
}

fn is_declared(code: &Code, (host, at): FieldId) -> bool {
    code.program.types[host].def.fields[at].apart
}

/// The layers of the stacks and their parts, less those that are only inside something that is or becomes apart.
fn in_layers(code: &Code, becomes_apart: impl Fn(FieldId) -> bool) -> HashSet<TypeId> {
    let program = code.program;
    let owners = (program.types.indices()).filter(|id| code.structure.stack[*id].is_some());
    let children = owners.flat_map(|id| program.children(id));
    let layers = children.filter_map(|(id, is_listed)| is_listed.then_some(id));
    reached_from(layers.collect(), |id| {
        let fields = program.types[id].fields.iter().enumerate();
        let kept =
            fields.filter(|(at, _)| !is_declared(code, (id, *at)) && !becomes_apart((id, *at)));
        Vec::from_iter(kept.flat_map(|(_, ty)| program.named_in(ty)))
    })
}

/// Why the fix does not declare a field.
fn objection(
    code: &Code,
    (host, _): FieldId,
    judgement: &Judgement,
    replaced: &HashSet<Location>,
) -> Option<String> {
    let (program, info) = (code.program, &code.program.types[host]);
    let mut hazards = judgement.hazards.iter();
    let hazard =
        hazards.find(|it| it.what.cause != Cause::Unplaced || !replaced.contains(&it.location));
    let mut blocks = judgement.impls.iter().map(|id| program.impls[*id].def);
    Some(match hazard {
        _ if info.def.is_split() => "its type is split, so it is placed by itself already".into(),
        _ if !info.def.derives || info.def.is_manual || program.is_expanded(info.file, info.def.head) => {
            "a macro writes its type, or that lists its members itself".into()
        }
        Some(hazard) => {
            let (what, help) = lints::words_on_apart(code.verdicts(), hazard.what.cause);
            let place = hazard.function.map_or(String::new(), |id| {
                let text = code.files[hazard.location.file].at(hazard.location);
                let (line, name) = (text.lines().next().unwrap_or(text), &program.functions[id].def.name);
                format!(", at `{line}` in `{name}`")
            });
            format!("{what}{place}; {help}")
        }
        None if !judgement.is_used => "nothing calls it".into(),
        None if blocks.any(|it| !it.shardable && !it.generics.is_empty()) => {
            "a generic impl calls it, whose callers may lack the `Shardable` bound that `#[shardable]` adds; \
            put that attribute on the impl yourself"
                .into()
        }
        None => return None,
    })
}

fn refusal(code: &Code, (host, at): FieldId, reason: &str) -> String {
    let info = &code.program.types[host];
    format!(
        "`{}.{}` in {} cannot be declared `apart`: {reason}",
        info.def.name,
        info.def.fields[at].name,
        code.files[info.file].path.display()
    )
}

/// The fields that `Type.field` or `module::Type.field` names.
fn find(code: &Code, choice: &Choice, name: &str) -> Result<Vec<FieldId>, String> {
    let types = &code.program.types;
    let (path, field) = name.rsplit_once('.').unwrap_or((name, ""));
    let (modules, ty) = path.rsplit_once("::").unwrap_or(("", path));
    let is_named = |id: &TypeId| {
        let file = code.files[types[*id].file].path.with_extension("");
        let module = file
            .parent()
            .filter(|_| file.ends_with("mod"))
            .unwrap_or(&file);
        *types[*id].def.name == *ty && module.ends_with(modules.replace("::", "/"))
    };
    let hosts = Vec::from_iter(choice.types.keys().copied().filter(is_named));
    let all = hosts
        .iter()
        .flat_map(|id| (0..types[*id].fields.len()).map(|at| (*id, at)));
    let name_of = |(id, at): FieldId| &*types[id].def.fields[at].name;
    let found = Vec::from_iter(all.clone().filter(|it| name_of(*it) == field));
    match (&hosts[..], &found[..]) {
        ([], _) => Err(format!(
            "`{name}` cannot be declared `apart`: no model in the selected code has a type `{path}`"
        )),
        (_, []) => Err(format!(
            "`{name}` cannot be declared `apart`: `{path}` has no such field; it has {}",
            Vec::from_iter(BTreeSet::from_iter(all.map(name_of))).join(", ")
        )),
        _ => Ok(found),
    }
}
