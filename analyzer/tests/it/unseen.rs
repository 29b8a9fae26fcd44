//! Code that runs without being named, or that is not where it seems, is found.

use crate::{lints, model};

/// Each row's items hold `JOIN`. The body is clean if that joins nothing, and is rejected if it joins `p` and `q`.
#[test]
fn the_crates_own_impls_of_stds_traits_are_run() {
    let pair = "struct Pair(Tensor, Tensor); struct One(Tensor);";
    for (items, body) in [
        (
            "impl TryFrom<Vec<Tensor>> for One { fn try_from(all: \
             Vec<Tensor>) -> Result<Self> { let (p, q) = (&all[0], &all[1]); Ok(Self(JOIN?)) } }",
            "let one: One = vec![x.clone(), y.clone()].try_into()?; Ok(one.0)",
        ),
        (
            "impl From<Pair> for Tensor { fn from(Pair(p, q): Pair) -> Self { JOIN.unwrap() } }",
            "Ok(Pair(x.clone(), y.clone()).into())",
        ),
        (
            "impl FromIterator<Tensor> for One { fn from_iter<I: \
             IntoIterator<Item = Tensor>>(all: I) -> Self { Self(all.into_iter().reduce(|p, \
             q| JOIN.unwrap()).unwrap()) } }",
            "let one: One = [x.clone(), y.clone()].into_iter().collect(); Ok(one.0)",
        ),
        (
            "impl PartialEq for One { fn eq(&self, other: &Self) -> bool { let (p, q) = (&self.0, \
             &other.0); JOIN.is_ok() } }",
            "if Some(One(x.clone())) == Some(One(y.clone())) {} x.relu()",
        ),
        (
            "impl PartialEq for One { fn eq(&self, other: &Self) -> bool { let (p, q) = (&self.0, \
             &other.0); JOIN.is_ok() } }",
            "vec![One(x.clone())].contains(&One(y.clone())); x.relu()",
        ),
        (
            "impl std::ops::Add for One { fn add(self, other: Self) -> Self { let (p, \
             q) = (self.0, other.0); Self(JOIN.unwrap()) } }",
            "Ok((One(x.clone()) + One(y.clone())).0)",
        ),
        (
            "impl std::ops::AddAssign<Tensor> for One { fn add_assign(&mut self, q: \
             Tensor) { let p = &self.0; self.0 = JOIN.unwrap() } }",
            "let mut one = One(x.clone()); one += y.clone(); Ok(one.0)",
        ),
        (
            "impl std::ops::Index<usize> for Pair { fn index(&self, _: \
             usize) -> &Tensor { let Self(p, q) = self; JOIN; p } }",
            "Pair(x.clone(), y.clone())[0].relu()",
        ),
        (
            "impl std::ops::Deref for Pair { fn deref(&self) -> &Tensor { let Self(p, q) = self; JOIN; p } }",
            "Pair(x.clone(), y.clone()).relu()",
        ),
        (
            "impl Drop for Pair { fn drop(&mut self) { let Self(p, q) = self; JOIN; } }",
            "let mut pair = Pair(x.clone(), x.clone()); pair.1 = y.clone(); x.relu()",
        ),
        (
            "impl std::fmt::Display for Pair { fn fmt(&self, f: \
             &mut std::fmt::Formatter) -> std::fmt::Result { let Self(p, q) = self; write!(f, \"{:?}\", JOIN) } }",
            "let pair = Pair(x.clone(), y.clone()); println!(\"{pair}\"); x.relu()",
        ),
        (
            "trait Ext { fn concat(&self) -> Result<Tensor>; } \
             impl Ext for Vec<Vec<Tensor>> { fn concat(&self) -> Result<Tensor> { let (p, \
             q) = (&self[0][0], &self[0][1]); JOIN } }",
            "vec![vec![x.clone(), y.clone()]].concat(); x.relu()",
        ),
        (
            "macro_rules! debug { ($p:expr, $q:expr) => {{ let (p, q) = ($p, $q); JOIN }} }",
            "debug!(x, y)",
        ),
    ] {
        let code = |operation| items.replace("JOIN", operation) + pair + &model(body);
        assert_eq!(lints(&code("(p.relu())")), [""; 0], "{items}");
        assert_eq!(lints(&code("(p + q)")), ["unbridged_join"], "{items}");
    }
}

