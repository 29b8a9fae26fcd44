//! Which fields are inferred to allow `apart`, and which of them are experts.

use shardable_analyzer::Project;

use crate::{found, named};

/// Whether `Host.parts` allows it, and whether it is experts, if `forward` has this body.
fn inferred(body: &str) -> (bool, bool) {
    let code = format!(
        "use candle_core::{{Module, Result, Tensor}}; use candle_nn::Linear;
        struct Host {{ gate: Linear, parts: Vec<Linear>, every: usize }}
        impl Host {{ fn forward(&self, x: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {{
            let scores: Vec<f32> = self.gate.forward(x)?.to_vec1()?;
            let mut y = x.clone();
            {body}
            x + y
        }} }}
        struct Layer {{ host: Host }}
        struct Model {{ layers: Vec<Layer> }}"
    );
    let analysis = Project::new().text("lib.rs", code).file("lib.rs").infer();
    let field = &named(&analysis, "Host").fields[1];
    (field.allows_apart, field.is_experts)
}

#[test]
fn a_list_is_experts_if_data_chooses_the_elements_that_run() {
    for body in [
        "y = self.parts[best(&scores)].forward(x)?;",
        "y = x.apply(self.parts.get(scores[0] as usize).unwrap())?;",
        "let mut order: Vec<_> = (0..self.every).collect(); order.sort_by_key(|at| scores[*at] as u32);
         for &at in &order[..2] { y = self.parts[at].forward(&y)?; }",
        "for (at, part) in self.parts.iter().enumerate() { if scores[at] == 0. { continue } y = part.forward(&y)?; }",
        "for at in 0..self.every { if scores[at] > 0. { y = self.parts[at].forward(&y)?; } }",
        "for (part, score) in self.parts.iter().zip(&scores) {
             let Some(_) = rows(score) else { continue }; y = part.forward(&y)?; }",
        "for (_, part) in scores.iter().zip(&self.parts).filter(|(it, _)| **it > 0.) { y = part.forward(&y)?; }",
        "let mut rows = vec![vec![]; self.every];
         for (row, score) in scores.iter().enumerate() { rows[*score as usize].push(row); }
         for (at, part) in self.parts.iter().enumerate() {
             match rows[at].len() { 0 => {} _ => y = part.forward(&y)? } }",
    ] {
        assert_eq!(inferred(body), (true, true), "{body}");
    }
}

#[test]
fn a_list_that_always_runs_alike_is_not() {
    for body in [
        "for part in &self.parts { y = part.forward(&y)?; }",
        "for at in 0..x.dim(0)? { y = self.parts[2 * at + 1].forward(&y)?; }",
        "y = self.parts[self.parts.len() - 1].forward(&self.parts[0].forward(x)?)?;",
        "for (at, part) in self.parts.iter().enumerate() { if at % self.every == 0 { y = part.forward(&y)?; } }",
        "for part in &self.parts { if let Some(mask) = mask { y = part.forward(mask)?; } }",
        "let mut at = 0; for _ in &scores { y = self.parts[at].forward(&y)?; at += 1; }",
    ] {
        assert_eq!(inferred(body), (true, false), "{body}");
    }
}

#[test]
fn a_field_that_is_opened_or_never_called_does_not_allow_it() {
    assert!(!inferred("y = x.matmul(self.parts[best(&scores)].weight())?;").0);
    assert!(!inferred("").0);
}

#[test]
fn a_crate_is_checked_against_the_declarations_of_a_library() {
    let library = "use candle_core::Tensor;
        #[derive(Shardable)] #[shard(no_split)] pub struct Fused { #[shard(apart)] pub up: Tensor }";
    let user = "fn norm(fused: &zoo::Fused) { fused.up.dims(); fused.up.sqr(); }";
    let project = Project::new()
        .text("zoo/lib.rs", library)
        .text("app/main.rs", user);
    let analysis = project
        .library("zoo", "zoo/lib.rs")
        .file("app/main.rs")
        .lint();
    assert_eq!(found(&analysis), [("unsafe_apart", "fused.up.sqr()")]);
}

#[test]
fn a_field_is_seen_through_another_that_is_judged_with_it() {
    let code = "use candle_core::{Module, Result, Tensor}; use candle_nn::Linear;
        struct Inner { proj: Linear }
        impl Inner { fn forward(&self, x: &Tensor) -> Result<Tensor> { self.proj.forward(x) } }
        struct Outer { inner: Inner }
        impl Outer { fn forward(&self, x: &Tensor) -> Result<Tensor> { USE; self.inner.forward(x) } }";
    for (used, is_allowed) in [
        ("()", true),
        ("self.inner.proj.weight()", false),
        ("let Inner { proj } = &self.inner; proj.weight()", false),
    ] {
        let project = Project::new().text("lib.rs", code.replace("USE", used));
        let analysis = project.file("lib.rs").infer();
        for ty in ["Inner", "Outer"] {
            assert_eq!(
                named(&analysis, ty).fields[0].allows_apart,
                is_allowed,
                "{ty}: {used}"
            );
        }
    }
}
