//! Keeps fixed code building without `shardable`, where that is optional.
//!
//! `cfg_attr` hides attributes, but not a path in a type, a bound or a call. So each module that gets such a path also
//! gets a module named `shardable`, for the other builds, whose items do what the code did before.

use std::collections::BTreeMap;
use std::ops::Range;

use cargo_metadata::Package;
use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use shardable_analyzer::{Change, Fix, Optional};

use crate::cargo::features;
use crate::cargo::runtime::NAME;

/// One item of that module.
struct StandIn {
    name: &'static str,
    /// The crate of candle that it needs, which its text calls `CANDLE`.
    needs: Option<&'static str>,
    items: &'static [&'static str],
}

const CORE: Option<&str> = Some("candle-core");

const ALL: [StandIn; 8] = [
    StandIn {
        name: "nn",
        needs: Some("candle-nn"),
        items: &["pub use CANDLE as nn;"],
    },
    StandIn {
        name: "gguf",
        needs: CORE,
        items: &["pub(super) use super::shardable as gguf;"],
    },
    StandIn {
        name: "QMatMul",
        needs: CORE,
        items: &["pub use CANDLE::quantized::QMatMul;"],
    },
    StandIn {
        name: "Shardable",
        needs: None,
        items: &["pub trait Shardable {}", "impl<T: ?Sized> Shardable for T {}"],
    },
    StandIn {
        name: "transfer",
        needs: CORE,
        items: &["\
pub fn transfer(tensor: &CANDLE::Tensor, device: &CANDLE::Device) -> CANDLE::Result<CANDLE::Tensor> {
    tensor.to_device(device)
}"],
    },
    StandIn {
        name: "device_of_opaque",
        needs: CORE,
        items: &["\
pub fn device_of_opaque<T>(_: &T, otherwise: &CANDLE::Device) -> CANDLE::Device {
    otherwise.clone()
}"],
    },
    StandIn {
        name: "PlacedContent",
        needs: CORE,
        items: &[
            "\
pub trait PlacedContent: std::borrow::Borrow<CANDLE::quantized::gguf_file::Content> {
    fn placed_tensor<R: std::io::Read + std::io::Seek>(
        &self,
        reader: &mut R,
        name: &str,
        device: &CANDLE::Device,
    ) -> CANDLE::Result<CANDLE::quantized::QTensor> {
        self.borrow().tensor(reader, name, device)
    }
}",
            "impl PlacedContent for CANDLE::quantized::gguf_file::Content {}",
        ],
    },
    StandIn {
        name: "PlacedQTensor",
        needs: CORE,
        items: &[
            "\
pub trait PlacedQTensor: std::borrow::Borrow<CANDLE::quantized::QTensor> {
    fn dequantize_placed(&self, device: &CANDLE::Device) -> CANDLE::Result<CANDLE::Tensor> {
        self.borrow().dequantize(device)
    }
}",
            "impl PlacedQTensor for CANDLE::quantized::QTensor {}",
        ],
    },
];

/// What only a mixture of experts needs of those. It is added to them, since an earlier fix may have written them.
struct Addition {
    /// The word that asks for it.
    name: &'static str,
    /// What shows the line that it goes into, and the text there that it replaces.
    line: &'static str,
    old: &'static str,
    new: &'static str,
}

const ADDITIONS: [Addition; 2] = [
    Addition {
        name: "placed_moe_gemm",
        line: "pub use",
        old: " as nn;",
        new: "\
::{moe::moe_gemm as placed_moe_gemm, moe::moe_gemm_gguf as placed_moe_gemm_gguf, *};
pub(super) use super::shardable as nn;",
    },
    Addition {
        name: "indexed_moe_forward_placed",
        line: "pub trait PlacedQTensor",
        old: "::quantized::QTensor> {",
        new: "\
::quantized::QTensor> {
    fn indexed_moe_forward_placed(
        &self,
        input: &CANDLE::Tensor,
        ids: &CANDLE::Tensor,
    ) -> CANDLE::Result<CANDLE::Tensor> {
        self.borrow().indexed_moe_forward(input, ids)
    }",
    },
];

/// What one module of a file names of `shardable`, outside attributes.
#[derive(Default)]
struct Module {
    /// Each segment of those paths, as often as it is written.
    mentions: Vec<String>,
    /// Where a new item goes: after the others, but before tests.
    end: usize,
    /// The braces of the stand-ins that it has.
    present: Option<Range<usize>>,
}

