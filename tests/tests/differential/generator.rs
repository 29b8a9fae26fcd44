//! Writes small `split` models from a seed. The build script runs it.
//!
//! A model is a few statements over the variables `v0` to `v3`. Most joins are bridged rightly,
//! some to the wrong device and some not at all, so that safe and unsafe models differ in little.
//! What each model's caller does is chosen at run time, in `script.rs`.

use std::fmt::Write;

/// What turns off the macros' checks, so that unsafe models compile too.
pub const ALLOW: &str = ", allow(unbridged_join, child_weight_read)";

const FIELDS: &[(&str, &str)] = &[
    ("up", "Linear"),
    ("down", "Linear"),
    ("block", "Block"),
    ("layers", "Vec<Block>"),
    ("choices", "Vec<Choice>"),
    ("tables", "Vec<Tensor>"),
    ("extra", "Option<Linear>"),
    ("fork", "Fork"),
    ("empty", "Empty"),
    ("act", "Activation"),
    ("bias", "Tensor"),
    ("cache", "Option<Tensor>"),
    ("device", "Device"),
    ("boxed", "Box<dyn Stage>"),
    ("wrapped", "Wrapper<Block>"),
    ("memo", "std::cell::RefCell<Option<Tensor>>"),
    ("global", "Global"),
    ("keeper", "Keeper"),
    ("holder", "Holder"),
    ("arena", "Arena"),
    ("tied", "Arena"),
    ("borrowed", "Arena"),
    ("mapped", "Adapters"),
    ("listed", "Adapters"),
    ("registered", "Adapters"),
    ("attached", "Adapters"),
    ("assigned", "Adapters"),
    ("noisy", "Noisy"),
    ("shaky", "Vec<Noisy>"),
    ("dropout", "candle_nn::Dropout"),
    ("jitter", "Jitter"),
    ("head", "Linear"),
];

