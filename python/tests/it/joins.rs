//! What counts as a join, under accelerate's rule.

use crate::{findings, lints, project};

/// A model with no list, whose `forward` goes on from the results of two children.
fn with(body: &str) -> String {
    let body = body.replace('\n', "\n        ");
    format!(
        "
from dataclasses import dataclass
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.utils import ModelOutput

@dataclass
class Pair(ModelOutput):
    left: torch.Tensor = None
    right: torch.Tensor = None

def add(x, y=None, **rest):
    return x + y

def pass_on(x, **kwargs):
    return add(x, **kwargs)

class Model(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.first = nn.Linear(4, 4)
        self.second = nn.Linear(4, 4)
        self.chain = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        self.heads = nn.ModuleList([nn.Linear(4, 4) for _ in range(config.heads)])
        self.named = nn.ModuleDict({{'up': nn.Linear(4, 4), 'down': nn.Linear(4, 4)}})

    def forward(self, x, labels=None):
        a = self.first(x)
        b = self.second(a)
        {body}
"
    )
}

#[test]
fn tensors_of_two_devices_that_meet_are_found() {
    for body in [
        "return a + b",
        "a *= b",
        "a.add_(b)",
        "a[a > 0] = b",
        "return torch.cat([a, b], dim=-1)",
        "return torch.einsum('ab,bc->ac', a, b)",
        "return F.linear(a, self.second.weight)",
        "return add(a, b)",
        "return pass_on(a, y=b)",
        "if self.config.swap:\n    c = b\nelse:\n    c = a\nreturn a + c",
        "return torch.stack([head(b) for head in self.heads])",
        "return b + self.chain(b)",
        "return self.named['up'](b) * self.named['down'](b)",
        "pair = Pair(left=a, right=b)\nreturn pair.left + pair.right",
        "return b + a.to(b.dtype)",
        "return b + torch.ones(4, device=a.device)",
        "return b + a.new_zeros(4)",
        "return nn.CrossEntropyLoss()(b, labels)",
        "return ALL_ATTENTION_FUNCTIONS[self.config.kind](self, a, b, b, None)",
    ] {
        assert_eq!(lints(&with(body)), ["exposed_join"], "{body}");
    }
}

#[test]
fn what_is_moved_or_is_no_tensor_does_not_join() {
    for body in [
        "return self.chain(b)",
        "return b + a.to(b.device)",
        "return b + a.to(b)",
        "return b + a.type_as(b)",
        "return b * a.shape[-1] + a.size(0)",
        "return b * a.sum().item()",
        "return b.view_as(a)",
        "return b + torch.zeros_like(a, device=b.device)",
        "return b + add(b, b)",
        "pair = Pair(left=a, right=b)\nreturn pair.right + b",
        "return a, b",
        "a[0] = b",
        "return self.loss_function(b, labels, self.config.vocab_size)",
    ] {
        assert_eq!(findings(&project(&with(body)).1.lint()), [], "{body}");
    }
}

#[test]
fn only_forward_has_its_arguments_moved() {
    let code = "
class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(4))
        self.out = nn.Linear(4, 4)

    def forward(self, x):
        return self.scale(x)

    def scale(self, x):
        return x * self.weight

class Model(PreTrainedModel):
    _no_split_modules = ['Scale']

    def __init__(self, config):
        super().__init__(config)
        self.first = nn.Linear(4, 4)
        self.second = Scale()

    def forward(self, x):
        return self.second(self.first(x))
";
    assert_eq!(lints(code), [""; 0]);
    assert_eq!(
        lints(&code.replace("self.second(", "self.second.scale(")),
        ["exposed_join"]
    );
}

#[test]
fn a_comment_allows_a_join() {
    let allow = "# shard-lint: allow(exposed_join)";
    assert_eq!(lints(&with(&format!("return a + b  {allow}"))), [""; 0]);
    assert_eq!(lints(&with(&format!("{allow}\nreturn a + b"))), [""; 0]);
    assert_eq!(
        lints(&with(&format!("c = a  {allow}\nreturn a + b"))),
        ["exposed_join"]
    );
    let misspelt = with("return a + b  # shard-lint: allow(exposed)");
    assert_eq!(lints(&misspelt), ["exposed_join", "unknown_lint"]);
}

#[test]
fn a_headline_quotes_the_code_and_fits_a_line() {
    let long = "a_name_that_is_far_too_long_to_be_quoted_whole_beside_another";
    for (body, headline) in [
        (
            "return a + b".to_owned(),
            "in `Model`, `a` and `b` may be on two devices",
        ),
        (
            "both = [a, b]\nreturn torch.cat(both)".into(),
            "in `Model`, `both` may hold tensors of two devices",
        ),
        (
            "return add(a, b)".into(),
            "in `Model`, two devices may meet in `add(a, b)`",
        ),
        (
            format!("{long} = b\nreturn a + self.second(\n    {long}\n)"),
            "in `Model`, `a` and `self.second(…)` may be on two devices",
        ),
    ] {
        assert_eq!(project(&with(&body)).1.lint().findings[0].message, headline);
    }
}
