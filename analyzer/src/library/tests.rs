//! The tables against the source of candle, and against the analysis.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use quote::ToTokens;

use super::methods::METHODS;
use super::{Class, Effect, Layer, Receiver, class, method};
use crate::Project;

/// The `src` folder of one of this workspace's dependencies.
fn source_of(package: &str) -> PathBuf {
    let metadata = cargo_metadata::MetadataCommand::new()
        .other_options(["--filter-platform", "host-tuple"].map(String::from))
        .exec()
        .unwrap();
    let found = metadata
        .packages
        .iter()
        .find(|known| *known.name == package)
        .unwrap();
    found.manifest_path.with_file_name("src").into()
}

/// Each public method that a crate writes out: its type, its name, and whether it takes a tensor.
fn public_methods(folder: &Path, found: &mut Vec<(String, String, bool)>) {
    for path in folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        if path.is_dir() {
            public_methods(&path, found);
        }
        let text = std::fs::read_to_string(&path).unwrap_or_default();
        for item in syn::parse_file(&text).map_or(Vec::new(), |file| file.items) {
            let syn::Item::Impl(block) = item else {
                continue;
            };
            let syn::Type::Path(owner) = &*block.self_ty else {
                continue;
            };
            for member in &block.items {
                if let syn::ImplItem::Fn(function) = member
                    && matches!(function.vis, syn::Visibility::Public(_))
                    && function.sig.receiver().is_some()
                {
                    let written = function
                        .sig
                        .inputs
                        .iter()
                        .skip(1)
                        .map(|input| input.to_token_stream().to_string());
                    let takes_tensor = written
                        .flat_map(|input| {
                            input
                                .split([' ', '[', ']'])
                                .map(String::from)
                                .collect::<Vec<_>>()
                        })
                        .any(|word| matches!(&*word, "Tensor" | "Self"));
                    found.push((
                        owner.path.segments.last().unwrap().ident.to_string(),
                        function.sig.ident.to_string(),
                        takes_tensor,
                    ));
                }
            }
        }
    }
}

/// They are left out on purpose, so that a call of one is unknown code.
const UNLISTED: &str = "Device::as_cuda_device Device::as_metal_device Device::with_context QTensor::device_ptr \
    QTensor::device_ptr_with_guard Tensor::backward Tensor::sorted_nodes VarBuilder::rename_f \
    VarBuilderArgs::set_device";

#[test]
fn every_public_method_of_candle_has_a_row_and_none_that_takes_a_tensor_is_taken_for_unary() {
    let (mut methods, mut lacking) = (Vec::new(), BTreeSet::new());
    ["candle-core", "candle-nn"]
        .iter()
        .for_each(|package| public_methods(&source_of(package), &mut methods));
    assert!(methods.len() > 500);
    for (owner, name, takes_tensor) in &methods {
        let receiver = match class("candle", owner) {
            Some((Class::Tensor, _)) => Receiver::Tensor,
            Some((Class::Device, _)) => Receiver::Device,
            Some((Class::Builder, _)) => Receiver::Builder,
            Some((Class::Layer(layer), _)) if layer != Layer::Closures => Receiver::Layer,
            _ => continue,
        };
        match method(receiver, name) {
            None => drop(lacking.insert(format!("{owner}::{name}"))),
            Some(Effect::Joins(_) | Effect::Runs(_) | Effect::SameDevice) => {}
            Some(effect) => assert!(
                !takes_tensor,
                "`{owner}::{name}` takes a tensor, but is listed as {effect:?}"
            ),
        }
    }
    assert_eq!(
        lacking,
        UNLISTED.split_whitespace().map(String::from).collect()
    );
}

#[test]
fn every_public_method_of_a_loaded_model_has_a_row() {
    let mut methods = Vec::new();
    public_methods(&source_of("shardable"), &mut methods);
    methods.retain(|(owner, ..)| owner == "Loaded");
    assert!(!methods.is_empty());
    methods.retain(|(_, name, _)| method(Receiver::Loaded, name).is_none());
    assert_eq!(methods, []);
}

#[test]
fn every_row_of_a_tensor_names_something_in_candle() {
    let texts: String = (source_of("candle-core").read_dir().unwrap())
        .filter_map(|entry| std::fs::read_to_string(entry.unwrap().path()).ok())
        .collect();
    let words: BTreeSet<_> = texts
        .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .collect();
    let (_, rows) = METHODS
        .iter()
        .find(|(receiver, _)| *receiver == Receiver::Tensor)
        .unwrap();
    let stale: Vec<_> = rows
        .iter()
        .flat_map(|(_, names)| names.split_whitespace())
        .filter(|name| !words.contains(name))
        .collect();
    assert_eq!(stale, [""; 0]);
}

