//! What is a join, and what is not.

use shardable_analyzer::report::Shape;

use crate::{found, lint, model, named};

fn kinds(body: &str) -> Vec<&'static str> {
    let analysis = lint(&model(body));
    assert!(
        found(&analysis)
            .iter()
            .all(|(lint, _)| *lint != "unanalysed_code"),
        "{body}: {:?}",
        analysis.findings
    );
    named(&analysis, "Model")
        .joins
        .iter()
        .map(|join| join.kind.name())
        .collect()
}

#[test]
fn each_kind_is_told_by_dataflow() {
    for (body, kind) in [
        ("x + self.a.forward(x)?", "residual"),
        (
            "let h = x.apply(&self.a)?; Tensor::cat(&[&h, &h.apply(&self.b)?], 1)",
            "residual",
        ),
        (
            "x.apply(&self.a)?.matmul(&x.apply(&self.b)?.t()?)",
            "attention",
        ),
        (
            "candle_nn::ops::sdpa(&x.apply(&self.a)?, &x.apply(&self.b)?, y, None, false, 1., 1.)",
            "attention",
        ),
        ("x.apply(&self.a)? * x.apply(&self.b)?", "gate"),
        ("x.broadcast_mul(y)", "gate"),
        ("x.broadcast_add(&self.table)", "param"),
        ("x.matmul(self.embed.embeddings())", "param"),
        ("Module::forward(&self.a, x)", "unrouted"),
        ("other::fuse(x, y)", "unknown"),
    ] {
        assert_eq!(kinds(body), [kind], "{body}");
    }
}

#[test]
fn values_on_one_device_do_not_join() {
    for body in [
        "x.apply(&self.a)?.apply(&self.b)",
        "x * x.apply(&self.act)?",
        "x.apply(&self.a)? + y.apply(&self.a)?",
        "x.i((.., y))",
        "let h = x.apply(&self.a)?.chunk(2, 1)?; &h[0] * h[1].silu()?",
        "x.reshape(y.shape())?.to_dtype(y.dtype())? * (y.dim(0)? as f64 * self.scale)",
        "x + Tensor::ones(y.dims(), y.dtype(), x.device())?",
        "x + Tensor::new(y.to_vec1::<f32>()?, x.device())?",
        "x.to_device(y.device())? + y",
        "x * other::SCALE * f64::MAX.sqrt()",
        "let d = self.table.device(); x.to_device(d)? + y.to_device(d)? + &self.table",
        "let h = if flag { x.clone() } else { y.clone() }; &h * h.tanh()?",
        "let (p, q) = if flag { (x, x) } else { (y, y) }; p + q",
        "let mut h = x.clone(); for l in &self.layers { h = l.masked(&h, Some(y))?; h = (&h * &h)?; } Ok(h)",
        "let mut h = x.clone(); if flag { h = y.clone(); candle_core::bail!(\"no\") } h + x",
        "let mut all = vec![]; for l in &self.layers { \
         all.push(l.forward(x)?.to_device(y.device())?) } Tensor::cat(&all, 0)",
        "let all = (0..3).map(|i| x.get(i)).collect::<Result<Vec<_>>>()?; Tensor::stack(&all, 0)",
        "self.cache = Some((x.clone(), x.clone())); let (k, v) = self.cache.as_ref().unwrap(); k + v",
        "println!(\"{x} {}\", y); tracing::debug!(shape = ?x.shape(), %y); Ok(x.clone())",
        "fn scaled(x: &Tensor, like: &Tensor) -> Result<Tensor> { x * like.rank() as f64 } scaled(x, y)",
    ] {
        assert_eq!(kinds(body), [""; 0], "{body}");
    }
}

