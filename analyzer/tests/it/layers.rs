//! The crate's modules import each other in one direction only.

use std::fs;
use std::path::Path;

use crate::files_under;

/// Each module may import those before it. `docs/architecture.md` describes them in this order.
const ORDER: &str = "ids scan attrs report domain library routing ir lower program flow contract trace observers \
    apart verdicts edit lints check project fix front_end";

#[test]
fn each_module_imports_only_those_before_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let rank = |module: &str| ORDER.split(' ').position(|listed| listed == module);
    for path in files_under(source.clone()) {
        if path.ends_with("lib.rs") || path.ends_with("tests.rs") {
            continue;
        }
        let top = path.strip_prefix(&source).unwrap().iter().next().unwrap();
        let module = top.to_str().unwrap().trim_end_matches(".rs");
        let own = rank(module).unwrap_or_else(|| panic!("add `{module}` to `ORDER`"));
        let text = fs::read_to_string(&path).unwrap();
        let code = text.lines().filter(|line| !line.trim().starts_with("//"));
        for rest in code.flat_map(|line| line.split("crate::").skip(1)) {
            let mut words = rest.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
            assert!(
                words.next().and_then(rank).is_some_and(|used| used <= own),
                "`crate::{rest}` in {} does not name a module before `{module}`",
                path.display()
            );
        }
    }
}
