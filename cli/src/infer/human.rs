//! The inferred sets, for people.

use std::collections::HashSet;

use shardable_analyzer::Analysis;
use shardable_analyzer::report::{Join, Root, Type};

use crate::lint::render::Region;
use crate::terminal::printable;

pub fn render(analyses: &[Analysis]) -> String {
    let (mut lines, mut models, mut files, mut unknowns) = (Vec::new(), 0, 0, 0);
    for analysis in analyses {
        lines.extend(analysis.roots.iter().flat_map(|root| model(analysis, root)));
        models += analysis.roots.len();
        files += analysis.files.iter().filter(|it| it.is_reported).count();
        unknowns += analysis.unknowns.len();
    }
    lines.push(format!(
        "models: {models}, files: {files}, constructs treated as unknown: {unknowns}"
    ));
    lines.iter().map(|line| printable(line) + "\n").collect()
}

/// Each type of this name, with all its reasons.
pub fn one_type(analyses: &[Analysis], name: &str) -> anyhow::Result<String> {
    let mut lines = Vec::new();
    let types = (analyses.iter()).flat_map(|it| it.types.iter().map(move |ty| (it, ty)));
    for (analysis, ty) in types.filter(|(_, ty)| ty.name == name) {
        let Region { file, line, .. } = Region::of(analysis, ty.location);
        let verdict = match (ty.stack, ty.joins.is_empty()) {
            _ if !ty.is_analysed => "it holds no tensor, or is not under the selected code".into(),
            (Some(field), true) => format!(
                "it should be split, since `{}` holds the layers",
                ty.fields[field].name
            ),
            (Some(field), false) => format!(
                "`{}` holds the layers, so it should be split once these are bridged:",
                ty.fields[field].name
            ),
            (None, true) => "it has no join, so it may be whole or split".into(),
            (None, false) => "it must be whole:".into(),
        };
        lines.push(format!("{name} ({file}:{line}): {verdict}"));
        lines.extend(
            ty.joins
                .iter()
                .map(|join| format!("  {}: {}", join.method, explained(analysis, join))),
        );
        let apart = Vec::from_iter(
            ty.fields
                .iter()
                .filter(|it| it.allows_apart)
                .map(|it| &*it.name),
        );
        lines.extend(
            (!apart.is_empty()).then(|| format!("  may be placed apart: {}", apart.join(", "))),
        );
    }
    anyhow::ensure!(
        !lines.is_empty(),
        "there is no struct or enum named `{}`, and no such class; `infer` lists the models",
        printable(name)
    );
    Ok(lines.iter().map(|line| printable(line) + "\n").collect())
}

fn model(analysis: &Analysis, root: &Root) -> Vec<String> {
    let ty = &analysis.types[root.ty];
    let Region { file, line, .. } = Region::of(analysis, ty.location);
    let whole = || root.no_split_modules.iter().map(|id| &analysis.types[*id]);
    let names: Vec<_> = whole().map(|ty| ty.name.as_str()).collect();
    let mut lines = vec![
        format!("{} ({file}:{line})", ty.name),
        format!("  no_split_modules: [{}]", names.join(", ")),
    ];
    lines.extend(whole().map(|ty| format!("    {}: {}", ty.name, why_whole(analysis, ty))));
    let experts = experts(analysis, root);
    lines.extend((!experts.is_empty()).then(|| {
        format!(
            "  experts, which may be placed apart: [{}]",
            experts.join(", ")
        )
    }));
    lines.push(
        if root.bridged.is_empty() {
            "  bridges: none"
        } else {
            "  bridges:"
        }
        .into(),
    );
    let separator = if root.list.is_some() { "." } else { "::" };
    for (ty, join) in root.bridges(&analysis.types) {
        lines.push(format!(
            "    {}{separator}{}: {}",
            ty.name,
            join.method,
            explained(analysis, join)
        ));
    }
    if let Some(list) = &root.list {
        let declared = list
            .declared
            .as_ref()
            .map_or("none".into(), |names| format!("[{}]", names.join(", ")));
        lines.push(format!(
            "  declared: {declared}; joins that this leaves exposed: {}",
            list.exposed.len()
        ));
    }
    lines.push(String::new());
    lines
}

/// The fields under a model that the fix declares `apart` unasked.
fn experts(analysis: &Analysis, root: &Root) -> Vec<String> {
    let (mut found, mut seen, mut pending) = (Vec::new(), HashSet::new(), vec![root.ty]);
    while let Some(id) = pending.pop() {
        let ty = &analysis.types[id];
        for field in ty.fields.iter().filter(|field| !field.skip) {
            match field.allows_apart && field.is_experts {
                true => found.push(format!("{}.{}", ty.name, field.name)),
                false => pending.extend(field.types.iter().filter(|id| seen.insert(**id))),
            }
        }
    }
    found
}

fn why_whole(analysis: &Analysis, ty: &Type) -> String {
    ty.joins
        .iter()
        .min_by_key(|join| join.kind)
        .map_or_else(|| "declared whole".into(), |join| explained(analysis, join))
}

fn explained(analysis: &Analysis, join: &Join) -> String {
    format!(
        "{} join at {}:{}: {}",
        join.kind.name(),
        Region::of(analysis, join.location).file,
        super::line_of(analysis, join),
        join.reason()
    )
}
