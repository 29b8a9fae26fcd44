//! Writes in place, and assignments that are made out of sight.

use crate::{lints, model};

#[test]
fn a_write_in_place_may_not_be_parted_from_its_tensor_by_a_bridge() {
    let zeros = "let out = x.zeros_like()?;";
    for body in [
        "let far = out.to_device(y.device())?; far.narrow(0, 0, 1)?.slice_set(y, 0, 0)?; Ok(out)",
        "let far = out.to_device(y.device())?; out.slice_set(x, 0, 0)?; far + y",
        "let far = out.to_device(y.device())?; for _ in 0..2 { (&far + y)?; out.slice_set(x, 0, 0)?; } x.relu()",
        "out.to_device(y.device())? + { out.slice_set(x, 0, 0)?; y }",
        "let later = (0..2).map(|_| out.to_device(y.device())); out.slice_set(x, 0, 0)?; later.last().unwrap()",
        "let slot = RefCell::new(None); *slot.borrow_mut() = Some(out.to_device(y.device())?); \
         let far = slot.borrow().clone().unwrap(); far.slice_set(&y.to_device(far.device())?, 0, 0)?; Ok(out)",
        "x.to_device(y.device())?.contiguous()?.slice_set(y, 0, 0)?; y.relu()",
    ] {
        assert_eq!(
            lints(&model(&format!("{zeros} {body}"))),
            ["lost_write"],
            "{body}"
        );
    }
    for body in [
        "out.slice_set(&y.to_device(out.device())?, 0, 0)?; out.to_device(y.device())? + y",
        "let far = out.copy()?.to_device(y.device())?; out.slice_set(x, 0, 0)?; far + y",
        "let far = x.to_device(y.device())?.copy()?; far.slice_set(y, 0, 0)?; x.relu()",
    ] {
        assert_eq!(lints(&model(&format!("{zeros} {body}"))), [""; 0], "{body}");
    }
}

#[test]
fn a_large_helper_that_only_computed_before_may_write_when_it_is_given_more() {
    let sums = "let p = (&p + q)?;".repeat(80);
    let items = format!(
        "fn mix(p: &Tensor, q: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {{
            {sums} out.map(|out| out.slice_set(&p, 0, 0)); Ok(p)
        }}
        fn twice(p: &Tensor, q: &Tensor, out: Option<&Tensor>) -> Result<Tensor> {{ mix(&mix(p, q, None)?, q, out) }}
        #[derive(Shardable)] #[shard(residual)] struct Mixing {{ proj: Linear }}
        impl Mixing {{
            fn read(&self, x: &Tensor) -> Result<Tensor> {{ twice(x, &self.proj.forward(x)?, None) }}
            fn write(&self, x: &Tensor) -> Result<Tensor> {{ twice(x, &self.proj.forward(x)?, Some(x)) }}
        }}"
    );
    let with = |method: &str| {
        let body = format!("self.m.{method}(&x.to_device(y.device())?)?; x.relu()");
        lints(&(model(&body).replace("scale: f64", "m: Mixing") + &items))
    };
    assert_eq!(with("read"), [""; 0]);
    assert_eq!(with("write"), ["lost_write", "shared_state"]);
}

#[test]
fn a_routed_call_is_a_bridge_for_what_the_child_returns_keeps_or_writes() {
    let items = "#[derive(Shardable)] struct Rows { #[shard(follow)] rows: Tensor }
        #[derive(Shardable)] #[shard(no_split)] struct Storing { proj: Linear, kept: \
        Option<Tensor>, f: Box<dyn Module> }
        impl Storing {
            fn pass(&self, x: &Tensor) -> Result<Tensor> { Ok(x.clone()) }
            fn run(&self, x: &Tensor) -> Result<Tensor> { self.f.forward(x) }
            fn memory(&self) -> Tensor { self.kept.clone().unwrap() }
            fn keep(&mut self, x: &Tensor) { self.kept = Some(x.clone()) }
            fn fill(&self, x: &Tensor, rows: &mut Rows) -> Result<()> { rows.rows.slice_set(x, 0, 0) }
        }
        fn scratch(x: &Tensor) -> Result<Tensor> { x.zeros_like() }";
    let with = |body: &str| {
        lints(
            &(model(&format!("let out = scratch(x)?; {body}")).replace("scale: f64", "k: Storing")
                + items),
        )
    };
    for body in [
        "let h = self.k.pass(&out)?; h.slice_set(&h, 0, 0)?; Ok(out)",
        "let h = self.k.run(&out)?; out.slice_set(x, 0, 0)?; Ok(h)",
        "y.slice_set(y, 0, 0)?; self.k.keep(&out); Ok(out)",
        "self.table.slice_set(&self.table, 0, 0)?; self.table = out.clone(); \
         self.cache = Some((out.to_device(y.device())?, y.clone())); x.relu()",
        "self.k.memory().to_device(x.device())?.slice_set(x, 0, 0)?; x.relu()",
        "self.k.keep(&out); out.slice_set(x, 0, 0)?; x.relu()",
        "let mut rows = Rows { rows: out.clone() }; self.k.fill(x, &mut rows)?; Ok(out)",
        "self.table.slice_set(&self.table, 0, 0)?; self.cache = \
         Some((self.table.to_device(x.device())?, x.clone())); x.relu()",
        "out.to_device(y.device())?.slice_set(y, 0, 0)?; scratch(x)?; Ok(out)",
        "Tensor::cat(&[out.to_device(y.device())?], 0)?.slice_set(y, 0, 0)?; Ok(out)",
        "self.act.forward(&out.to_device(y.device())?)?.slice_set(y, 0, 0)?; Ok(out)",
    ] {
        assert_eq!(with(body), ["lost_write"], "{body}");
    }
    for body in [
        "let h = self.a.forward(&out)?; out.slice_set(&h.to_device(x.device())?, 0, 0)?; Ok(h)",
        "let mut rows = Rows { rows: y.zeros_like()? }; for _ in 0..2 { self.k.fill(x, &mut rows)?; } Ok(rows.rows)",
        "self.k.kept = Some(x.clone()); x.relu()",
    ] {
        assert_eq!(with(body), [""; 0], "{body}");
    }
}

