//! Input that is broken, odd or too large gets a located finding, and never a crash.

use shardable_analyzer::MAX_FILE_BYTES;

use crate::{found, lint, lint_files, model, named};

#[test]
fn a_file_that_does_not_parse_is_located_and_the_rest_is_analysed() {
    for broken in [
        "mod good;\nfn f() { let = 1; }",
        "mod good;\nfn f() { ) }",
        "mod good;\nfn f() { \"open }",
        "mod good;\nstruct",
        "mod good;\nmod absent;",
    ] {
        let analysis = lint_files(&[("c/lib.rs", broken), ("c/good.rs", &model("x + y"))]);
        let [good, bad] = &analysis.findings[..] else {
            panic!("{broken}: {:?}", analysis.findings)
        };
        assert_eq!(
            (good.lint.name, bad.lint.name),
            ("unbridged_join", "unanalysed_code")
        );
        assert_eq!(
            analysis.files[bad.location.file]
                .position(bad.location.start)
                .0,
            2,
            "{broken}"
        );
    }
}

#[test]
fn line_ends_a_byte_order_mark_and_wide_characters_change_nothing() {
    let plain = model("let größe = \"日本\";\n let 残差 = x; /* é */ 残差 + self.a.forward(残差)?");
    for code in [
        plain.clone(),
        plain.replace('\n', "\r\n"),
        format!("\u{feff}{plain}"),
        format!("\u{feff}{}", plain.replace('\n', " ")),
        format!("#!/usr/bin/env run\n{plain}"),
    ] {
        assert_eq!(
            found(&lint(&code)),
            [("unbridged_join", "残差 + self.a.forward(残差)?")]
        );
    }
}

#[test]
fn recursive_types_aliases_and_functions_terminate() {
    let analysis = lint(
        "type Loop = Vec<(Loop, Loop)>;
        use self::a as b;
        use self::b as a;
        enum Tree {
            Leaf(Linear),
            Node(Box<Tree>, Box<Tree>),
            Odd(Loop, a::T),
        }
        impl Tree {
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                match self {
                    Self::Leaf(l) => l.forward(x),
                    Self::Node(l, r) => l.forward(x)? + r.forward(x)?,
                }
            }
        }
        struct Deep {
            a: Linear,
        }
        impl Deep {
            pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
                self.again(x, x)
            }
            fn again(&self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
                self.again(&(x + y)?, &x.apply(&self.a)?)
            }
        }
        struct Mutual {
            a: Linear,
        }
        impl Mutual {
            fn forward(&self, x: &Tensor, tree: &Tree) -> Result<Tensor> {
                ping(x, &x.apply(&self.a)?)
            }
        }
        fn ping(x: &Tensor, y: &Tensor) -> Result<Tensor> {
            pong(y, x)
        }
        fn pong(x: &Tensor, y: &Tensor) -> Result<Tensor> {
            ping(y, x)
        }",
    );
    assert_eq!(
        ["Tree", "Deep", "Mutual"].map(|name| named(&analysis, name).joins.len()),
        [1; 3]
    );
}

#[test]
fn what_is_past_the_limits_is_refused() {
    let many = 100_000;
    for body in [
        "(".repeat(many) + "x" + &")".repeat(many),
        "x".to_owned() + &".t()?".repeat(many),
        "-".repeat(many) + "x",
        "x".to_owned() + &"+x".repeat(many),
        "||".repeat(many) + "x",
        format!("//{}", " ".repeat(MAX_FILE_BYTES)),
    ] {
        let analysis = lint(&model(&body));
        assert_eq!(
            found(&analysis)
                .iter()
                .map(|(lint, _)| *lint)
                .collect::<Vec<_>>(),
            ["unanalysed_code"]
        );
    }
}

#[test]
fn what_is_just_within_the_limits_is_analysed() {
    for body in [
        "(".repeat(250) + "x + y" + &")".repeat(250),
        "x".to_owned() + &".t()?".repeat(900) + "+ y",
        "&".repeat(1_900) + "x + y",
    ] {
        assert_eq!(lint(&model(&body)).findings[0].lint.name, "unbridged_join");
    }
    assert_eq!(
        lint(&model(&("&".repeat(4_000) + "x + y"))).findings[0]
            .lint
            .name,
        "unanalysed_code"
    );
}

#[test]
fn work_that_would_explode_is_cut_short_and_reported() {
    let helpers: String = (0..30)
        .map(|n| format!("fn f{n}(x: &Tensor) -> Tensor {{ f{0}(&f{0}(x)) }}", n + 1))
        .collect();
    let doubling = "let t = (x, y);".to_owned() + &"let t = (t, t);".repeat(60) + "other::f(t)";
    assert!(found(&lint(&model(&doubling))).contains(&("unanalysed_code", "forward")));
    // The helpers become unknown code, so their result may be anywhere.
    let code = model("f0(x) + x") + &helpers + "fn f30(x: &Tensor) -> Tensor { x.clone() }";
    assert_eq!(found(&lint(&code)), [("unbridged_join", "f0(x) + x")]);
}

#[test]
fn a_value_that_borrows_a_part_of_itself_is_given_up() {
    let body = "let mut pair = (x.clone(), y.clone()); pair.1 = &mut pair.9; pair.9.relu()";
    assert!(crate::lints(&crate::model(body)).contains(&"unanalysed_code"));
}
