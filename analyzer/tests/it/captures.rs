//! What a constructor's closures and opaque values may capture.

use crate::lints;

/// A split model whose constructor runs `setup`, and makes each layer by `layer`.
fn net(setup: &str, layer: &str, kept: &str) -> String {
    format!(
        "use candle_core::{{Device, Module, Tensor, Var}};
        use candle_nn::{{Func, VarBuilder}};
        use std::sync::{{Arc, Mutex, atomic::AtomicBool}};
        struct Config {{ device: Device, flag: Arc<AtomicBool> }}
        #[derive(Shardable)] #[shard(split)]
        struct Net {{ layers: Vec<Box<dyn Module>>, #[shard(skip)] kept: Option<Arc<AtomicBool>> }}
        impl Net {{
            fn new(vb: VarBuilder, device: &Device, config: &Config) -> Result<Self> {{
                {setup};
                let mut layers: Vec<Box<dyn Module>> = Vec::new();
                for i in 0..4 {{ layers.push(Box::new({{ {layer} }})); }}
                Ok(Self {{ layers, kept: {kept} }})
            }}
        }}
        fn shifted(device: Device) -> Func<'static> {{
            Func::new(move |x| x + Tensor::arange(0f32, 8., &device)?)
        }}
        struct Shift {{ device: Device }}
        impl Module for Shift {{
            fn forward(&self, x: &Tensor) -> Result<Tensor> {{ x + Tensor::arange(0f32, 8., &self.device)? }}
        }}
        struct Gate(Arc<AtomicBool>);
        impl Module for Gate {{
            fn forward(&self, x: &Tensor) -> Result<Tensor> {{ x * self.0.load(Relaxed) as u8 as f64 }}
        }}
        #[derive(Default)] struct Counts {{ calls: Mutex<usize> }}"
    )
}

#[test]
fn hidden_code_may_not_compute_on_a_device_from_outside() {
    for layer in [
        "shifted(device.clone())",
        "shifted(config.device.clone())",
        "Shift { device: device.clone() }",
        "let device = device.clone(); move |x: &Tensor| x.to_device(&device)",
        "let device = device.clone(); candle_nn::seq().add_fn(move |x| x + Tensor::ones(8, F32, &device)?)",
        "let table = Tensor::arange(0f32, 8., device)?.cos()?; Func::new(move |x| x.broadcast_add(&table))",
    ] {
        assert_eq!(
            lints(&net("", layer, "None")),
            ["captured_device"],
            "{layer}"
        );
    }
    let opened = net(
        "let gpu = Device::new_cuda(0)?",
        "shifted(gpu.clone())",
        "None",
    );
    assert!(lints(&opened).contains(&"captured_device"));
    for layer in [
        "shifted(vb.device().clone())",
        "shifted(vb.get(8, \"bias\")?.device().clone())",
        "Shift { device: vb.pp(i).device().clone() }",
        "let device = device.clone(); Func::new(move |x| { device.synchronize()?; x.relu() })",
        "let table = Tensor::ones(8, F32, device)?; Func::new(move |x| x + shardable::transfer(&table, x.device())?)",
    ] {
        assert_eq!(lints(&net("", layer, "None")), [""; 0], "{layer}");
    }
}

#[test]
fn a_device_parameter_is_what_its_callers_give() {
    let given = |device: &str| {
        let callers = format!(
            "fn build(vb: VarBuilder, device: &Device) -> Result<Net> {{ Net::new(vb, device, &config()) }}
            fn main() {{
                let gpu = other::device()?;
                Loader::open(dir)?.load(|vb| {{ let device = {device}; build(vb, &device) }})?;
            }}"
        );
        lints(&(net("", "shifted(device.clone())", "None") + &callers))
    };
    assert_eq!(given("vb.device().clone()"), [""; 0]);
    assert_eq!(given("gpu.clone()"), ["captured_device"]);
}

#[test]
fn layers_may_not_share_what_each_run_makes_anew() {
    let closure = "let shared = shared.clone(); Func::new(move |x| apply(x, &shared))";
    for made in [
        "Arc::new(AtomicBool::new(false))",
        "Arc::new(Mutex::new(Vec::new()))",
        "Arc::new(Counts::default())",
        "Var::zeros(8, F32, vb.device())?",
        "Var::zeros(8, F32, vb.device())?.as_tensor().clone()",
        "Tensor::randn(0f32, 1., 8, &Device::Cpu)?.sign()?.to_device(vb.device())?",
        "{ let mut order: Vec<u32> = (0..8).collect(); order.shuffle(&mut rand::rng()); order }",
    ] {
        let made = format!("let shared = {made}");
        assert_eq!(
            lints(&net(&made, closure, "None")),
            ["captured_state"],
            "{made}"
        );
        assert_eq!(
            lints(&net("", &format!("{made}; {closure}"), "None")),
            [""; 0],
            "{made}"
        );
    }
    let flag = "let shared = Arc::new(AtomicBool::new(false))";
    assert_eq!(
        lints(&net(flag, "Gate(shared.clone())", "None")),
        ["captured_state"]
    );
    let table = "let shared = Tensor::zeros(8, F32, vb.device())?";
    let writes =
        "let shared = shared.clone(); Func::new(move |x| { shared.slice_set(x, 0, 0)?; x.relu() })";
    assert_eq!(lints(&net(table, writes, "None")), ["captured_state"]);
    for fine in [
        table,
        "let shared = config.flag.clone()",
        "let shared = AtomicBool::new(true).load(Relaxed)",
    ] {
        assert_eq!(lints(&net(fine, closure, "None")), [""; 0], "{fine}");
    }
}

#[test]
fn one_closure_may_share_with_its_own_unit_and_not_with_the_model() {
    let holder = |declaration: &str| {
        lints(&format!(
            "#[derive(Shardable)] #[shard({declaration})]
            struct Part {{ inner: Func<'static>, #[shard(skip)] flag: Arc<AtomicBool> }}
            impl Part {{ fn new(vb: VarBuilder) -> Self {{
                let flag = Arc::new(AtomicBool::new(false));
                let seen = flag.clone();
                Self {{ inner: Func::new(move |x| apply(x, seen.load(Relaxed))), flag }}
            }} }}
            #[derive(Shardable)] #[shard(split)] struct Net {{ parts: Vec<Part> }}
            fn net(vb: VarBuilder) -> Net {{ Net {{ parts: (0..4).map(|i| Part::new(vb.pp(i))).collect() }} }}"
        ))
    };
    assert_eq!(holder("no_split"), [""; 0]);
    assert_eq!(holder("split"), ["captured_state"]);
}

#[test]
fn the_loaders_closure_is_part_of_the_constructor() {
    let gates = net("", "Gate(config.flag.clone())", "Some(config.flag.clone())");
    let made =
        "let config = Config { device: Device::Cpu, flag: Arc::new(AtomicBool::new(false)) };";
    let loading = |before: &str, inside: &str| {
        lints(&format!(
            "{gates} fn main() {{
                {before} Loader::open(dir)?.load(|vb| {{ {inside} Net::new(vb, &Device::Cpu, &config) }})?;
            }}"
        ))
    };
    assert_eq!(loading(made, ""), [""; 0]);
    assert_eq!(loading("", made), ["captured_state"]);
}