/// `A`, `B` and `C` are different variables, `S` is a nested statement, and `«x→y»` is `x`, perhaps bridged to `y`.
const STATEMENTS: &[&str] = &[
    "A = self.up.forward(&B)?;",
    "A = B.apply(&self.down)?.tanh()?;",
    "A = B.apply(&self.block)?.apply(&self.act)?;",
    "A = self.block.mix(&B, Some(&C))?;",
    "A = self.block.gather(&[B.clone(), C.clone()])?;",
    "A = self.block.inner().forward(&B)?;",
    "A = self.fork.left.forward(&B)?;",
    "A = self.layers[1].forward(&B)?;",
    "A = B.apply(&self.extra.as_ref())?;",
    "(A, B) = self.block.pair(&C)?; C = (&A * &B)?;",
    "(A, B) = self.fork.pair(&C)?; C = («A→B» * &B)?;",
    "A = («B→C» + &C)?;",
    "A = C.matmul(&«B→C».t()?)?;",
    "A = Tensor::cat(&[&«B→C», &C], 0)?.narrow(0, 0, SIDE)?;",
    "A = C.ge(0.)?.where_cond(&«B→C», &C)?;",
    "A = gate(&«B→C», &C)?;",
    "A = add_there(&B, &C)?; B = (&A - &C)?;",
    "{ let h = self.up.forward(&A)?; A = («A→h» + h)?; }",
    "{ let h = self.act.forward(&A)?; A = (&A * h)?; }",
    "A = «B→self.bias».broadcast_add(&self.bias)?;",
    "{ let w = self.head.weight(); A = «B→w».matmul(w)?; }",
    "A = run(&self.head, &«B→self.head.weight()»)?;",
    "A = Module::forward(&self.head, &«B→self.head.weight()»)?;",
    "A = self.empty.blend(&«B→C», &C)?;",
    "{ let m = Tensor::ones((SIDE, SIDE), DType::F32, &self.device)?; A = («m→B» * &B)?; }",
    "A = (Tensor::ones(B.shape(), B.dtype(), C.device())? + &C)?;",
    "A = (Tensor::new(B.to_vec2::<f32>()?, C.device())? + &C)?;",
    "A = (&B * C.max_all()?.to_scalar::<f32>()? as f64)?;",
    "{ let h = match &self.cache { Some(old) => («old→B» + &B)?, None => B.clone() }; self.cache = Some(h); }",
    "{ let d = A.device().clone(); S B = (B.to_device(&d)? + &A)?; }",
    "{ let h = A.relu()?; S B = (h + &A)?; }",
    "A = B.zeros_like()?; S C = (&A + &B)?;",
    "A = B.to_device(C.device())?; S B = (&A + &C)?;",
    "if flag { S } else { S }",
    "if flag { A = B.clone(); } C = («A→B» + &B)?;",
    "if flag { A = C.clone(); B = C.exp()?; } else { B = A.neg()?; } C = (&A + &B)?;",
    "A = match (flag, &self.extra) { (true, Some(extra)) => extra.forward(&B)?, _ => B.clone() }; C = («B→A» + &A)?;",
    "if flag { S return Ok(vec![A]); }",
    "for layer in &self.layers { A = layer.forward(&A)?; S }",
    "for i in 0..2 { S if flag && i == 0 { continue; } S }",
    "{ let mut i = 0; while i < 3 { A = self.layers[i].mix(&A, Some(&B))?; i += 1; if flag { break; } } }",
    "A = B.clone(); for layer in &self.layers { C = («A→B» + &B)?; A = B.clone(); B = layer.forward(&B)?; }",
    "A = B.clone(); for layer in &self.layers { C = (&A + &B)?; B = layer.forward(&B)?; A = B.sqr()?; }",
    "A = self.layers.iter().try_fold(B.clone(), |h, layer| { let out = layer.forward(&h)?; «h→out» + out })?;",
    "for choice in &self.choices { A = match choice { Choice::Dense(dense) => dense.forward(&A)?, \
     Choice::Deep { block } => block.mix(&A, None)? }; }",
    "for (i, layer) in self.layers.iter().enumerate() { let h = layer.forward(&A)?; \
     A = («h→self.tables[i]» + &self.tables[i])?; }",
    "for (layer, table) in self.layers.iter().zip(self.tables.iter().rev()) { let h = \
     layer.forward(&A)?; A = («h→table» + table)?; }",
    "{ let mut skips = Vec::new(); for layer in &self.layers { A = layer.forward(&A)?; \
     skips.push(A.clone()); } while let Some(skip) = skips.pop() { A = («skip→A» + &A)?; } }",
    "{ let all = self.layers.iter().map(|layer| { let h = layer.forward(&B)?; \
     Ok(«h→C») }).collect::<Result<Vec<_>>>()?; A = Tensor::stack(&all, 0)?.sum(0)?; }",
    "{ let all = vec![self.up.forward(&B)?, self.down.forward(&B)?]; A = («all[0]→all[1]» + &all[1])?; }",
    "{ let mut all = vec![B.clone(), C.clone()]; let first = all[0].clone(); all.swap(0, 1); \
     A = («first→all[0]» + &all[0])?; }",
    "{ let halves = B.chunk(2, 0)?; A = Tensor::cat(&[&halves[1], &halves[0]], 0)?; }",
    "{ let both = Both { first: «B→C», second: C.clone() }; A = both.sum()?; }",
    "{ let mut both = Both { first: B.clone(), second: B.clone() }; \
     if flag { both.second = «C→B»; } A = both.sum()?; }",
    "{ let mut kept = None; if flag { kept = Some(«B→C»); } A = kept.map_or(Ok(C.clone()), |kept| kept + &C)?; }",
    "{ let add = |other: &Tensor| other + &C; let h = add(&«B→C»)?; A = h; }",
    "A = B.clone(); { let mut step = |layer: &Block| -> Result<()> { A = layer.forward(&A)?; \
     Ok(()) }; self.layers.iter().try_for_each(&mut step)?; } C = («B→A» + &A)?;",
    "A = B.clone(); overwrite(&mut A, &C); B = («B→A» + &A)?;",
    "A = B.clone(); std::mem::swap(&mut A, &mut C); A = (&C + &B)?;",
    "A = B.clone(); { let target = if flag { &mut A } else { &mut C }; \
     *target = self.up.forward(target)?; } B = («A→B» + &B)?;",
    "{ let mut named = std::collections::HashMap::new(); named.insert(0, B.clone()); \
     named.insert(1, «C→B»); A = (&named[&0] + &named[&1])?; }",
    // Generics and trait objects.
    "A = self.boxed.run(&B)?;",
    "A = (self.boxed.run(&B)? + self.boxed.run(&C)?)?;",
    "A = (self.wrapped.forward(&B)? - self.wrapped.forward(&C)?)?;",
    "A = self.block.with(&B, &Taps { last: Some(C.clone()) })?;",
    "{ let taps = Taps { last: Some(C.clone()) }; let table: &dyn Table = &taps; A = self.block.with(&B, table)?; }",
    "{ let taps = Taps { last: Some(C.clone()) }; let table: &dyn Placed = &taps; A = self.block.with(&B, table)?; }",
    "A = self.block.with(&B, &Both { first: C.clone(), second: C.clone() })?;",
    "A = plus(«B→C», &C)?;",
    "{ let module: &dyn Module = &self.head; A = module.forward(&«B→self.head.weight()»)?; }",
    "A = self.block.residual(&B)?;",
    "A = self.fork.residual(&B)?;",
    "{ let (mean, h) = self.fork.pooled(&B)?; A = h.broadcast_sub(&mean)?; }",
    // Closures and macros.
    "A = self.block.then(&B, |h| h + «C→h»)?;",
    "{ let mut kept = &B; let add = move |h: &Tensor| h + kept; kept = &C; let h = add(&«kept→B»)?; A = h; }",
    "{ let act: fn(&Tensor) -> Result<Tensor> = Tensor::relu; A = (act(&B)? + &B)?; }",
    "{ let all: Vec<_> = self.layers.iter().scan(B.clone(), |h, \
     layer| { *h = layer.forward(h).ok()?; Some(h.clone()) }).collect(); A = («all[0]→all[2]» + &all[2])?; }",
    "{ let h = «B→C»; A = sum_of!(h, C)?; }",
    "shapes!(A, B);",
    "{ let mut h = B.clone(); if !h.device().same_device(C.device()) { h = «h→C»; } A = (h + &C)?; }",
    "{ let mut all = vec![A.clone(), B.clone()]; for h in all.iter_mut() { *h = «h→C»; } \
     A = Tensor::stack(&all, 0)?.sum(0)?; }",
    "{ let rows = Tensor::new(&[3u32, 2, 1, 0], C.device())?; A = B.i(&rows)?; }",
    // Cells, defaults and statics.
    "{ let old = self.memo.replace(Some(B.clone())).unwrap_or(B.clone()); A = («old→C» + &C)?; }",
    "{ let cell = std::cell::RefCell::new(B.clone()); *cell.borrow_mut() = C.clone(); \
     let h = cell.borrow().clone(); A = («h→B» + &B)?; }",
    "{ let mut taps: Taps = Default::default(); A = self.block.tap(&B, &mut taps)?; \
     let h = taps.last.unwrap(); B = («h→C» + &C)?; }",
    "{ let shared = std::sync::Mutex::new(C.clone()); A = self.block.locked(&B, &shared)?; }",
    "A = self.block.lent(&B, &mut Borrowing { mask: &C })?;",
    "{ let h = TABLE.clone(); A = («h→B» + &B)?; }",
    "{ LAST.set(Some(C.clone())); let h = LAST.take().unwrap(); A = («h→B» + &B)?; }",
    "A = self.global.forward(&B)?;",
    // Conversions and operators.
    "{ let sum: Sum = vec![«B→C», C.clone()].try_into()?; A = sum.0; }",
    "{ let sum: Sum = [«B→C», C.clone()].into_iter().collect(); A = sum.0; }",
    "if Sum(«B→C») == Sum(C.clone()) { A = A.neg()?; }",
    "A = (Sum(«B→C») + Sum(C.clone()))?.0;",
    "{ let h: Tensor = vec![1f32; SIDE].try_into()?; A = B.broadcast_add(&«h→B»)?; }",
    // Writes in place.
    "{ let out = B.zeros_like()?; out.slice_set(&«C→out».contiguous()?, 0, 0)?; A = out; }",
    "{ let out = B.zeros_like()?; let far = «out→C»; far.slice_set(&C.contiguous()?, 0, 0)?; \
     A = if flag { out } else { far }; }",
    "{ let out = B.zeros_like()?; A = self.block.record(&C, &out)?; B = out; }",
];