#[test]
fn what_was_taken_to_hold_no_tensor_may_hold_one() {
    let items = "#[derive(Default, Shardable)] struct Taps { first: Option<Tensor> }
        impl Block { fn tap(&self, x: &Tensor, taps: &mut Taps) {} }
        thread_local! { static LAST: RefCell<Option<Tensor>> = RefCell::new(None); }
        lazy_static::lazy_static! { static ref MEAN: Tensor = todo!(); }";
    for body in [
        "let mut taps: Taps = Default::default(); self.layers[0].tap(x, &mut taps); x + taps.first.unwrap()",
        "let mut taps = Default::default(); self.layers[0].tap(x, &mut taps); let Taps { first } \
         = taps; x + first.unwrap()",
        "let mut taps = Default::default(); other::fill(&mut taps, y); x + other::first(&taps)",
        "LAST.with(|last| x + last.borrow().as_ref().unwrap())",
        "LAST.with_borrow(|last| x + last.as_ref().unwrap())",
        "x.broadcast_add(&MEAN)",
        "x.broadcast_add(&other::MEAN)",
        "x.broadcast_mul(&vec![1f32].try_into()?)",
        "let all: other::Stack = vec![x.clone(), y.clone()].into_iter().collect(); x.relu()",
        "other::error!(x, y)",
        "use other::println; println!(x, y)",
        "let failed: std::result::Result<(), Tensor> = Err(y.clone()); match failed { Err(h) => x + h, _ => x.relu() }",
    ] {
        assert!(
            lints(&(model(body) + items)).contains(&"unbridged_join"),
            "{body}"
        );
    }
}

#[test]
fn a_value_is_followed_through_closures_guards_and_errors() {
    let items = "fn step(h: &mut Tensor, y: &Tensor, x: &Tensor) -> Result<()> { *h = y.clone(); \
        y.dims2()?; *h = x.clone(); Ok(()) }
        struct Beam(Tensor);
        impl Block { fn hooked(&self, x: &Tensor, hook: impl FnMut(&mut Tensor)) -> Result<Tensor> { todo!() } }";
    for body in [
        "let mut h = y; let add = move || h + x; h = x; add()",
        "let mut all = vec![]; for layer in &self.layers { let h = layer.forward(x)?; \
         all.push(move |z: &Tensor| z + &h); } all[0](x)",
        "let mut h = x; match 1 { _ if { h = y; flag } => x.relu(), _ => h + x }",
        "let mut h = x.clone(); step(&mut h, y, x).ok(); h + x",
        "let mut h = x.clone(); drop(step(&mut h, y, x)); h + x",
        "let mut all = vec![y.clone()]; let _ = all.iter_mut().try_for_each(|h| { *h = \
         h.to_device(x.device())?; Ok(()) }); x + &all[0]",
        "let mut beams = BTreeMap::new(); beams.insert(Beam(y.clone()), 1); x + &beams.keys().next().unwrap().0",
        "self.layers[0].hooked(x, |h| *h = y.clone())",
        "let mut all = vec![x.clone(), y.clone()]; for h in all.iter_mut() { if flag { break } \
         *h = h.to_device(x.device())?; } Tensor::cat(&all, 0)",
        "let mut h = y.clone(); if h.device().same_device(x.device()) { h = h.to_device(x.device())?; } h + x",
    ] {
        assert!(
            lints(&(model(body) + items)).contains(&"unbridged_join"),
            "{body}"
        );
    }
    for body in [
        "let mut h = x.clone(); step(&mut h, y, x)?; h + x",
        "self.layers[0].hooked(x, |h| *h = y.to_device(h.device()).unwrap())",
        "let mut h = y.clone(); if !h.device().same_device(x.device()) { h = h.to_device(x.device())?; } h + x",
        "let h = if y.device().location() == x.device().location() { y.clone() } \
         else { y.to_device(x.device())? }; h + x",
        "let mut all = vec![x.clone(), y.clone()]; for h in &mut all { *h = \
         h.to_device(x.device())?; } Tensor::cat(&all, 0)",
        "let mut all = vec![x.clone(), y.clone()]; for i in 0..all.len() { all[i] = \
         all[i].to_device(x.device())?; } Tensor::cat(&all, 0)",
        "let mut all = vec![x.clone(), y.clone()]; all.iter_mut().try_for_each(|h| { *h = \
         h.to_device(x.device())?; Ok(()) })?; Tensor::cat(&all, 0)",
        "self.layers.iter().scan(x.clone(), |h, layer| { *h = layer.forward(h).ok()?; \
         Some(h.clone()) }).last().unwrap().relu()",
        "macro_rules! twice { ($t:expr) => {{ let x = $t.relu()?; (&x + &x)? }} } (twice!(y) + y)?; x + x",
    ] {
        assert_eq!(lints(&(model(body) + items)), [""; 0], "{body}");
    }
}

