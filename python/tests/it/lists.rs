//! The list that is inferred, and the checks of one that is declared.

use crate::{IMPORTS, MODEL, findings, lints, model, project, project_of};

#[test]
fn a_list_that_keeps_each_join_whole_is_clean() {
    for list in ["['Block']", "('Block',)", "{'Block'}", "[] + ['Block']"] {
        assert_eq!(lints(&model(list)), [""; 0], "{list}");
    }
}

#[test]
fn a_misspelt_name_is_found_with_the_join_that_it_leaves() {
    let analysis = project(&model("['Blocks']")).1.lint();
    let expected = [
        ("exposed_join", "x + self.mlp(self.norm(x))".into()),
        ("unmatched_name", "'Blocks'".into()),
    ];
    assert_eq!(findings(&analysis), expected);
    assert_eq!(
        analysis.findings[0].help,
        "add \"Block\" to `_no_split_modules`"
    );
}

#[test]
fn no_list_and_none_are_both_missing() {
    for code in [MODEL.replace("LIST", ""), model("None")] {
        assert_eq!(lints(&code), ["exposed_join", "missing_list"]);
    }
}

#[test]
fn a_subclass_does_not_match_its_bases_name() {
    let code =
        model("['Block']").replace("[Block()", "[Wide()") + "\nclass Wide(Block):\n    pass\n";
    assert_eq!(lints(&code), ["exposed_join", "unmatched_name"]);
    assert_eq!(lints(&code.replace("['Block']", "['Wide']")), [""; 0]);
}

#[test]
fn a_model_has_the_lists_of_its_children() {
    let head = "
class WithHead(PreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.model = Model(config)
        self.head = nn.Linear(4, 4)

    def forward(self, input_ids):
        return self.head(self.model(input_ids))
";
    assert_eq!(lints(&(model("['Block']") + head)), [""; 0]);
}

#[test]
fn imported_classes_are_followed() {
    let text = model("[]");
    let (block, rest) = text.split_at(text.find("class Model").unwrap());
    let layers = format!("{IMPORTS}{block}");
    for import in [
        "from .layers import Block",
        "from layers import Block",
        "from .layers import *",
    ] {
        let main = format!("{IMPORTS}{import}\n{rest}");
        let (_folder, project) = project_of(&[
            ("modeling.py", main.as_bytes()),
            ("layers.py", layers.as_bytes()),
        ]);
        let expected = [("exposed_join", "x + self.mlp(self.norm(x))".into())];
        assert_eq!(findings(&project.lint()), expected, "{import}");
    }
}

#[test]
fn a_child_that_cannot_be_seen_is_not_called_safe() {
    for child in ["AutoModel.from_config(config.inner)", "Elsewhere(config)"] {
        let code = model("['Block']").replace("nn.Embedding(4, 4)", child);
        assert_eq!(
            lints(&format!("from absent import Elsewhere\n{code}")),
            ["unseen_child"],
            "{child}"
        );
    }
}

#[test]
fn a_layer_under_weight_norm_is_cut_unless_its_new_class_is_listed() {
    let normed = "self.last = nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 4, 1))\n        self.layers =";
    let code = |list| {
        model(list)
            .replace("self.layers =", normed)
            .replace("return x\n", "return self.last(x)\n")
    };
    assert_eq!(lints(&code("['Block', 'Embedding']")), ["exposed_join"]);
    assert_eq!(lints(&code("['Block', 'ParametrizedConv1d']")), [""; 0]);
}
