//! What cannot be analysed is a finding, and never a panic or a pass.

use shardable_python::Project;

use crate::{IMPORTS, findings, lints, model, project_of};

#[test]
fn a_syntax_error_is_located_and_other_files_are_analysed() {
    let good = format!("{IMPORTS}{}", model("[]"));
    let (folder, _) = project_of(&[("a.py", b"x = 1\ndef f(:\n"), ("b.py", good.as_bytes())]);
    let analysis = Project::new(["a.py", "b.py"].map(|name| folder.path().join(name))).lint();
    let found = findings(&analysis);
    assert_eq!(
        (found[0].clone(), found[1].0),
        (("unanalysed_code", ":".into()), "exposed_join")
    );
}

#[test]
fn input_past_a_limit_is_refused_by_name() {
    let many = 100_000;
    let indented: String = (0..600)
        .map(|depth| format!("{}if x:\n", " ".repeat(depth)))
        .collect();
    for (text, cause) in [
        (
            format!("x = {}1{}", "(".repeat(many), ")".repeat(many)),
            "nested",
        ),
        (format!("x = {}1", "-".repeat(many)), "nested"),
        (format!("x = {}1", "not ".repeat(many)), "nested"),
        (format!("x = {}1", "a + ".repeat(many)), "nested"),
        (format!("x = {}1", "lambda: ".repeat(many)), "nested"),
        (format!("{indented}{}pass\n", " ".repeat(600)), "nested"),
        (
            "#".repeat(shardable_analyzer::MAX_FILE_BYTES + 1),
            "larger than",
        ),
    ] {
        let analysis = project_of(&[("a.py", text.as_bytes())]).1.lint();
        assert!(
            analysis.findings[0].message.contains(cause),
            "{}",
            analysis.findings[0].message
        );
    }
    let analysis = project_of(&[("a.py", b"# caf\xe9\n")]).1.lint();
    assert!(analysis.findings[0].message.contains("UTF-8"));
}

#[test]
fn circles_end() {
    let code = model("[]").replace("self.norm = nn.LayerNorm(4)", "self.norm = Block()")
        + "\nclass A(B): pass\nclass B(A): pass\nfrom .modeling import C\nclass D(C): pass\n";
    assert!(lints(&code).contains(&"exposed_join"));
}

#[test]
fn what_builds_or_calls_itself_ends() {
    for (old, new) in [
        ("nn.LayerNorm(4)", "Block([Block(inner), inner])"),
        ("nn.LayerNorm(4)", "again(Block)"),
        ("nn.LayerNorm(4)", "LOOP"),
        ("self.norm(x)", "again(again)(x)"),
        ("self.norm(x)", "self(self.norm(x))"),
        ("self.norm(x)", "Ring(x).next()"),
        (
            "    def forward(self, x)",
            "    @wrap\n    def forward(self, x)",
        ),
    ] {
        let code = model("LOOP")
            .replace("__init__(self)", "__init__(self, inner=None)")
            .replace(old, new)
            + "
LOOP = [LOOP, LOOP]
def again(f):
    return again(lambda: f(f))
@wrap
def wrap(f):
    return wrap(f)
class Ring:
    def __init__(self, x):
        self.other = Ring(x)
    def next(self):
        return self.other.next()
";
        assert!(lints(&code).contains(&"unseen_child"), "{new}");
    }
}
