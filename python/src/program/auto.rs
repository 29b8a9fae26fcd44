//! Finds the class that `AutoModel.from_config` or `load_backbone` builds, by what the config's class says of its
//! parts.

use ruff_python_ast::Expr;

use super::items::{Class, Module, Program, Symbol};
use crate::syntax::{name_of, text_of};

pub(crate) struct Built {
    pub class: &'static Class,
    /// Whether the config fixes this class. If not, the class is only the default, and a checkpoint may name another.
    pub is_certain: bool,
}

/// `auto` is a name such as `AutoModel`, and `argument` is `config` or a part of it, in the `__init__` of `model`.
pub(crate) fn built_by(
    program: &Program,
    model: &'static Class,
    auto: &str,
    argument: &Expr,
) -> Option<Built> {
    let own = model.config(program)?;
    let (suffix, part) = match (auto, argument) {
        ("load_backbone", _) => ("Backbone", Some("backbone_config")),
        (_, Expr::Attribute(part)) if name_of(&part.value) == Some("config") => {
            (suffix_of(auto)?, Some(part.attr.as_str()))
        }
        _ if name_of(argument) == Some("config") => (suffix_of(auto)?, None),
        _ => return None,
    };
    let (config, is_certain) =
        part.map_or(Some((own, true)), |part| config_of_part(program, own, part))?;
    let file =
        config
            .module
            .file
            .path
            .file_stem()?
            .to_str()?
            .replacen("configuration", "modeling", 1);
    let module = program.import(config.module, 1, &file).ok()?;
    match program.lookup(
        module,
        &format!("{}{suffix}", config.name().strip_suffix("Config")?),
    )? {
        Symbol::Class(class) if class != model => Some(Built { class, is_certain }),
        _ => None,
    }
}

fn suffix_of(auto: &str) -> Option<&str> {
    match auto.strip_prefix("Auto")? {
        name @ ("Model" | "Backbone") => Some(name),
        name => name.strip_prefix("Model"),
    }
}

fn config_of_part(
    program: &Program,
    config: &'static Class,
    part: &str,
) -> Option<(&'static Class, bool)> {
    let (parts, owner) = config
        .constant("sub_configs_defaults")
        .or(config.constant("sub_configs"))?;
    let given = &parts
        .as_dict_expr()?
        .items
        .iter()
        .find(|it| it.key.as_ref().and_then(text_of) == Some(part))?
        .value;
    let setting = |name| Some(&given.as_call_expr()?.arguments.find_keyword(name)?.value);
    match program.resolve(owner.module, setting("config_class").unwrap_or(given))? {
        Symbol::Class(config) => Some((config, true)),
        _ => Some((
            config_of_type(program, owner.module, text_of(setting("model_type")?)?)?,
            false,
        )),
    }
}

/// A model type's folder has its name, or the start of that: `clip_vision_model` is in `clip`.
fn config_of_type(program: &Program, beside: &Module, model_type: &str) -> Option<&'static Class> {
    let name = model_type.replace('-', "_");
    let folders = std::iter::successors(Some(&*name), |name| {
        name.rsplit_once('_').map(|(start, _)| start)
    });
    let modules = folders.filter_map(|name| {
        program
            .import(beside, 2, &format!("{name}.configuration_{name}"))
            .ok()
    });
    let is_it = |class: &&'static Class| {
        class.constant("model_type").and_then(|(it, _)| text_of(it)) == Some(model_type)
    };
    modules
        .flat_map(|module| program.classes(module).iter().copied())
        .find(is_it)
}
