//! Modules are found in other files, however they are declared.

use crate::{found, lint_files, model};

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
}