/// Statements on views that share a buffer. The caller chooses at run time how they overlap.
const VIEWS: &[&str] = &[
    "A = self.block.mix(&given.dense, Some(&given.pair.second))?;",
    "A = self.block.fill(&B, &given.pair.first, &given.pair.second)?;",
    "A = self.block.fill_pair(&B, &given.pair)?;",
    "for layer in &self.layers { A = layer.fill(&A, &given.pair.second, &given.pair.first)?; }",
    "{ let all = Tensor::cat(&[&B, &B], 0)?.detach(); \
     A = self.block.fill(&C, &all.narrow(0, 1, SIDE)?, &all.narrow(0, 3, SIDE)?)?; B = all.narrow(0, 0, SIDE)?; }",
    "write(&given.pair.first, &«B→given.pair.first».tanh()?)?;",
    "A = given.dense.clone();",
    "if flag { let all = Tensor::cat(&[&B, &B], 0)?.detach(); \
     return Ok(vec![all.narrow(0, 1, SIDE)?, all.narrow(0, 3, SIDE)?.t()?]); }",
    "for (i, layer) in self.layers.iter().enumerate() { A = layer.fill_slot(&A, i, &mut state.slots)?; }",
    "for (layer, slot) in self.layers.iter().zip(&mut state.slots.own) { A = layer.fill_own(&A, slot)?; }",
    "for (i, layer) in self.layers.iter().enumerate() { A = layer.fill_page(&A, i, &mut state.pages)?; }",
    "for (i, layer) in self.layers.iter().enumerate() { A = layer.fill_sparse(&A, i, &mut state.sparse)?; }",
    "for layer in &self.layers { A = layer.read_state(&A, &mut state.pair)?; }",
    "A = self.keeper.keep(&B, &given.pair.first)?;",
    "A = self.holder.hold(&B, &given.pair.second)?;",
    "A = self.arena.forward(&B)?;",
    "A = self.tied.forward(&B)?;",
    "A = self.borrowed.forward(&B)?;",
];