#[test]
fn a_whole_type_may_not_count_on_a_global() {
    let layer = |items: &str| {
        lints(&format!(
            "static DEVICE: LazyLock<Device> = todo!(); static MASK: OnceLock<Tensor> = todo!(); \
             const CPU: Device = Device::Cpu;
            static BLAS: LazyLock<other::Blas> = todo!();
            #[derive(Shardable)] #[shard(no_split)]
            struct Layer {{ proj: Linear, last: Option<Tensor>, shift: Func<'static>, \
            #[shard(skip)] rope: other::Rope }}
            impl Layer {{ {items} }}"
        ))
    };
    let forward = |body: &str| {
        layer(&format!(
            "pub fn forward(&mut self, x: &Tensor) -> Result<Tensor> {{ {body} }}"
        ))
    };
    for body in [
        "x + Tensor::ones(1, DType::F32, &DEVICE)?",
        "x * MASK.get_or_init(|| x.ones_like().unwrap())",
        "BLAS.matmul(x, self.proj.weight())",
        "x + Tensor::ones(1, DType::F32, &Device::new_cuda(0)?)?",
        "x + &*other::TABLE",
        "self.proj.forward(MASK.get().unwrap())",
        "Ok(MASK.get().unwrap().clone())",
        "self.last = MASK.get().cloned(); x.relu()",
    ] {
        assert_eq!(forward(body), ["global_tensor"], "{body}");
    }
    assert_eq!(forward("self.rope.apply(x)"), ["skipped_tensors"]);
    assert_eq!(
        forward("x + MASK.get().unwrap().to_device(x.device())?"),
        ["unordered_bridge"]
    );
    let built = "fn new(vb: VarBuilder) -> Result<Self> { let t = Tensor::ones(1, DType::F32, \
        &DEVICE)?; Ok(Self { shift: Func::new(move |x| x + &t), ..todo() }) }";
    assert_eq!(layer(built), ["global_tensor"]);
    for body in [
        "x + shardable::transfer(MASK.get().unwrap(), x.device())?",
        "x + Tensor::ones(1, DType::F32, &CPU)?.to_device(x.device())?",
        "x * MASK.get().unwrap().dim(0)? as f64",
        "x * self.rope.scale as f64",
    ] {
        assert_eq!(forward(body), [""; 0], "{body}");
    }
}

#[test]
fn a_body_that_belongs_to_no_type_is_analysed() {
    let outer = "#[derive(Shardable)] #[shard(split)] struct Outer { inner: Inner, block: Block }
        #[derive(Shardable)] #[shard(split)] struct Inner { a: Linear, b: Linear }
        #[shardable] impl Module for Inner { fn forward(&self, x: \
        &Tensor) -> Result<Tensor> { x.apply(&self.a)?.apply(&self.b) } }
        impl std::ops::Deref for Inner { fn deref(&self) -> &Linear { &self.a } }
        trait Skip { fn skip_over(&self, x: &Tensor) -> Result<Tensor>; }
        impl<M: Module> Skip for M { fn skip_over(&self, x: &Tensor) -> Result<Tensor> { x + self.forward(x)? } }";
    let with = |method: &str| {
        lints(&format!(
            "{} {outer} #[shardable] impl Outer {{ pub fn {method} }}",
            model("x.relu()")
        ))
    };
    assert_eq!(
        with("f(&self, x: &Tensor) -> Result<Tensor> { self.block.skip_over(x) }"),
        [""; 0]
    );
    assert_eq!(
        with("f(&self, x: &Tensor) -> Result<Tensor> { self.inner.skip_over(x) }"),
        ["unbridged_join"]
    );
    assert_eq!(
        with("f(&self, x: &Tensor) -> Result<Tensor> { self.inner.project(x) }"),
        ["unrouted_call"]
    );
    let merged = "f(&self, vb: VarBuilder) -> Result<Linear> { \
        Ok(Linear::new((self.inner.a.weight() + vb.get(1, \"w\")?)?, None)) }";
    assert_eq!(with(merged), ["child_weight_read"]);
}

