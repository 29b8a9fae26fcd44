//! A tensor stays in sight when it goes into a container, a reference or a loop that is not followed exactly.

use crate::{lints, model};

const OUTPUTS: &str = "let (p, q) = (self.a.forward(x)?, self.b.forward(x)?);";

#[test]
fn a_tensor_is_not_lost_in_what_was_taken_to_hold_none() {
    let items = "struct Log(Mutex<Vec<Tensor>>);
        struct Gate(Tensor); impl std::ops::Deref for Gate { type Target = Tensor; \
        fn deref(&self) -> &Tensor { &self.0 } }
        fn once(mut out: Option<&mut Option<Tensor>>, h: Tensor) { if let Some(out) = out.take() { *out = Some(h) } }";
    for body in [
        "let mut queue = std::collections::BinaryHeap::new(); queue.push((1, p)); q + queue.pop().unwrap().1",
        "let shared = std::rc::Rc::<RefCell<Option<Tensor>>>::default(); shared.replace(Some(p)); \
         q + shared.take().unwrap()",
        "let log = Log(vec![].into()); log.0.lock().unwrap().push(p); q + &log.0.lock().unwrap()[0]",
        "let mut kept = None; once(Some(&mut kept), p); q + kept.unwrap()",
        "let mut all = vec![]; (if flag { &mut vec![] } else { &mut all }).push(p); q + &all[0]",
        "let mut all = BTreeMap::new(); match all.entry(0) { Entry::Vacant(room) => { \
         room.insert(p); } _ => {} } q + &all[&0]",
        "match [p].into_iter().try_for_each(|h| std::ops::ControlFlow::Break(h)) { \
         ControlFlow::Break(h) => h + q, _ => Ok(q) }",
        "Gate(p).lt(0.)? * q",
        "let all = [p, q]; Tensor::stack(all.iter().as_slice(), 0)",
        "let vb = candle_nn::VarBuilder::from_tensors(HashMap::from([(name, p)]), dtype, q.device()); vb.get(4, name)",
    ] {
        let found = lints(&(model(&format!("{OUTPUTS} {body}")) + items));
        assert!(found.contains(&"unbridged_join"), "{found:?} in {body}");
    }
}

#[test]
fn a_loop_is_not_left_before_it_has_settled() {
    for body in [
        // Only numbers change, and the first turn does not change `i`.
        "let (mut i, mut next) = (0, 0); for _ in 0..3 { i = next; next += 1; } \
         self.layers[i].forward(x)? + self.layers[0].forward(x)?",
        "let all = vec![x.clone(), y.clone()]; let mut front = all.clone(); \
         for _ in 0..2 { (front.last().unwrap() * all.last().unwrap())?; front.truncate(1); } x.relu()",
        "let all = vec![x.clone(), y.clone()]; let (mut range, mut at) = (0..2, 0); \
         range.start = 1; for (i, h) in range.zip(&all) { (h + &all[i])?; } x.relu()",
        "let all = vec![x.clone(), y.clone()]; let front: Vec<_> = all.iter().zip(0..1).map(|(h, \
         _)| h).collect(); *front.last().unwrap() + all.last().unwrap()",
        "let mut h = x.clone(); (0..2).find_map(|i| { h = y.clone(); self.layers.get(i)?; \
         h = x.clone(); Some(i) }).ok_or(0)?; h + x",
    ] {
        assert_eq!(lints(&model(body)), ["unbridged_join"], "{body}");
    }
}

#[test]
fn loops_on_the_host_cost_no_more_for_being_nested() {
    let loops = "for _ in 0..2 { let mut sum = 0; sum = kernels::step(sum); ".repeat(24);
    let body = format!("{loops} {} x.relu()", "}".repeat(24));
    assert_eq!(lints(&model(&body)), [""; 0]);
}

#[test]
fn a_large_helper_that_is_called_again_still_shows_a_global() {
    let sums = "let p = (&p + q)?;".repeat(80);
    let code = |second: &str| {
        format!(
            "static TABLE: OnceLock<Tensor> = OnceLock::new();
            fn mix(p: &Tensor, q: &Tensor) -> Result<Tensor> {{ {sums} Ok(p) }}
            fn twice(p: &Tensor, q: &Tensor) -> Result<Tensor> {{ mix(&mix(p, q)?, {second}) }}
            #[derive(Shardable)] #[shard(residual)] struct Block {{ proj: Linear }}
            impl Block {{ fn forward(&self, x: &Tensor) -> Result<Tensor> {{ twice(x, &self.proj.forward(x)?) }} }}"
        )
    };
    assert_eq!(lints(&code("q")), [""; 0]);
    assert_eq!(lints(&code("TABLE.get().unwrap()")), ["global_tensor"]);
}