/// Statements on variables, which the caller trains.
const VARIABLES: &[&str] = &[
    "A = self.block.scaled(&B, &given.scale)?;",
    "for layer in &self.layers { A = layer.mix(&A, Some(given.scale.as_tensor()))?; }",
    "A = self.block.mix(&given.scale.t()?, Some(&given.scale.detach()))?;",
    "A = («B→given.scale» * given.scale.as_tensor())?;",
    "for (i, layer) in self.layers.iter().enumerate() { A = layer.tuned(&A, i, &mut state.tuning)?; }",
    "A = self.mapped.forward(&B)?;",
    "A = self.listed.forward(&B)?;",
    "A = self.registered.forward(&B)?;",
    "A = self.attached.forward(&B)?;",
    "A = self.assigned.forward(&B)?;",
];

/// Statements in which a layer draws random numbers.
const LAYER_DRAWS: &[&str] = &[
    "A = self.noisy.forward(&B, flag)?;",
    "for layer in &self.shaky { A = layer.forward(&A, true)?; }",
    "A = self.jitter.forward(&B)?;",
];

/// Statements in which the model itself does.
const OWN_DRAWS: &[&str] = &[
    "A = (&B + B.randn_like(0., 1.)?)?;",
    "A = candle_nn::ops::dropout(&B, 0.5)?;",
    "A = self.dropout.forward(&B, flag)?;",
    "A = noise(&noise(&B)?)?;",
    "{ let h = Tensor::rand(0f32, 1., (SIDE, SIDE), &self.device)?; A = («h→B» * &B)?; }",
];

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }

    /// Adds the templates that it uses to `used`.
    fn statement(&mut self, depth: usize, used: &mut Vec<&'static str>) -> String {
        // Nested statements neither nest again, nor borrow `self` mutably inside a loop over its fields.
        let unfit = [" S ", "self.cache", "self.holder"];
        let candidates: Vec<_> = [STATEMENTS, VIEWS, VARIABLES, LAYER_DRAWS, OWN_DRAWS]
            .concat()
            .into_iter()
            .filter(|template| depth == 0 || !unfit.iter().any(|part| template.contains(part)))
            .collect();
        let template = candidates[self.below(candidates.len())];
        used.push(template);
        let mut text = template.to_string();
        while let Some((before, rest)) = text.split_once('«') {
            let ((moved, target), after) = rest
                .split_once('»')
                .and_then(|(bridge, after)| Some((bridge.split_once('→')?, after)))
                .expect("templates are well formed");
            let operand = match self.below(10) {
                0..=1 => format!("{moved}.clone()"),
                2 => format!("{moved}.to_device(v{}.device())?", self.below(4)),
                _ => format!("{moved}.to_device({target}.device())?"),
            };
            text = format!("{before}{operand}{after}");
        }
        let mut variables = vec![0, 1, 2, 3];
        let chosen = [4, 3, 2].map(|left| variables.swap_remove(self.below(left)));
        let words = text.split_inclusive(|character: char| !character.is_alphanumeric());
        let replace = |word: &str| {
            let (name, separator) = word.split_at(
                word.trim_end_matches(|character: char| !character.is_alphanumeric())
                    .len(),
            );
            match ["A", "B", "C", "S"]
                .iter()
                .position(|placeholder| *placeholder == name)
            {
                Some(3) => self.statement(depth + 1, used) + separator,
                Some(at) => format!("v{}{separator}", chosen[at]),
                None => word.into(),
            }
        };
        words.map(replace).collect()
    }
}