/// A file's modules, by the names that lead to them.
type Modules = BTreeMap<Vec<String>, Module>;

/// Adds what the edits of a fix need. `package_of` gives the package of a changed file.
pub fn add<'p>(fix: &mut Fix, package_of: impl Fn(&Change) -> Option<&'p Package>) {
    for change in &mut fix.changes {
        // A package may have `shardable` in every build, and still derive only under a feature.
        let runtime = package_of(change).and_then(|package| features::dependency(package, NAME));
        let may_lack_it = runtime.is_none_or(|runtime| runtime.optional);
        let Some(optional) = change.optional.as_ref().filter(|_| may_lack_it) else {
            continue;
        };
        let (before, after) = (modules(&change.before), modules(&change.after));
        let text = |stand_in: &StandIn| stand_in.text(optional, package_of(change), &change.before);
        let mut insertions = Vec::new();
        for (path, module) in &after {
            let count =
                |module: &Module, name| module.mentions.iter().filter(|it| *it == name).count();
            let present = module
                .present
                .clone()
                .map_or("", |braces| &change.after[braces]);
            let is_needed = |it: &&StandIn| {
                count(module, it.name) > before.get(path).map_or(0, |old| count(old, it.name))
                    && !present
                        .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
                        .any(|word| word == it.name)
            };
            let items: String = ALL.iter().filter(is_needed).filter_map(text).collect();
            if !items.is_empty() {
                insertions.push(module.insertion(&items, optional, path.len(), &change.after));
            }
        }
        insertions.sort();
        let mut insertions =
            Vec::from_iter(insertions.into_iter().map(|(at, text)| (at..at, text)));
        while let Some((bytes, text)) = insertions.pop().or_else(|| addition(&change.after)) {
            let at = bytes.start;
            let line = change.after[..at].matches('\n').count() + 1;
            let notes = fix
                .notes
                .iter_mut()
                .map(|note| (&note.path, &mut note.line));
            let models = fix
                .models
                .iter_mut()
                .map(|model| (&model.path, &mut model.line));
            for (_, later) in notes
                .chain(models)
                .filter(|(path, other)| **path == change.path && **other > line)
            {
                *later += text.matches('\n').count();
            }
            change.after.replace_range(bytes, &text);
        }
    }
}

/// One addition that a module of stand-ins lacks, with the bytes that it replaces.
fn addition(file: &str) -> Option<(Range<usize>, String)> {
    let mut wanted = ADDITIONS.iter().filter(|it| file.contains(it.name));
    wanted.find_map(|addition| {
        let mut present = modules(file).into_values().filter_map(|it| it.present);
        let start = present.find_map(|braces| {
            let text = Some(&file[braces.clone()]).filter(|it| !it.contains(addition.name))?;
            let is_in_line = |at: &usize| {
                text[..*at]
                    .rsplit('\n')
                    .next()
                    .is_some_and(|it| it.contains(addition.line))
            };
            let mut places = text.match_indices(addition.old).map(|(at, _)| at);
            Some(braces.start + places.find(is_in_line)?)
        })?;
        let line = file[..start].rsplit('\n').next()?;
        let (indentation, candle) = (
            line.len() - line.trim_start().len(),
            line.rsplit('<').next()?,
        );
        let newline = if file.contains("\r\n") { "\r\n" } else { "\n" };
        let text = (addition.new.replace("CANDLE", candle))
            .replace('\n', &format!("{newline}{}", &line[..indentation]));
        Some((start..start + addition.old.len(), text))
    })
}

impl StandIn {
    /// Its lines, each after a line end. It has none if it needs candle and no build has that without `shardable`.
    fn text(&self, optional: &Optional, package: Option<&Package>, file: &str) -> Option<String> {
        if self.needs.is_some() && optional.is_with_candle {
            return None;
        }
        let needs = self.needs.unwrap_or_default();
        let found =
            package.and_then(|package| Some((package, features::dependency(package, needs)?)));
        let name = match found {
            Some((_, candle)) => features::key(candle),
            None if self.needs == CORE
                && file.contains("candle::")
                && !file.contains("candle_core") =>
            {
                "candle"
            }
            None => needs,
        };
        let gate = found
            .filter(|(_, candle)| candle.optional)
            .map(|(package, candle)| {
                format!(
                    "\n#[cfg({})]",
                    features::any_of(&features::enabling(package, candle))
                )
            });
        let (gate, name) = (gate.unwrap_or_default(), name.replace('-', "_"));
        let items = self
            .items
            .iter()
            .map(|item| format!("{gate}\n{}", item.replace("CANDLE", &name)));
        Some(items.collect())
    }
}

