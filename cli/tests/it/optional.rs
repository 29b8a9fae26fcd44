//! Multi-GPU as an optional feature, from `init` and `adopt` to a build that has no `shardable`.

use crate::sandbox::{CANDLE, MODEL, RUNTIME, Sandbox, assert_has, manifest};

const INIT: [&str; 3] = ["init", "--path", "../runtime"];
const UNDER: [&str; 2] = ["--under-feature", "gpus"];
const FIX: &[&str] = &["--fix", "--allow-dirty"];

/// The signatures of candle-core that `EVERY_EDIT` uses.
const CORE: &str = "
#[derive(Clone)] pub struct Device;
#[derive(Clone)] pub struct Tensor(Device);
pub type Result<T> = std::result::Result<T, ()>;
pub trait Module { fn forward(&self, x: &Tensor) -> Result<Tensor> { Ok(x.clone()) } }
impl Tensor {
    pub fn device(&self) -> &Device { &self.0 }
    pub fn to_device(&self, _: &Device) -> Result<Self> { Err(()) }
    pub fn add(&self, _: &Self) -> Result<Self> { Err(()) }
}
impl std::ops::Add for Tensor { type Output = Result<Self>; fn add(self, _: Self) -> Result<Self> { Err(()) } }
pub mod quantized {
    use crate::*;
    pub struct QTensor;
    impl QTensor { pub fn dequantize(&self, _: &Device) -> Result<Tensor> { Err(()) } }
    impl QTensor { pub fn indexed_moe_forward(&self, _: &Tensor, _: &Tensor) -> Result<Tensor> { Err(()) } }
    pub struct QMatMul;
    impl QMatMul { pub fn from_qtensor(_: QTensor) -> Result<Self> { Err(()) } }
    impl Module for QMatMul {}
    pub mod gguf_file {
        pub struct Content;
        impl Content {
            pub fn tensor<R>(&self, _: &mut R, _: &str, _: &crate::Device) -> crate::Result<super::QTensor> { Err(()) }
        }
    }
}";

const NN: &str = "
pub use candle_core::Module;
pub struct Linear;
impl Module for Linear {}
pub struct GroupNorm;
impl Module for GroupNorm {}
pub mod moe {
    use candle_core::{Result, Tensor};
    pub fn moe_gemm(_: &Tensor, _: &Tensor) -> Result<Tensor> { Err(()) }
    pub fn moe_gemm_gguf() {}
}";

/// A model that gets each kind of edit that names `shardable` outside an attribute.
const EVERY_EDIT: &str = "\
use candle_core::quantized::{QMatMul, gguf_file::Content};
use candle_core::{Device, Module, Result, Tensor};
use candle_nn::{GroupNorm, Linear};

pub trait Head {
    fn run(&self, x: &Tensor) -> Result<Tensor>;
}

pub struct Dense(Linear);

impl Head for Dense {
    fn run(&self, x: &Tensor) -> Result<Tensor> { self.0.forward(x) }
}

pub struct Model {
    table: Tensor,
    layers: Vec<QMatMul>,
    norm: GroupNorm,
    head: Box<dyn Head>,
}