/// The source of `count` models, and of a table `MODELS` of their cases.
pub fn models(seed: u64, count: usize) -> String {
    let mut random = Random(seed);
    let (mut source, mut table) = (String::new(), String::new());
    for number in 0..count {
        let name = format!("Model{number}");
        let mut templates = Vec::new();
        let body: Vec<_> = (0..1 + random.below(3))
            .map(|_| random.statement(0, &mut templates))
            .collect();
        let body = body.join("\n        ");
        let used: Vec<_> = FIELDS
            .iter()
            .filter(|(field, _)| *field == "head" || body.contains(&format!("self.{field}")))
            .collect();
        let fields: String = used
            .iter()
            .map(|(field, ty)| format!("{field}: {ty}, "))
            .collect();
        let names: String = used.iter().map(|(field, _)| format!(" {field}")).collect();
        let opened: String = used
            .iter()
            .filter(|(_, ty)| ["Arena", "Adapters"].contains(ty))
            .map(|(field, _)| format!(" {field}"))
            .collect();
        let has = |kind: &[&str]| templates.iter().any(|template| kind.contains(template));
        // Some models that draw lack the declaration, which the lint must then demand.
        let declared = if has(OWN_DRAWS) && random.below(8) > 0 {
            ", random"
        } else {
            ""
        };
        let _ = write!(
            source,
            "#[derive(Shardable)]
#[shard(split{declared}{ALLOW})]
struct {name} {{ {fields}}}
build!({name}:{names};{opened});

#[shardable]
impl Model for {name} {{
    fn forward(&mut self, x: &Tensor, y: &Tensor, flag: bool, given: &Given, state: &mut State)
        -> Result<Vec<Tensor>> {{
        let (mut v0, mut v1, mut v2, mut v3) = (x.clone(), y.clone(), x.relu()?, self.head.forward(y)?);
        {body}
        Ok(vec![v0, v1, v2, v3])
    }}
}}

"
        );
        let (views, variables) = (has(VIEWS), has(VARIABLES));
        let (draws, seed) = (has(LAYER_DRAWS) || has(OWN_DRAWS), random.below(usize::MAX));
        let _ = writeln!(
            table,
            "    Case {{ name: \"{name}\", build: boxed::<{name}>, seed: {seed}, \
             kinds: Kinds {{ views: {views}, variables: {variables}, draws: {draws} }} }},"
        );
    }
    format!("{source}pub const MODELS: &[Case] = &[\n{table}];\n")
}