#[test]
fn what_has_changed_is_no_longer_the_same() {
    let items = "fn set(h: &mut Tensor, to: &Tensor) { *h = to.clone() } fn advance(i: &mut usize) { *i += 1 }";
    let layers = |change: &str| {
        format!(
            "let mut i = 0; let h = self.layers[i].forward(x)?; {change}; h + self.layers[i].forward(x)?"
        )
    };
    assert_eq!(lints(&(model(&layers("")) + items)), [""; 0]);
    for body in [
        &layers("advance(&mut i)"),
        &layers("std::mem::take(&mut i)"),
        &layers("i.add_assign(1)"),
        "let h = self.memo.get_mut().unwrap().first_mut().unwrap(); let old = h.clone(); set(h, y); old + &*h",
        "let mut all = vec![x.clone(), y.clone()]; let last = all.last().unwrap().clone(); \
         all.truncate(1); last + all.last().unwrap()",
        "let all = vec![x.clone(), y.clone()]; let mut front = all.clone(); front.truncate(1); \
         front.last().unwrap() + all.last().unwrap()",
        "let all = vec![x.clone(), y.clone()]; let front: Vec<_> = all.iter().take(1).collect(); \
         *front.last().unwrap() + all.last().unwrap()",
        "let all = vec![x.clone(), y.clone()]; let named = [1, \
         2].into_iter().zip(all.iter()).collect::<HashMap<_, _>>(); named[&1] + &all[1]",
        "let mut all = vec![x.clone(), y.clone()]; for mut i in 0..all.len() { i = 0; \
         all[i] = all[i].to_device(x.device())?; } Tensor::cat(&all, 0)",
        "fn taps() -> std::ops::Range<usize> { 0..2 } let all = vec![x.clone(), y.clone()]; \
         Tensor::cat(&all[taps()], 0)",
    ] {
        assert_eq!(lints(&(model(body) + items)), ["unbridged_join"], "{body}");
    }
}

#[test]
fn a_split_child_may_change_what_it_hands_out_and_holds() {
    let items =
        "#[derive(Shardable)] #[shard(no_split)] struct Affine { scale: Tensor, shift: Tensor }
        impl Affine {
            fn forward(&self, x: &Tensor) -> Result<Tensor> { x * &self.scale + &self.shift }
            fn shift_mut(&mut self) -> &mut Tensor { &mut self.shift }
        }
        #[derive(Shardable)] #[shard(split)] struct Stack { experts: Vec<Linear>, head: Linear, \
        active: usize, extra: Affine }
        #[shardable] impl Stack {
            fn head(&self) -> &Linear { &self.head }
            fn current(&self) -> &Linear { &self.experts[self.active] }
            fn install(&mut self, extra: Affine) { self.extra = extra }
        }";
    let with = |body: &str| {
        lints(
            &(model(body).replace(
                "scale: f64",
                "s: Stack, own: Affine, cell: RefCell<Vec<Affine>>",
            ) + items),
        )
    };
    assert_eq!(
        with("self.s.head().forward(x)? + self.s.head().forward(y)?"),
        [""; 0]
    );
    for (body, lint) in [
        (
            "let h = self.s.current().forward(x)?; self.s.active = 1; h + self.s.current().forward(x)?",
            "unbridged_join",
        ),
        (
            "self.s.install(Affine { scale: x.clone(), shift: y.clone() }); x.relu()",
            "unbridged_join",
        ),
        (
            "self.cell.borrow_mut().push(Affine { scale: x.clone(), shift: y.clone() }); x.relu()",
            "unbridged_join",
        ),
        (
            "*self.own.shift_mut() = x.clone(); x.relu()",
            "unrouted_call",
        ),
        (
            "let set = |extra: &mut Affine| extra.shift = x.clone(); set(&mut self.s.extra); x.relu()",
            "unrouted_call",
        ),
    ] {
        assert_eq!(with(body), [lint], "{body}");
    }
}

#[test]
fn a_default_method_writes_only_if_it_does_for_some_type() {
    let with = |step: &str| {
        lints(&format!(
            "{}
            trait Stage {{ fn step(&self, x: &Tensor) -> Result<Tensor>; fn run(&self, x: \
            &Tensor) -> Result<Tensor> {{ self.step(x) }} }}
            #[derive(Shardable)] #[shard(no_split)] struct Part {{ proj: Linear }}
            impl Stage for Part {{ fn step(&self, x: &Tensor) -> Result<Tensor> {{ {step} }} }}
            fn reset(weight: &Var, to: &Tensor) -> Result<()> {{ weight.set(to) }}",
            model("let h = x.relu()?; self.part.run(&h)?; Ok(h)")
                .replace("scale: f64", "part: Part")
        ))
    };
    assert_eq!(with("self.proj.forward(x)"), [""; 0]);
    assert_ne!(with("x.slice_set(x, 0, 0)?; self.proj.forward(x)"), [""; 0]);
}