#[test]
fn no_receiver_lists_a_name_twice() {
    for (receiver, rows) in METHODS {
        let mut seen = BTreeSet::new();
        for name in rows.iter().flat_map(|(_, names)| names.split_whitespace()) {
            assert!(seen.insert(name), "{receiver:?} has `{name}` twice");
        }
    }
}

/// It needs the `rust-docs` component, which rustup installs by default.
#[test]
fn every_stable_method_of_iterators_options_results_and_slices_has_a_row() {
    let sysroot = std::process::Command::new("rustc")
        .args(["--print", "sysroot"])
        .output()
        .unwrap()
        .stdout;
    let pages =
        Path::new(std::str::from_utf8(&sysroot).unwrap().trim()).join("share/doc/rust/html/std");
    let minor = |version: &str| {
        version
            .split(['.', '"'])
            .nth(1)
            .unwrap()
            .parse::<u32>()
            .unwrap()
    };
    // What a newer Rust adds is unknown code until the workspace asks for that Rust.
    let is_stable = |header: &str| {
        let since = header.split_once("Stable since Rust version ");
        since.is_some_and(|(_, version)| minor(version) <= minor(env!("CARGO_PKG_RUST_VERSION")))
    };
    let mut lacking = BTreeSet::new();
    for (page, receiver) in [
        ("iter/trait.Iterator", Receiver::Iterator),
        ("option/enum.Option", Receiver::Maybe),
        ("result/enum.Result", Receiver::Maybe),
        ("primitive.slice", Receiver::List),
    ] {
        let text = std::fs::read_to_string(pages.join(format!("{page}.html")))
            .expect("run `rustup component add rust-docs`");
        let own = text
            .split(r#"id="trait-implementations""#)
            .next()
            .unwrap()
            .split(r#"id="implementors""#)
            .next()
            .unwrap();
        let headers = own
            .split(r#"<section id="method."#)
            .skip(1)
            .map(|section| section.split("</section>").next().unwrap());
        let stable = headers.filter(|header| is_stable(header) && header.contains("self"));
        let names: Vec<_> = stable
            .map(|header| header.split(['"', '-']).next().unwrap())
            .collect();
        assert!(names.len() > 25, "{page}");
        lacking.extend(
            names
                .into_iter()
                .filter(|name| {
                    method(receiver, name)
                        .or(method(Receiver::Any, name))
                        .is_none()
                })
                .map(String::from),
        );
    }
    // These deal in raw pointers, in uninitialised memory or in two lists, and are unknown code.
    let left = "align_to align_to_mut as_mut_ptr as_mut_ptr_range as_ptr as_ptr_range assume_init assume_init_drop \
        assume_init_mut assume_init_ref swap_with_slice write_clone_of_slice write_copy_of_slice";
    assert_eq!(lacking, left.split_whitespace().map(String::from).collect());
}

#[test]
fn a_method_of_another_crate_is_unknown_code_under_every_name_in_the_table() {
    let rows = METHODS.iter().flat_map(|(_, rows)| *rows);
    let names: BTreeSet<_> = rows
        .flat_map(|(_, names)| names.split_whitespace())
        .collect();
    let bodies = [
        "stats.NAME(&self.a.forward(x)?)",
        "other::stats().NAME(&self.a.forward(x)?)",
        "other::Mode::Fast.NAME(x, &self.a.forward(x)?)",
        "self.a.forward(x)?.broadcast_add(&self.table.NAME(8)?)",
        "self.a.forward(x)?.broadcast_add(&self.table.NAME()?)",
        "self.a.forward(x)?.broadcast_add(&stats.NAME()?)",
    ];
    for body in bodies {
        let method = |name: &&str| {
            format!(
                "pub fn with_{name}(&self, x: &Tensor, stats: &other::Stats) -> Result<Tensor> {{ {} }}",
                body.replace("NAME", name)
            )
        };
        let methods: String = names.iter().map(method).collect();
        let code = format!(
            "#[derive(Shardable)] #[shard(split)] struct Model {{ a: Linear, table: \
             other::Table }} #[shardable] impl Model {{ {methods} }}"
        );
        let analysis = Project::new().text("lib.rs", code).file("lib.rs").lint();
        let joined: BTreeSet<_> = analysis.types[0]
            .joins
            .iter()
            .map(|join| &join.method["with_".len()..])
            .collect();
        assert_eq!(&names - &joined, BTreeSet::new(), "{body}");
        assert!(analysis.findings.len() >= names.len());
    }
}