impl Module {
    /// Where these items go in the file, and their text there. `depth` counts the inline modules around them.
    fn insertion(
        &self,
        items: &str,
        optional: &Optional,
        depth: usize,
        file: &str,
    ) -> (usize, String) {
        let items = items.replace('\n', "\n    ");
        let (at, text) = match &self.present {
            Some(braces) => (braces.start + 1, items),
            None => {
                let rest = file[self.end..].lines().next().unwrap_or_default();
                let comment = if rest.trim_start().starts_with("//") {
                    rest.len()
                } else {
                    0
                };
                let text = format!(
                    "\n\n/// Stands in for the crate of this name, in builds without it.\n\
                     #[cfg(not({}))]\n#[allow(unused)]\nmod shardable {{{items}\n}}",
                    optional.condition
                );
                (self.end + comment, text)
            }
        };
        let newline = if file.contains("\r\n") { "\r\n" } else { "\n" };
        let indented = |line: &str| match line {
            "" => String::new(),
            _ => "    ".repeat(depth) + line,
        };
        (
            at,
            Vec::from_iter(text.split('\n').map(indented)).join(newline),
        )
    }
}

fn modules(file: &str) -> Modules {
    // A byte order mark and a first line with `#!` are no tokens. Blanks keep the places of those that follow.
    let code = file.trim_start_matches('\u{feff}');
    let has_shebang = code.starts_with("#!") && !code[2..].trim_start().starts_with('[');
    let code = code.trim_start_matches(|letter| has_shebang && letter != '\n');
    let text = " ".repeat(file.len() - code.len()) + code;
    let mut modules = Modules::new();
    read_module(text.parse().unwrap_or_default(), Vec::new(), &mut modules);
    modules
}

fn read_module(tokens: TokenStream, mut path: Vec<String>, modules: &mut Modules) {
    let (all, mut module) = (Vec::from_iter(tokens), Module::default());
    let is_tests = |at: &usize| is(&all, *at, "mod") && is(&all, at + 1, "tests");
    let mut earlier = all[..(0..all.len()).find(is_tests).unwrap_or(all.len())].iter();
    let ends_item = |token: &&TokenTree| {
        braces(token).is_some() || matches!(token, TokenTree::Punct(it) if it.as_char() == ';')
    };
    let last = earlier.rfind(ends_item).or(all.last());
    module.end = last.map_or(0, |token| token.span().byte_range().end);
    read(&all, &path, &mut module, modules);
    // Twins under `#[cfg]` share a name.
    while modules.contains_key(&path) {
        path.last_mut().into_iter().for_each(|name| name.push('\''));
    }
    modules.insert(path, module);
}

fn read(tokens: &[TokenTree], path: &[String], module: &mut Module, modules: &mut Modules) {
    for (at, token) in tokens.iter().enumerate() {
        let is_module = at >= 2 && is(tokens, at - 2, "mod") && braces(token).is_some();
        match token {
            TokenTree::Group(group) if is_module && is(tokens, at - 1, "shardable") => {
                module.present = Some(group.span().byte_range());
            }
            TokenTree::Group(group) if is_module => {
                let inner = [path, &[tokens[at - 1].to_string()]].concat();
                read_module(group.stream(), inner, modules);
            }
            TokenTree::Group(_) if at >= 1 && is(tokens, at - 1, "#") => {}
            TokenTree::Group(group) => read(&Vec::from_iter(group.stream()), path, module, modules),
            TokenTree::Ident(name) if name == "shardable" => {
                let steps = tokens[at + 1..].chunks_exact(3);
                for step in steps.take_while(|step| is(step, 0, ":") && is(step, 1, ":")) {
                    let names = braces(&step[2]).map_or(step[2].clone().into(), Group::stream);
                    module
                        .mentions
                        .extend(names.into_iter().map(|name| name.to_string()));
                }
            }
            _ => {}
        }
    }
}

fn is(tokens: &[TokenTree], at: usize, text: &str) -> bool {
    tokens
        .get(at)
        .is_some_and(|token| !matches!(token, TokenTree::Group(_)) && token.to_string() == text)
}

fn braces(token: &TokenTree) -> Option<&Group> {
    match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Some(group),
        _ => None,
    }
}