impl Model {
    pub fn new(content: &Content, file: &mut std::fs::File, device: &Device, rest: (GroupNorm, Dense)) -> Result<Self> {
        let table = content.tensor(file, \"table\", device)?.dequantize(device)?;
        let layers = vec![QMatMul::from_qtensor(content.tensor(file, \"0\", device)?)?];
        Ok(Self { table, layers, norm: rest.0, head: Box::new(rest.1) })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = self.layers[0].forward(&x.add(&self.table)?)?;
        helpers::sum(&self.head.run(&self.norm.forward(&x)?)?, &x)
    }
}

mod helpers {
    use candle_core::{Result, Tensor};

    pub fn sum(x: &Tensor, y: &Tensor) -> Result<Tensor> { x.add(&y.to_device(x.device())?) } // Keep.
}
";

/// A crate whose `shardable` does not compile, so that any build which has it fails.
fn app(dependencies: &str) -> Sandbox {
    let app = Sandbox::new(dependencies);
    app.publish(
        "candle-core",
        "0.11.1",
        "",
        &[("src/lib.rs", CORE), ("LICENSE", "")],
    );
    app.publish("candle-nn", "0.11.1", CANDLE, &[("src/lib.rs", NN)]);
    app.write(
        "../runtime/Cargo.toml",
        &manifest("shardable", "0.1.0", CANDLE),
    );
    app.write(
        "../runtime/src/lib.rs",
        "compile_error!(\"shardable is built\");",
    );
    app.write(".gitignore", "target\n");
    app
}

#[track_caller]
fn assert_builds(app: &Sandbox, features: &str) {
    let log = app.cargo(&["check", "--features", features]);
    assert!(!log.contains("warning"), "{log}");
}

const BOTH: &str = "candle-core = \"0.11\"\ncandle-nn = \"0.11\"\n";

const OPTIONAL: &str = "\
candle-core = { version = \"0.11\", optional = true }
candle-nn = { version = \"0.11\", optional = true }

[features]
all = [\"bert\", \"dep:candle-core\"]
bert = [\"dep:candle-core\", \"dep:candle-nn\"]
qwen = [
    \"dep:candle-core\",
    \"dep:candle-nn\",
]
";

#[test]
fn every_edit_builds_without_shardable() {
    for newline in ["\n", "\r\n"] {
        let app = app(BOTH);
        app.write("src/lib.rs", &EVERY_EDIT.replace('\n', newline));
        app.run(&[&INIT[..], &UNDER].concat(), 0);
        assert_has(
            &app.read("Cargo.toml"),
            &["optional = true }", "gpus = [\"dep:shardable\"]"],
        );
        // The manifest names the feature from now on.
        app.run(FIX, 0);
        let fixed = app.read("src/lib.rs");
        assert_has(
            &fixed,
            &[
                "cfg_attr(feature = \"gpus\", shard(split))",
                "use shardable::nn::GroupNorm;",
                "use shardable::gguf::QMatMul;",
                "Head: shardable::Shardable",
                ".placed_tensor(file, \"table\", device)?.dequantize_placed(",
                "shardable::transfer(&y, x.device())?) } // Keep.",
            ],
        );
        assert_eq!(fixed.matches('\n').count(), fixed.matches(newline).count());
        assert_builds(&app, "");
        app.run(&["--diff"], 0);
    }
}

#[test]
fn placed_products_of_experts_build_without_shardable() {
    let experts = "
pub struct Experts { dense: Tensor, packed: candle_core::quantized::QTensor }

impl Experts {
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.packed.indexed_moe_forward(&candle_nn::moe::moe_gemm(x, &self.dense)?, x)
    }
}
";
    // The stand-ins are written with the products, or are there already.
    for earlier in ["", EVERY_EDIT] {
        let app = app(BOTH);
        app.run(&[&INIT[..], &UNDER].concat(), 0);
        app.write("src/lib.rs", "use candle_core::{Result, Tensor};\n");
        if !earlier.is_empty() {
            app.write("src/lib.rs", earlier);
            app.run(FIX, 0);
        }
        app.write("src/lib.rs", &(app.read("src/lib.rs") + experts));
        app.run(FIX, 0);
        let fixed = app.read("src/lib.rs");
        assert_has(
            &fixed,
            &[".indexed_moe_forward_placed(&shardable::nn::placed_moe_gemm(x"],
        );
        assert_eq!(
            fixed
                .matches("cfg_attr(feature = \"gpus\", shard(apart))")
                .count(),
            2
        );
        assert_builds(&app, "");
        app.run(&["--diff"], 0);
    }
}

#[test]
fn a_later_fix_adds_to_the_stand_ins_that_are_there() {
    let app = app(BOTH);
    app.run(&[&INIT[..], &UNDER].concat(), 0);
    app.write("src/lib.rs", &MODEL.replace("Linear", "GroupNorm"));
    app.run(FIX, 0);
    let helper =
        "fn sum(x: &Tensor, y: &Tensor) -> Result<Tensor> { x.add(&y.to_device(x.device())?) }\n";
    let call = "self.layers[1].forward(&self.layers[0].forward(x)?)";
    let text = app
        .read("src/lib.rs")
        .replace(call, &format!("sum(&{call}?, x)"));
    app.write("src/lib.rs", &(text + helper));
    app.run(FIX, 0);
    let fixed = app.read("src/lib.rs");
    assert!(
        fixed.contains("shardable::transfer") && fixed.matches("mod shardable").count() == 1,
        "{fixed}"
    );
    assert_builds(&app, "");
}

#[test]
fn shardable_comes_with_an_optional_candle() {
    let app = app(OPTIONAL);
    app.write("src/lib.rs", "#[cfg(feature = \"bert\")]\npub mod model;\n");
    app.write("src/model.rs", EVERY_EDIT);
    app.run(&INIT, 0);
    assert_has(
        &app.read("Cargo.toml"),
        &[
            "all = [\"bert\", \"dep:candle-core\"]",
            "bert = [\"dep:candle-core\", \"dep:candle-nn\", \"shardable\"]",
            "    \"dep:candle-nn\",\n    \"shardable\",\n]",
        ],
    );
    app.run(FIX, 0);
    let fixed = app.read("src/model.rs");
    assert!(
        fixed.contains("cfg_attr(feature = \"shardable\"") && !fixed.contains("fn transfer"),
        "{fixed}"
    );
    assert_builds(&app, "");
    assert_eq!(app.cargo(&["tree", "--quiet"]).lines().count(), 1);
    for feature in ["all", "bert", "qwen"] {
        assert_has(&app.cargo(&["tree", "--features", feature]), &["shardable"]);
    }
}

#[test]
fn stand_ins_do_not_need_an_optional_candle_where_their_users_do_not() {
    let app = app(OPTIONAL);
    let gated = |item: &str| format!("#[cfg(feature = \"bert\")]\n{item}\n");
    let items = EVERY_EDIT
        .replace(";\nuse", ";\n\nuse")
        .replace("\n\n    ", "\n    ");
    app.write(
        "src/lib.rs",
        &items.split("\n\n").map(gated).collect::<String>(),
    );
    app.run(
        &[
            "init",
            "--git",
            "https://example.invalid/s",
            UNDER[0],
            UNDER[1],
        ],
        0,
    );
    assert_has(
        &app.read(".github/workflows/shard-lint.yml"),
        &["--features gpus,bert,qwen,shardable/cuda"],
    );
    let local = app
        .read("Cargo.toml")
        .replace("git = \"https://example.invalid/s", "path = \"../runtime");
    app.write("Cargo.toml", &local);
    app.run(FIX, 0);
    assert_has(&app.read("src/lib.rs"), &["use shardable::nn::GroupNorm;"]);
    assert_builds(&app, "");
    assert_builds(&app, "bert");
}

#[test]
fn the_fix_says_how_to_get_a_feature_that_the_crate_lacks() {
    let app = app(BOTH);
    app.write("src/lib.rs", MODEL);
    assert_has(
        &app.run(&[FIX, &UNDER].concat(), 0),
        &["init --under-feature gpus --package app"],
    );
}

#[test]
fn a_fix_before_init_expects_shardable_to_be_as_optional_as_candle() {
    let app = app(OPTIONAL);
    app.write("src/lib.rs", MODEL);
    assert_has(&app.run(FIX, 0), &["`cargo shard-lint init --package app`"]);
    assert_has(
        &app.read("src/lib.rs"),
        &["cfg_attr(feature = \"shardable\""],
    );
}

#[test]
fn no_stand_in_hides_a_shardable_that_every_build_has() {
    let app = app(&format!("{BOTH}{RUNTIME}[features]\ngpus = []\n"));
    app.write("src/lib.rs", EVERY_EDIT);
    app.run(&[FIX, &UNDER].concat(), 0);
    let fixed = app.read("src/lib.rs");
    assert!(
        fixed.contains("shardable::transfer") && !fixed.contains("mod shardable"),
        "{fixed}"
    );
}

#[test]
fn a_dependency_is_adopted_under_the_feature_of_its_user() {
    for has_feature in [false, true] {
        let app = app("zoo = \"1\"\n");
        let dependencies = format!("[workspace.dependencies]\n{RUNTIME}");
        app.write(
            "Cargo.toml",
            &(app.read("Cargo.toml") + CANDLE + &dependencies),
        );
        app.publish("zoo", "1.0.0", BOTH, &[("src/lib.rs", EVERY_EDIT)]);
        let adopt = ["adopt", "zoo", "--allow-dirty"];
        if has_feature {
            app.run(&["init", UNDER[0], UNDER[1]], 0);
            app.run(&adopt, 0);
        } else {
            app.run(&[&adopt[..], &UNDER].concat(), 0);
        }
        assert_has(
            &app.read("Cargo.toml"),
            &["gpus = [\"dep:shardable\", \"zoo/gpus\"]"],
        );
        assert_builds(&app, "");
        let tree = app.cargo(&["tree", "--features", "gpus", "--invert", "shardable"]);
        assert_has(&tree, &["zoo v1.0.0"]);
        assert_has(&app.run(&adopt, 0), &["Unchanged zoo"]);

        // Only the copy has the feature, so cargo cannot resolve the next version while the manifest names it.
        app.publish("zoo", "1.1.0", BOTH, &[("src/lib.rs", MODEL)]);
        let raised = app
            .read("Cargo.toml")
            .replace("zoo = \"1\"", "zoo = \"1.1\"");
        app.write("Cargo.toml", &raised);
        assert_has(&app.run(&adopt, 2), &["first remove \"zoo/gpus\""]);
        app.write("Cargo.toml", &raised.replace(", \"zoo/gpus\"", ""));
        assert_has(&app.run(&adopt, 0), &["Adopted zoo 1.1.0"]);
        assert_eq!(app.read("Cargo.toml"), raised);
        assert_builds(&app, "");
    }
}

#[test]
fn a_user_of_an_optional_dependency_gets_shardable_only_with_it() {
    let features =
        "zoo = { version = \"1\", optional = true }\n[features]\nmodels = [\"dep:zoo\"]\n";
    let app = app(&format!("{features}[workspace.dependencies]\n{RUNTIME}"));
    app.publish("zoo", "1.0.0", BOTH, &[("src/lib.rs", MODEL)]);
    app.run(&["adopt", "zoo", "--allow-dirty"], 0);
    assert_has(
        &app.read("Cargo.toml"),
        &["models = [\"dep:zoo\", \"shardable\"]"],
    );
    assert_eq!(app.cargo(&["tree", "--quiet"]).lines().count(), 1);
}

#[test]
fn a_bridge_waits_for_the_type_of_a_variable_that_is_inferred_later() {
    let app = app(BOTH);
    let sum = "let mut sum = None;
        for layer in &self.layers {
            let y = layer.forward(x)?;
            sum = Some(match sum { None => y, Some(sum) => (sum + y)? });
        }
        sum.ok_or(())";
    let call = "self.layers[1].forward(&self.layers[0].forward(x)?)";
    app.write("src/lib.rs", &MODEL.replace(call, sum));
    app.run(&[&INIT[..], &UNDER].concat(), 0);
    assert_has(&app.run(FIX, 1), &["write that in its `let`"]);
    assert_builds(&app, "");
    app.write(
        "src/lib.rs",
        &app.read("src/lib.rs")
            .replace("mut sum", "mut sum: Option<Tensor>"),
    );
    app.run(FIX, 0);
    assert_has(&app.read("src/lib.rs"), &["shard(split)", "sum.to_device"]);
    assert_builds(&app, "");
}