#[test]
fn what_a_split_child_hands_out_is_not_on_one_device() {
    let items = "#[derive(Shardable)] #[shard(split)] struct Stack { blocks: Vec<Linear>, taps: Vec<Tensor> }
        #[shardable] impl Stack {
            fn itself(&self, _: &Tensor) -> &Stack { self }
            fn device(&self, at: usize) -> &Device { self.blocks[at].weight().device() }
            fn turn(&mut self) { self.blocks.reverse() }
        }
        #[shardable] impl Index<usize> for Stack { fn index(&self, _: usize) -> &Tensor { &self.taps[random()] } }";
    for body in [
        "let s = self.s.itself(x); &s.taps[0] + &s.taps[1]",
        "let all = (self.read)(&self.s); &all[0] + &all[1]",
        "&self.s[0] + &self.s[0]",
        "let all: Vec<_> = (0..2).map(|at| x.to_device(self.s.device(at)).unwrap()).collect(); &all[0] + &all[1]",
        "let h = self.stages[0].blocks[0].forward(x)?; self.stages[1 - 1].turn(); \
         h + self.stages[0].blocks[0].forward(x)?",
    ] {
        let fields = "s: Stack, stages: Vec<Stack>, #[shard(skip)] read: fn(&Stack) -> Vec<Tensor>";
        let found = lints(&(model(body).replace("scale: f64", fields) + items));
        assert!(
            matches!(found[..], ["unbridged_join" | "child_weight_read", ..]),
            "{found:?} in {body}"
        );
    }
}

#[test]
fn a_child_does_not_gather_what_it_is_not_sent() {
    let items = "#[derive(Shardable)] #[shard(no_split)] struct Pair { p: Tensor, q: Tensor }
        impl Block {
            fn sum<I: IntoIterator<Item = Result<Tensor>>>(&self, all: I) -> Result<Tensor> { todo!() }
            fn train(&self, head: &mut Linear) {}
        }";
    let with = |body: &str| lints(&(model(body).replace("scale: f64", "pair: Pair") + items));
    assert_eq!(
        with("self.pair.p = x.clone(); self.pair.q = x.relu()?; x.relu()"),
        [""; 0]
    );
    for (body, lint) in [
        (
            "self.pair.p = x.clone(); self.pair.q = y.clone(); x.relu()",
            "unbridged_join",
        ),
        (
            "let late = std::sync::LazyLock::new(|| y.clone()); self.a.forward(&late)",
            "unrouted_call",
        ),
        ("self.layers[0].sum([x.relu()])", "not_shardable"),
        (
            "let h = self.a.forward(x)?; self.layers[0].train(&mut self.a); h + self.a.forward(x)?",
            "unbridged_join",
        ),
    ] {
        assert_eq!(with(body), [lint], "{body}");
    }
}

#[test]
fn memory_is_followed_through_all_that_a_child_hands_out() {
    let items = "#[derive(Shardable)] #[shard(no_split)] struct Ring { proj: Linear, rows: Tensor }
        impl Ring {
            fn renew(&mut self, x: &Tensor) -> Result<Tensor> { let rows = x.relu()?; \
            self.rows = rows.clone(); Ok(rows) }
            fn lend(&self, out: &mut Option<Tensor>) { *out = Some(self.rows.clone()) }
            fn rows(&self) -> Tensor { self.rows.clone() }
            fn clear(&self) -> Result<()> { self.rows.zero_set() }
            fn keep(&mut self, x: &Tensor) { self.rows = x.clone() }
            fn read(&self, state: &mut Option<Tensor>) {}
        }
        trait Reset { fn reset(&self); } impl<T: HasRows> Reset for T { fn reset(&self) { self.all().zero_set(); } }
        #[shardable] impl Model {
            fn fill(&self, out: &Tensor, y: &Tensor, depth: usize) -> Result<()> { RECURSION }
        }";
    let with = |body: &str, recursion: &str| {
        lints(
            &(model(body).replace("scale: f64", "ring: Ring")
                + &items.replace("RECURSION", recursion)),
        )
    };
    let after = "let far = rows.to_device(y.device())?; self.ring.clear()?; Ok(far)";
    for body in [
        &format!("let rows = self.ring.renew(x)?; {after}"),
        &format!(
            "let mut rows = None; self.ring.lend(&mut rows); let rows = rows.unwrap(); {after}"
        ),
        "let far = self.ring.rows().to_device(y.device())?; self.ring.reset(); Ok(far)",
        "let old = x.relu()?; let mut state = Some(old.clone()); self.ring.read(&mut state); \
         state.unwrap().zero_set()?; Ok(old)",
    ] {
        assert_eq!(with(body, ""), ["lost_write"], "{body}");
    }
    assert!(
        with(
            "x.relu()",
            "out.zero_set()?; self.fill(&out.to_device(y.device())?, y, depth - 1)"
        )
        .contains(&"lost_write")
    );
    assert_eq!(
        with(
            "let h = self.ring.renew(x)?; self.ring.keep(&h); self.ring.clear()?; x.relu()",
            ""
        ),
        [""; 0]
    );
    let decode = "let all = x.zeros_like()?; for at in 0..4 { let mut h = all.narrow(0, at, 1)?;
        for layer in &self.layers { h = layer.forward(&h)?; } \
        all.slice_set(&h.to_device(all.device())?, 0, at)?; } Ok(all)";
    assert_eq!(with(decode, ""), [""; 0]);
}
