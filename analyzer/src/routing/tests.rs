use syn::visit::{self, Visit};

use super::*;

/// The routed calls of a body, innermost first, and its uses of `self`.
fn routed(body: &str) -> (String, String) {
    struct Names<'r>(&'r Routes, Vec<String>);
    impl Visit<'_> for Names<'_> {
        fn visit_expr_method_call(&mut self, call: &ExprMethodCall) {
            visit::visit_expr_method_call(self, call);
            self.1.extend(
                self.0
                    .call(call)
                    .map(|route| format!("{route:?}:{}", call.method)),
            );
        }
        fn visit_macro(&mut self, vector: &Macro) {
            for element in self.0.elements(vector).unwrap_or_default() {
                self.visit_expr(element);
            }
        }
    }
    let method: ImplItemFn =
        syn::parse_str(&format!("fn f(&self, x: &Tensor) {{ {body} }}")).unwrap();
    let routes = Routes::of(&method);
    let mut names = Names(&routes, Vec::new());
    names.visit_impl_item_fn(&method);
    let uses: Vec<_> = routes
        .uses()
        .iter()
        .map(|used| format!("{:?}:{}", used.kind, used.path.join(".")))
        .collect();
    (names.1.join(" "), uses.join(" "))
}

#[test]
fn children_are_followed_through_loops_patterns_and_closures() {
    for body in [
        "for l in &self.a { l.run(x); }",
        "for (i, l) in self.a.iter().enumerate().skip(1) { l.run(x, i.min(2)); }",
        "for (y, l) in ys.iter().zip(&self.a) { l.run(y.t()); }",
        "self.a.iter().try_fold(x, |h, l| l.run(&h.relu()));",
        "if let Some(Kind::Dense(l)) = self.a.as_ref() { l.run(x); }",
        "let Self { a, .. } = self; a[i].run(x);",
        "self.a.lock().unwrap().run(x);",
        "vec![self.a.run(x)];",
    ] {
        assert_eq!(routed(body), ("Call:run".into(), "Call:a".into()), "{body}");
    }
}

#[test]
fn a_shadowed_child_is_no_longer_one() {
    assert_eq!(routed("let l = &self.a; let l = x.t(); l.run(x);").0, "");
}

#[test]
fn apply_and_bridges_have_routes_of_their_own() {
    assert_eq!(
        routed("x.apply(&self.a)?.to_device(self.b.device())").0,
        "Apply:apply Bridge:to_device"
    );
    assert_eq!(
        routed("let q = self.q(x); self.rope.apply(&q)").0,
        "Call:apply"
    );
    assert_eq!(
        routed("self.table.apply(&self.norm)").0,
        "ApplyEither:apply"
    );
}

#[test]
fn what_is_not_routed_counts_as_read() {
    assert_eq!(
        routed("helper(&self.a, x); dbg!(self.b.run(x)); m!(=> self.c);"),
        (String::new(), "Read:a Read:b Read:c".into())
    );
    assert_eq!(routed("x.matmul(self.embed.embeddings())").1, "Read:embed");
}
