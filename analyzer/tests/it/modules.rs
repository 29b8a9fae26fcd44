//! Modules and macros are read, or else reported.

use crate::{found, lint, lint_files, lints, model};

#[test]
fn every_way_to_declare_a_module_is_followed() {
    let joining = model("x + y");
    let wrapper = "macro_rules! gated { ($($item:item)*) => { $(#[cfg(unix)] $item)* } }";
    for (root, text, path) in [
        (
            "c/lib.rs",
            "cfg_if::cfg_if! { if #[cfg(unix)] { mod a; } else { mod net; } }",
            "c/net.rs",
        ),
        (
            "c/lib.rs",
            "cfg_select! { unix => { mod a; } _ => { mod net; } }",
            "c/net.rs",
        ),
        ("c/lib.rs", "include!(\"parts/net.rs\");", "c/parts/net.rs"),
        (
            "c/lib.rs",
            "macro_rules! models { ($($name:ident),*) => { $(pub mod $name;)* } } models!(a, net);",
            "c/net.rs",
        ),
        (
            "c/lib.rs",
            "#[macro_use] mod macros; gated! { mod net; }",
            "c/net.rs",
        ),
        (
            "c/lib.rs",
            "fn f() { #[path = \"inner.rs\"] mod net; }",
            "c/inner.rs",
        ),
        (
            "c/lib.rs",
            "#[path = \"far\"] mod outer { mod net; }",
            "c/far/net.rs",
        ),
        (
            "c/lib.rs",
            "#[cfg_attr(unix, path = \"a.rs\")] #[cfg_attr(windows, path = \"b.rs\")] mod net;",
            "c/b.rs",
        ),
        (
            "c/lib.rs",
            "#[path = \"far/named.rs\"] mod outer;",
            "c/far/net.rs",
        ),
        ("c/tool.rs", "mod net; fn main() {}", "c/net.rs"),
    ] {
        // The last two are where a module would be if its parent were an ordinary file.
        let others = [
            ("c/a.rs", ""),
            ("c/macros.rs", wrapper),
            ("c/far/named.rs", "mod net;"),
            ("c/tool/net.rs", ""),
            ("c/far/named/net.rs", ""),
        ];
        let analysis = lint_files(&[&[(root, text), (path, &*joining)], &others[..]].concat());
        assert_eq!(found(&analysis), [("unbridged_join", "x + y")], "{text}");
    }
    for text in [
        "other::modules! { mod net; }",
        "include!(concat!(env!(\"OUT_DIR\"), \"/net.rs\"));",
        "include!(\"absent.rs\");",
    ] {
        assert_eq!(lints(text), ["unanalysed_code"], "{text}");
    }
    assert_eq!(
        lints("#[cfg_attr(any(), shard(allow(unanalysed_code)))] other::modules! { mod net; }"),
        [""; 0]
    );
}

#[test]
fn a_model_that_a_macro_writes_is_checked_at_the_call() {
    let code = "macro_rules! net { ($name:ident { $($field:ident),+ $(,)? } $last:tt) => {
            #[derive(Shardable)] #[shard(split)] struct $name { $($field: Linear),+ }
            #[shardable] impl $name { pub fn forward(&self, x: \
            &Tensor) -> Result<Tensor> { $(let x = self.$field.forward(&x)?;)+ x $last } }
        } }";
    assert_eq!(
        found(&lint(&format!(
            "{} net!(Net {{ a, b, }} 1);",
            code.replace("x $last", "x * $last")
        ))),
        []
    );
    let summed = code.replace(
        "$(let x = self.$field.forward(&x)?;)+ x $last",
        "$(self.$field.forward(x)?)++",
    );
    assert_eq!(
        found(&lint(&format!("{summed} net!(Net {{ a, b }} 1);"))),
        [("unbridged_join", "net!(Net { a, b } 1)")]
    );
}

#[test]
fn a_macro_may_define_another() {
    let code = "macro_rules! define { ($name:ident, $op:tt) => { macro_rules! $name { ($a:expr, \
        $b:expr) => { $a $op $b } } } } define!(plus, +);";
    assert_eq!(
        lints(&(code.to_owned() + &model("plus!(x, y)"))),
        ["unbridged_join"]
    );
    assert_eq!(lints(&(code.to_owned() + &model("plus!(x, x)"))), [""; 0]);
}

#[test]
fn a_macro_that_never_ends_is_unknown_code() {
    for rules in [
        "($($t:tt)*) => { grow!($($t)* $($t)*) }",
        "($($t:tt)*) => { grow!($($t)*) }",
        "($($t:tt)*) => { (grow!($($t)*), grow!($($t)*)) }",
    ] {
        assert_ne!(
            lints(&format!(
                "macro_rules! grow {{ {rules} }} {}",
                model("grow!(x, y)")
            )),
            [""; 0],
            "{rules}"
        );
    }
}

#[test]
fn a_function_may_have_the_name_of_its_module() {
    let helper = "mod layers { mod pick { pub fn pick(x: &Tensor, _: \
        &Tensor) -> Result<Tensor> { x.relu() } } pub use pick::pick; }";
    assert_eq!(lints(&(model("layers::pick(x, y)") + helper)), [""; 0]);
}

#[test]
fn a_glob_of_an_unseen_crate_may_hide_any_name() {
    let code = |globs: &str| format!("{globs} {}", model("x + transfer(y, x.device())?"));
    assert_eq!(lints(&code("use shardable::*; use other::*;")), [""; 0]);
    assert!(lints(&code("use other::*;")).contains(&"unbridged_join"));
}
