//! `--fix`: the exact text that it writes.

use crate::{IMPORTS, MODEL, model, project_of};

/// The fixed text, which is checked to be clean and to need no further fix.
fn fixed(text: &str) -> String {
    let mut fix = project_of(&[("modeling.py", text.as_bytes())]).1.fix();
    let after = fix.changes.remove(0).after;
    let (_folder, project) = project_of(&[("modeling.py", after.as_bytes())]);
    assert_eq!(crate::findings(&project.lint()), [], "{after}");
    assert!(project.fix().changes.is_empty());
    after
}

#[test]
fn a_list_is_completed_in_its_own_style() {
    for (before, after) in [
        ("None", "[\"Block\"]"),
        ("[]  # none yet", "[\"Block\"]  # none yet"),
        ("['Model']", "['Model', 'Block']"),
        (
            "[\n        \"Model\",\n    ]",
            "[\n        \"Model\",\n        \"Block\",\n    ]",
        ),
    ] {
        for (mark, newline) in [("", "\n"), ("\u{feff}", "\r\n")] {
            let file = |list| format!("{mark}{IMPORTS}{}", model(list)).replace('\n', newline);
            assert_eq!(fixed(&file(before)), file(after));
        }
    }
}

#[test]
fn a_missing_list_goes_after_the_docstring() {
    let file = |heading| format!("{IMPORTS}{}", MODEL.replace("LIST", heading));
    assert_eq!(
        fixed(&file("'''Été.'''")),
        file("'''Été.'''\n    _no_split_modules = [\"Block\"]")
    );
}

#[test]
fn a_join_around_the_layers_gets_a_bridge() {
    let file = |sum: &str| {
        let code =
            model("['Block']").replace("        for layer", "        first = x\n        for layer");
        format!(
            "{IMPORTS}{}",
            code.replace("return x\n", &format!("return {sum}\n"))
        )
    };
    assert_eq!(fixed(&file("x + first")), file("x + first.to(x.device)"));
    assert_eq!(
        fixed(&file("x + first * 2")),
        file("x + (first * 2).to(x.device)")
    );
}

#[test]
fn a_generated_file_names_its_source() {
    let text = format!(
        "# This file was automatically generated from modular_a.py.\n{IMPORTS}{}",
        model("[]")
    );
    let fix = project_of(&[("modeling_a.py", text.as_bytes())]).1.fix();
    assert!(
        fix.notes[0]
            .message
            .contains("make the same change in modular_a.py")
    );
}
