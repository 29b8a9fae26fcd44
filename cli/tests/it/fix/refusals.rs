//! What cannot be fixed stays as safe as it was, and is explained.

use super::text::{FIXED, MODEL};
use super::{clean, fix};

const JOIN: &str = "größe /* é */ + self.bias.t()?";

#[test]
fn a_join_that_cannot_be_bridged_keeps_its_type_whole() {
    let cases = [
        ("blend!(größe, self.bias)", "inside a macro"),
        ("elsewhere::blend(größe, &self.bias)", "is not known"),
        (
            "elsewhere::blend(&größe, &Tensor::new(1f32, &candle_core::Device::Cpu)?)",
            "on the host",
        ),
        ("twice(&self.layers[0], &größe)", "still be apart"),
    ];
    let helpers = "fn twice(layer: &Linear, x: &Tensor) -> Result<Tensor> { layer.forward(&layer.forward(x)?) }";
    for (join, reason) in cases {
        // The first join could be bridged, and must not be once the type stays whole.
        let text = MODEL.replace(JOIN, &format!("let größe = (größe + x)?;\n{join}")) + helpers;
        let fixed = fix(&[("lib.rs", &text)]);
        let whole = text
            .replace("Module};", "Module};\nuse shardable::Shardable;")
            .replace(
                "Debug)] // Keep.",
                "Debug, Shardable)] // Keep.\n#[shard(no_split)]",
            );
        assert_eq!(fixed.texts[0], whole);
        assert!(
            fixed.notes[0].contains("`Model` stays whole") && fixed.notes[0].contains(reason),
            "{:?}",
            fixed.notes
        );
        assert_eq!(fixed.lints, ["trapped_stack"]);
    }
}

#[test]
fn a_method_with_no_result_gets_no_question_mark() {
    let text = MODEL
        .replace("-> Result<Tensor>", "-> Option<Tensor>")
        .replace("(&größe)?", "(&größe).ok()?")
        .replace(JOIN, "(größe + &self.bias).ok()");
    let fixed = fix(&[("lib.rs", &text)]);
    assert!(!fixed.texts[0].contains("to_device"));
    assert!(
        fixed.notes[0].starts_with("19: ") && fixed.notes[0].contains("returns no `Result`"),
        "{:?}",
        fixed.notes
    );
}

#[test]
fn a_type_that_was_kept_whole_is_split_once_its_join_is_mended() {
    let blocked = "blend!(größe, self.bias)";
    let whole = fix(&[("lib.rs", &MODEL.replace(JOIN, blocked))])
        .texts
        .remove(0);
    assert_eq!(clean(&whole.replace(blocked, JOIN)), FIXED);
}

#[test]
fn a_type_that_its_author_split_keeps_its_finding() {
    let text = FIXED.replace(
        "größe.to_device(bias.device())? /* é */ + bias",
        "blend!(größe, bias)",
    );
    let fixed = fix(&[("lib.rs", &text)]);
    assert_eq!(
        (&fixed.texts[0], fixed.notes.len(), &fixed.lints[..]),
        (&text, 1, &["unbridged_join"][..])
    );
}

/// A skip would compile and lint clean, and leave the field's tensors on another device.
#[test]
fn a_field_that_may_hide_tensors_is_never_skipped() {
    for ty in [
        "other_crate::Linear",
        "std::sync::Arc<[Linear]>",
        "Box<dyn Fn(usize) -> Tensor>",
        "Vec<(Linear, std::time::Instant)>",
    ] {
        let text = format!(
            "use candle_nn::Linear;\nstruct Block {{ up: Linear, down: {ty} }}\nstruct Model {{ layers: Vec<Block> }}\n"
        );
        let fixed = fix(&[("lib.rs", &text)]);
        assert!(
            fixed.texts[0].contains(&format!("#[shard(opaque)] down: {ty}")),
            "{}",
            fixed.texts[0]
        );
        assert!(
            fixed.notes[0].contains(&format!("`{ty}` is opaque")),
            "{:?}",
            fixed.notes
        );
    }
}

#[test]
fn a_file_that_does_not_parse_is_left_and_the_rest_is_fixed() {
    let broken = "struct Model { layers: Vec<candle_nn::Linear>";
    let fixed = fix(&[
        ("lib.rs", "mod broken;\nmod model;\n"),
        ("broken.rs", broken),
        ("model.rs", MODEL),
    ]);
    assert_eq!(fixed.texts[1], broken);
    assert!(fixed.texts[2].contains("#[shard(split)]"));
    assert_eq!(fixed.lints, ["unanalysed_code"]);
}

#[test]
fn an_error_of_the_crate_gets_a_question_mark_only_if_it_converts() {
    let text = MODEL
        .replace(
            "-> Result<Tensor>",
            "-> std::result::Result<Tensor, Failure>",
        )
        .replace("(&größe)?", "(&größe).map_err(Failure)?")
        .replace(JOIN, "größe.add(&self.bias).map_err(Failure)")
        + "struct Failure(candle_core::Error);";
    assert_eq!(fix(&[("lib.rs", &text)]).lints, ["trapped_stack"]);
    clean(
        &(text
            + "impl From<candle_core::Error> for Failure { fn from(error: \
                candle_core::Error) -> Self { Self(error) } }"),
    );
}

#[test]
fn a_child_behind_a_trait_object_is_not_asked_for_its_device() {
    let fixed = fix(&[(
        "lib.rs",
        &MODEL.replace(
            JOIN,
            "let head: &dyn Module = &self.layers[0];\nhead.forward(&größe)",
        ),
    )]);
    assert!(fixed.notes[0].contains("stays whole") && !fixed.texts[0].contains("device_of"));
}

#[test]
fn a_generic_model_stays_whole_while_a_generic_caller_lacks_the_bound() {
    let text = MODEL
        .replace("struct Model {", "struct Model<M> {")
        .replace("Vec<Linear>", "Vec<M>")
        .replace("impl Model {", "impl<M: Module> Model<M> {");
    let caller = |bounds: &str| {
        format!(
            "{text}fn rank<M: {bounds}>(model: &Model<M>, x: \
             &Tensor) -> Result<usize> {{ Ok(model.forward(x)?.rank()) }}"
        )
    };
    let fixed = fix(&[("lib.rs", &caller("Module"))]);
    assert!(
        fixed.notes[0].contains("`rank`") && !fixed.texts[0].contains("#[shardable]"),
        "{:?}",
        fixed.notes
    );
    assert!(clean(&caller("Module + shardable::Shardable")).contains("#[shardable]"));
}

#[test]
fn what_a_macro_wrote_is_not_edited() {
    let text = format!(
        "macro_rules! add {{ ($a:expr, $b:expr) => {{ $a + $b }} }}\n{}",
        MODEL.replace(JOIN, "add!(größe, &self.bias)")
    );
    let fixed = fix(&[("lib.rs", &text)]);
    assert!(
        fixed.notes[0].contains("a macro writes it")
            && fixed.texts[0].contains("add!(größe, &self.bias)")
    );
    let wrapped =
        format!("macro_rules! all {{ ($($item:item)*) => {{ $($item)* }} }}\nall! {{ {MODEL} }}");
    let fixed = fix(&[("lib.rs", &wrapped)]);
    assert_eq!(
        (&fixed.texts[0], fixed.lints),
        (&wrapped, vec!["missing_declaration"])
    );
}
