//! Failures that users of multi-GPU placement have met outside any layer. Each is found, and its mend is accepted.

use crate::{found, lint, model};

#[track_caller]
fn assert_mends(broken: &str, finding: (&str, &str), mended: &str) {
    let analysis = lint(&model(broken));
    assert_eq!(found(&analysis), [finding]);
    assert!(analysis.findings[0].cut.is_some());
    assert_eq!(found(&lint(&model(mended))), []);
}

#[test]
fn image_features_written_into_text_embeddings() {
    let start = "let (text, image) = (self.embed.forward(x)?, self.a.forward(y)?);";
    let join = "text.slice_assign(&[0..1, 4..8], &image)";
    assert_mends(
        &format!("{start} {join}"),
        ("unbridged_join", join),
        &format!("{start} text.slice_assign(&[0..1, 4..8], &image.to_device(text.device())?)"),
    );
}

#[test]
fn a_mask_from_the_raw_input_selects_from_an_output() {
    let start = "let (mask, h) = (x.eq(7u32)?, self.embed.forward(x)?);";
    let join = "mask.where_cond(&h, &h.zeros_like()?)";
    assert_mends(
        &format!("{start} {join}"),
        ("unbridged_join", join),
        &format!("{start} let mask = mask.to_device(h.device())?; {join}"),
    );
}

#[test]
fn a_position_table_added_between_layers() {
    let body = |h: &str| {
        format!(
            "let mut h = x.clone(); for layer in &self.layers {{ h = \
             layer.forward(&{h}.broadcast_add(&self.table.narrow(0, 0, 4)?)?)?; }} Ok(h)"
        )
    };
    assert_mends(
        &body("h"),
        (
            "unbridged_join",
            "h.broadcast_add(&self.table.narrow(0, 0, 4)?)",
        ),
        &body("h.to_device(self.table.device())?"),
    );
}

#[test]
fn labels_meet_logits_in_a_loss() {
    let body = |labels: &str| {
        format!(
            "let logits = self.a.forward(x)?; candle_nn::loss::cross_entropy(&logits, {labels})"
        )
    };
    assert_mends(
        &body("y"),
        (
            "unbridged_join",
            "candle_nn::loss::cross_entropy(&logits, y)",
        ),
        &body("&y.to_device(logits.device())?"),
    );
}

#[test]
fn skips_pushed_in_one_loop_and_popped_in_another() {
    let body = |skip: &str| {
        format!(
            "let (mut h, mut skips) = (x.clone(), Vec::new());
            for down in &self.layers[..2] {{ h = down.forward(&h)?; skips.push(h.clone()); }}
            for up in &self.layers[2..] {{ let skip = skips.pop().unwrap(); \
            h = up.forward(&Tensor::cat(&[&h, &{skip}], 1)?)?; }}
            Ok(h)"
        )
    };
    assert_mends(
        &body("skip"),
        ("unbridged_join", "Tensor::cat(&[&h, &skip], 1)"),
        &body("skip.to_device(h.device())?"),
    );
}

#[test]
fn a_parent_reads_a_weight_without_calling_the_child() {
    let mended =
        "x.to_device(self.embed.embeddings().device())?.matmul(&self.embed.embeddings().t()?)";
    let join = "x.matmul(&self.embed.embeddings().t()?)";
    assert_mends(join, ("child_weight_read", join), mended);
    // With no mismatch in sight, it is still stale under offload.
    let read = ("child_weight_read", "self.embed.embeddings()");
    assert_mends(
        "x.matmul(&self.embed.embeddings().to_device(x.device())?)",
        read,
        mended,
    );
    assert_mends(
        "self.embed.embeddings().sqr()",
        read,
        "self.a.forward(&self.embed.embeddings().t()?)",
    );
    assert_mends(
        "self.embed.embeddings().sqr()",
        read,
        "x.reshape(self.embed.embeddings().dims())",
    );
    assert_mends(
        "self.layers[0].proj.weight().sum_all()",
        ("child_weight_read", "self.layers[0].proj.weight()"),
        "self.layers[0].proj.forward(x)",
    );
}

#[test]
fn a_mask_chosen_by_one_devices_kind() {
    let body = |test: &str| {
        format!(
            "let mask = if {test} {{ None }} else {{ Some(y) }}; self.layers[0].masked(x, mask)"
        )
    };
    assert_mends(
        &body("x.device().is_cpu()"),
        ("device_kind_branch", "x.device().is_cpu()"),
        &body("flag"),
    );
    assert_mends(
        &body("self.device.is_cpu()"),
        ("stored_device_kind", "self.device.is_cpu()"),
        &body("flag"),
    );
    assert_mends(
        &body("matches!(x.device(), Device::Cuda(_))"),
        ("device_kind_branch", "Device::Cuda"),
        &body("flag"),
    );
}
