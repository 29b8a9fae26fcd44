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

#[test]
fn a_list_that_is_set_elsewhere_is_completed_there() {
    for (before, after) in [
        ("['Model']", "['Model', 'Block']"),
        ("NAMES", "[*NAMES, \"Block\"]"),
    ] {
        let file = |list| {
            format!(
                "{IMPORTS}NAMES = []\n{}\nModel._no_split_modules = {list}\n",
                model("None")
            )
        };
        assert_eq!(fixed(&file(before)), file(after));
    }
}

#[test]
fn a_class_that_holds_the_stack_gets_a_bridge_and_is_never_listed() {
    let file = |stack: &str, held: &str| {
        let trunk = model("['Block']")
            .replace(
                "nn.ModuleList([Block() for _ in range(config.depth)])",
                stack,
            )
            .replace("        for layer", "        first = x\n        for layer")
            .replace("return x\n", "return x + first\n");
        format!(
            "{IMPORTS}{trunk}
class Outer(PreTrainedModel):
    _no_split_modules = ['Block']

    def __init__(self, config):
        super().__init__(config)
        self.trunk = {held}

    def forward(self, ids):
        return self.trunk(ids)
"
        )
    };
    for text in [
        file(
            "nn.ModuleList([nn.utils.skip_init(Block) for _ in range(8)])",
            "Model(config)",
        ),
        file(
            "nn.ModuleList([Block(), Block()])",
            "nn.Sequential(Model(config), nn.Linear(4, 4))",
        ),
        file(
            "nn.ModuleList([nn.Linear(4, 4) for _ in range(8)])",
            "Model(config)",
        ),
        file("config.layers", "Model(config)")
            .replace(
                "= self.embed(input_ids)",
                "= self.norm(self.embed(input_ids)) * input_ids",
            )
            .replace(
                "self.layers =",
                "self.norm = nn.LayerNorm(4)\n        self.layers =",
            ),
    ] {
        let fix = project_of(&[("modeling.py", text.as_bytes())]).1.fix();
        let after = &fix.changes[0].after;
        assert_eq!(after.matches("= ['Block']\n").count(), 2, "{after}");
        assert!(after.contains(".device)"), "{after}");
    }
}
