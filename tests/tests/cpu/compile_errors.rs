//! What plain `cargo build` rejects. Each file in `ui/` has one mistake, and gets one error.

#[test]
fn each_mistake_gives_one_error_with_its_fix() {
    trybuild::TestCases::new().compile_fail("ui/*.rs");
}

#[test]
fn the_readme_shows_the_compilers_own_words() {
    let (_, shown) = (include_str!("../../../README.md").split_once("```text\nerror: ")).unwrap();
    let (shown, _) = shown.split_once("```").unwrap();
    for line in shown.lines() {
        assert!(
            include_str!("../../ui/residual_join.stderr").contains(line),
            "{line}"
        );
    }
}
