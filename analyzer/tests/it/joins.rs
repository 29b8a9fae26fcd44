//! What the record of a join tells, beyond its finding.

use shardable_analyzer::report::Shape;

use crate::{lint, model, named};

#[test]
fn a_join_names_its_operands_and_the_one_that_stays() {
    let code = model("let h = self.a.forward(x)?; Tensor::cat(&[&self.table, &h], 0)");
    let analysis = lint(&code);
    let join = &named(&analysis, "Model").joins[0];
    let operands: Vec<_> = join
        .operands
        .iter()
        .map(|operand| (analysis.files[0].at(operand.location), operand.shape))
        .collect();
    assert_eq!(
        operands,
        [("&self.table", Shape::Tensor), ("&h", Shape::Tensor)]
    );
    assert_eq!(join.target, 0);
    assert_eq!(
        analysis.files[0].at(join.operands[1].origins[0].location),
        "self.a.forward(x)"
    );
}

#[test]
fn a_join_in_a_helper_names_the_operation_there() {
    let analysis = lint(include_str!("../cases/joins/in_a_helper.rs"));
    let inner = named(&analysis, "Model").joins[0].inner.unwrap();
    assert_eq!(analysis.files[0].at(inner), "p * q");
}
