//! The inferred sets, as JSON.

use serde_json::{Value, json};
use shardable_analyzer::Analysis;
use shardable_analyzer::report::{Join, Location, Root, Type};

use crate::lint::render::{Leveled, Region, json_finding};

pub fn render(analyses: &[Analysis], errors: &[Leveled]) -> Value {
    let (mut structs, mut roots, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
    for analysis in analyses {
        let is_listed = |ty: &&Type| analysis.files[ty.location.file].is_reported && ty.is_analysed;
        structs.extend((analysis.types.iter().filter(is_listed)).map(|ty| verdict(analysis, ty)));
        roots.extend(analysis.roots.iter().map(|root| model(analysis, root)));
        unknown.extend((analysis.unknowns.iter()).map(|it| named(analysis, &it.name, it.location)));
    }
    json!({
        "format": 1,
        "structs": structs,
        "roots": roots,
        "unknown": unknown,
        "errors": errors.iter().map(json_finding).collect::<Vec<_>>(),
    })
}

fn named(analysis: &Analysis, name: &str, location: Location) -> Value {
    let Region { file, line, .. } = Region::of(analysis, location);
    json!({ "file": file, "line": line, "name": name })
}

fn verdict(analysis: &Analysis, ty: &Type) -> Value {
    let mut value = named(analysis, &ty.name, ty.location);
    value["verdict"] = ty.verdict.name().into();
    value["declaration"] = ty
        .inferred
        .iter()
        .map(|declaration| declaration.keyword())
        .collect();
    value["joins"] = ty
        .joins
        .iter()
        .map(|join| meeting(analysis, join))
        .collect();
    let apart = || ty.fields.iter().filter(|field| field.allows_apart);
    if apart().next().is_some() {
        value["apart"] = apart().map(|field| &*field.name).collect();
        value["experts"] = apart()
            .filter(|it| it.is_experts)
            .map(|field| &*field.name)
            .collect();
    }
    value
}

fn meeting(analysis: &Analysis, join: &Join) -> Value {
    json!({ "kind": join.kind.name(), "line": super::line_of(analysis, join), "method": join.method,
        "reason": join.reason() })
}

fn model(analysis: &Analysis, root: &Root) -> Value {
    let ty = &analysis.types[root.ty];
    let bridges = root.bridges(&analysis.types).into_iter().map(|(ty, join)| {
        let mut value = meeting(analysis, join);
        value["struct"] = json!(ty.name);
        value["file"] = Region::of(analysis, join.location).file.into();
        value
    });
    let mut names: Vec<_> = root
        .no_split_modules
        .iter()
        .map(|id| &analysis.types[*id].name)
        .collect();
    names.sort();
    names.dedup();
    let mut value = named(analysis, &ty.name, ty.location);
    value["no_split_modules"] = json!(names);
    value["bridges"] = bridges.collect();
    if let Some(list) = &root.list {
        let exposed = |(ty, join): &(usize, Join)| {
            let Region { file, line, .. } = Region::of(analysis, join.location);
            json!({ "file": file, "class": analysis.types[*ty].name, "line": line })
        };
        value["declared"] = json!(list.declared);
        value["exposed"] = list.exposed.iter().map(exposed).collect();
    }
    value
}