#[test]
fn a_join_is_found_however_it_is_written() {
    for body in [
        "x.apply(&self.a)? + y.apply(&self.b)?",
        "Tensor::add(x, y)",
        "use std::ops::Add; Add::add(x, y)",
        "x.i((.., y.as_ref()))",
        "x.clamp(y, 1.)",
        "Ok(-x.clone()) .and_then(|h| h + y)",
        "Ok(Some(x).zip(Some(y)).map(|(p, q)| p + q).unwrap()?)",
        "let h = if flag { x } else { y }; h + x",
        "let h = flag.then(|| y.clone()).unwrap_or(x.clone()); h + x",
        "let h = 'pick: { if flag { break 'pick y } x }; h + x",
        "let mut h = x; let false = flag else { return x + y }; Ok(h.clone())",
        "let mut h = x; if flag && { h = y; true } {} h + x",
        "let mut h = x.clone(); loop { if flag { break } h = y.clone(); } h + x",
        "let (mut p, mut q, mut r) = (x, x, x); for _ in 0..9 { (p + x)?; p = q; q = r; r = y; } Ok(x.clone())",
        "let mut last = None; for l in &self.layers { let h = l.forward(x)?; \
         if let Some(p) = last { (p + &h)?; } last = Some(h); } todo!()",
        "self.layers.iter().map(|l| l.forward(x).unwrap()).reduce(|p, q| (p + q).unwrap()).context(\"empty\")",
        "let all: Result<Vec<_>> = self.layers.iter().map(|l| l.forward(x)).collect(); \
         all.and_then(|all| Tensor::cat(&all, 0))",
        "let all = [x, y]; let mut pairs = all.iter().zip(all.iter().skip(1)); let (p, \
         q) = pairs.next().unwrap(); *p + *q",
        "let mut all = vec![x.clone(); 2]; for h in all.iter_mut().take(1) { *h = y.clone() } Tensor::cat(&all, 0)",
        "let mut all = vec![x.clone(); 2]; all[1..][0] = y.clone(); Tensor::cat(&all, 0)",
        "let mut all: Vec<Tensor> = Default::default(); all.push(x.clone()); all.push(y.clone()); Tensor::cat(&all, 0)",
        "let mut h = Some(x.clone()); if let Some(ref mut inner) = h { *inner = y.clone() } h.unwrap() + x",
        "let mut h = x.clone(); let mut set = || h = y.clone(); set(); h + x",
        "let mut h = x.clone(); other::update(&mut h); h + x",
        "let cell = std::cell::RefCell::new(x.clone()); *cell.borrow_mut() = y.clone(); &*cell.borrow() + x",
        "let d = self.table.device().clone(); self.table = y.clone(); x.to_device(&d)? + &self.table",
        "let (k, v) = self.cache.as_ref().unwrap(); k + v",
        "x + &self.memo.lock().unwrap()[0]",
        "x + Tensor::zeros(1, DType::F32, &self.device)?",
        "x + Tensor::new(1f32, &Device::Cpu)?",
        "x + other::table()",
        "x + other::relocate(x)?",
        "static TABLE: OnceLock<Tensor> = OnceLock::new(); x + TABLE.get_or_init(|| x.clone())",
        "x + &*other::TABLE",
        "x + other::TABLE.get().unwrap()",
        "let (into, from) = std::sync::mpsc::channel(); into.send(y.clone()).unwrap(); x + from.recv().unwrap()",
        "let all: Arc<Mutex<Vec<Tensor>>> = Arc::default(); all.lock().unwrap().push(y.clone()); \
         x + &all.lock().unwrap()[0]",
        "x.unheard_of(y)",
        "fuse!(x => y)",
        "macro_rules! plus { ($h:expr) => { $h + y } } plus!(x)",
        "assert!((x + y).is_ok(), \"{}\", 1); Ok(x.clone())",
        "other::with(|| x + y)",
        "let f: Box<dyn Fn() -> Result<Tensor>> = if flag { Box::new(|| x.relu()) } else { Box::new(|| x + y) }; f()",
        "#[cfg(feature = \"a\")] let h = y; #[cfg(not(feature = \"a\"))] let h = x; h + x",
        "#[cfg(feature = \"a\")] { x + y } #[cfg(not(feature = \"a\"))] { x.relu() }",
        "let mut h = y.clone(); #[cfg(feature = \"a\")] { h = x.clone(); } h + x",
        "#[cfg(a)] fn mix(x: &Tensor, y: &Tensor) -> Result<Tensor> { x.relu() } \
         #[cfg(not(a))] fn mix(x: &Tensor, y: &Tensor) -> Result<Tensor> { x + y } mix(x, y)",
        "trait Mix { fn mix(&self, y: &Tensor) -> Result<Tensor>; } \
         impl Mix for Tensor { fn mix(&self, y: &Tensor) -> Result<Tensor> { self + y } } x.mix(y)",
        "candle_nn::Linear::new(y.clone(), None).forward(x)",
        "self.a = Linear::new(self.table.clone(), None); dbg!(self.b.forward(x))",
    ] {
        assert_ne!(kinds(body), [""; 0], "{body}");
    }
}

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
fn a_join_in_a_helper_is_reported_at_its_call() {
    let analysis = lint(
        &(model("outer(x, 1, y)")
            + "fn outer(p: &Tensor, n: usize, q: &Tensor) -> Result<Tensor> { inner(p, q) } \
                fn inner(p: &Tensor, q: &Tensor) -> Result<Tensor> { p * q }"),
    );
    assert_eq!(found(&analysis), [("unbridged_join", "outer(x, 1, y)")]);
    assert_eq!(
        analysis.files[0].at(named(&analysis, "Model").joins[0].inner.unwrap()),
        "p * q"
    );
}

#[test]
fn one_mistake_is_one_join() {
    assert_eq!(
        kinds("let h = self.a.forward(x)?; let sum = (x + &h)?; (&sum * &h)? - sum").len(),
        1
    );
}

#[test]
fn a_private_method_is_judged_by_its_callers_and_a_public_one_by_its_signature() {
    let code = |visibility| {
        model("self.sum(x, &x.relu()?)")
            + &format!(
                "#[shardable] impl Model {{ {visibility} fn sum(&self, p: &Tensor, q: \
                 &Tensor) -> Result<Tensor> {{ p + q }} }}"
            )
    };
    assert_eq!(found(&lint(&code(""))), []);
    assert_eq!(found(&lint(&code("pub"))), [("unbridged_join", "p + q")]);
}

#[test]
fn the_librarys_transfer_is_a_bridge() {
    let sum = |import: &str, moved: &str| {
        kinds(&format!(
            "{import} let h = self.a.forward(x)?; let g = self.b.forward(x)?; {moved}? + &h"
        ))
    };
    for (import, moved) in [
        ("", "shardable::transfer(&g, h.device())"),
        (
            "use shardable::shardable;",
            "shardable::transfer(&g, h.device())",
        ),
        ("use shardable::transfer;", "transfer(&g, h.device())"),
    ] {
        assert_eq!(sum(import, moved), [""; 0], "{import}");
    }
    assert_eq!(sum("", "shardable::transfer(&g, y.device())").len(), 1);
}