#[test]
fn a_function_of_a_type_parameter_is_that_of_its_implementors() {
    let code = |body: &str| {
        format!(
            "trait Policy {{ fn norm(x: &Tensor, y: &Tensor) -> Result<Tensor>; }} struct Post;
        impl Policy for Post {{ fn norm(x: &Tensor, y: &Tensor) -> Result<Tensor> {{ {body} }} }}
        fn apply<P: Policy>(x: &Tensor, y: &Tensor) -> Result<Tensor> {{ P::norm(x, y) }} {}",
            model("apply::<Post>(x, y)")
        )
    };
    assert_eq!(lints(&code("x.relu()")), [""; 0]);
    assert_eq!(lints(&code("x + y")), ["unbridged_join"]);
}

#[test]
fn code_that_is_written_for_a_model_may_not_join_its_outputs() {
    let sum = "m.forward(x, x, true)? + m.forward(&x.to_device(&Device::Cpu)?, x, false)?";
    let with = |items: &str| lints(&(model("x.apply(&self.a)") + &items.replace("SUM", sum)));
    assert_eq!(
        with("impl Model { pub fn both(m: &mut Self, x: &Tensor) -> Result<Tensor> { SUM } }")
            .last(),
        Some(&"unrouted_call")
    );
    let blanket = "trait Both { fn both(&mut self, x: &Tensor) -> Result<Tensor> { let m = self; \
        SUM } } impl<T> Both for T {}
        fn run(m: &mut Model, x: &Tensor) { m.both(x); }";
    assert_eq!(with(blanket), ["unrouted_call"]);
}

#[test]
fn a_child_that_is_assembled_or_spread_is_not_taken_to_be_on_one_device() {
    let items = "#[derive(Shardable)] struct Pair { p: Tensor, q: Tensor }
        #[derive(Shardable)] struct Keys(Vec<Tensor>);
        impl Keys { fn all(&self) -> Result<Tensor> { Tensor::cat(&self.0, 0) } \
        fn first(&self) -> Result<Tensor> { self.0[0].relu() } }
        impl Block { fn step(&self, i: usize, keys: &mut Keys) {} }";
    let with = |body: &str| {
        lints(&(model(body).replace("scale: f64", "pairs: Vec<Pair>, keys: Keys") + items))
    };
    assert_eq!(
        with("self.pairs.push(Pair { p: x.clone(), q: x.relu()? }); self.keys.first()"),
        [""; 0]
    );
    for body in [
        "self.pairs.push(Pair { p: x.clone(), q: y.clone() }); x.relu()",
        "self.pairs = vec![Pair { p: x.clone(), q: y.clone() }]; x.relu()",
        "self.keys.all()",
        "let all = [x, y]; let mut rest = all.iter(); for _ in &mut rest { break } let (p, \
         q) = all.iter().zip(rest).next().unwrap(); *p + *q",
    ] {
        assert_eq!(with(body), ["unbridged_join"], "{body}");
    }
}
