//! Each row of the manual's table of arguments, against the lint and against the runtime.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};

use candle_core::{DType, Module, Result, Tensor};
use candle_nn::rnn::LSTMState;
use candle_nn::{Linear, Sequential, VarBuilder};
use shardable::{Place, Shardable, shardable};
use shardable_analyzer::Project;
use shardable_tests::gpus::{GIB, machine};
use shardable_tests::toy::{WIDTH, bits, chain, checkpoint, dealt, input, linear, pinned};

/// A tensor on the handle of GPU 0 that split models have.
fn t() -> Tensor {
    input()
        .to_device(dealt(|vb| chain(vb, linear), 1).input_device())
        .unwrap()
}

/// A layer on GPU 0.
fn square() -> Linear {
    Linear::new(Tensor::eye(WIDTH, DType::F32, t().device()).unwrap(), None)
}

#[derive(Shardable)]
struct Masks(Tensor);

struct Bare(Tensor);

#[derive(Shardable)]
struct Context<'a>(&'a Tensor);

#[derive(Shardable)]
struct Editor<'a>(&'a mut Tensor);

#[derive(Shardable)]
struct Locked<'a>(MutexGuard<'a, Tensor>);

#[derive(Shardable)]
struct Counted(Tensor, Cell<usize>);

struct Unique;

#[derive(Shardable)]
struct Skipping(Tensor, #[shard(skip)] Unique);

#[derive(Shardable)]
struct Handle(usize);

impl Drop for Handle {
    fn drop(&mut self) {}
}

#[derive(Shardable)]
struct Owning(Tensor, Option<Handle>);

#[derive(Shardable)]
struct Sharing(Tensor, Arc<Handle>);

trait Table {
    fn table(&self) -> &Tensor;
}

trait Placed: Table + Shardable {}

impl Table for Masks {
    fn table(&self) -> &Tensor {
        &self.0
    }
}

impl Placed for Masks {}

struct Row {
    ty: &'static str,
    line: u32,
    /// Runs the model with its layer on this GPU.
    run: fn(&tempfile::TempDir, usize) -> Result<Tensor>,
}

/// A model that hands an argument of this type to its one layer, which adds `used` to its output.
macro_rules! row {
    ($name:ident, |$x:ident, $arg:ident: [$($ty:tt)*]| $used:expr, $made:expr) => {
        mod $name {
            use super::*;

            #[derive(Shardable)]
            #[shard(no_split)]
            struct Layer(Linear);

            impl Layer {
                fn forward(&self, $x: &Tensor, $arg: $($ty)*) -> Result<Tensor> {
                    self.0.forward($x)? + $used
                }
            }

            #[derive(Shardable)]
            #[shard(split)]
            struct Net(Layer);

            #[shardable]
            impl Net {
                pub fn forward(&self, x: &Tensor, argument: $($ty)*) -> Result<Tensor> {
                    self.0.forward(x, argument)
                }
            }

            pub(super) const ROW: Row = Row {
                ty: stringify!($($ty)*),
                line: line!(),
                run: |folder, gpu| {
                    let build = |vb: VarBuilder| Ok(Net(Layer(linear(vb)?)));
                    let net = pinned(folder, build, |_| Place::Gpu(gpu)).load(build)?;
                    net.forward(&t(), $made)
                },
            };
        }
    };
}

row!(tensor, |x, arg: [&Tensor]| arg, &t());
row!(
    listed,
    |x, arg: [&[Option<&Tensor>]]| arg[0].unwrap(),
    &[Some(&t())]
);
row!(derived, |x, arg: [&Masks]| &arg.0, &Masks(t()));
row!(underived, |x, arg: [&Bare]| &arg.0, &Bare(t()));
row!(
    recurrent,
    |x, arg: [&LSTMState]| arg.h(),
    &LSTMState::new(t(), t())
);
row!(
    result,
    |x, arg: [&Result<Tensor>]| arg.as_ref().unwrap(),
    &Ok(t())
);
row!(converted, |x, arg: [impl AsRef<Tensor>]| arg.as_ref(), t());
row!(unbounded, |x, arg: [&impl Table]| arg.table(), &Masks(t()));
row!(object, |x, arg: [&dyn Table]| arg.table(), &Masks(t()));
row!(
    bounded,
    |x, arg: [&mut (impl Table + Shardable)]| arg.table(),
    &mut Masks(t())
);
row!(placed, |x, arg: [&dyn Placed]| arg.table(), &Masks(t()));
row!(
    wrapped,
    |x, arg: [Option<&dyn Placed>]| arg.unwrap().table(),
    Some(&Masks(t()))
);
row!(module, |x, arg: [&dyn Module]| arg.forward(x)?, &square());
row!(
    sequential,
    |x, arg: [&Sequential]| arg.forward(x)?,
    &candle_nn::seq().add(square())
);
row!(borrowing, |x, arg: [&Context]| arg.0, &Context(&t()));
row!(changed, |x, arg: [&mut Context]| arg.0, &mut Context(&t()));
row!(exclusive, |x, arg: [Editor]| &*arg.0, Editor(&mut t()));
row!(copied, |x, arg: [&Editor]| &*arg.0, &Editor(&mut t()));
row!(
    guarded,
    |x, arg: [&Locked]| &*arg.0,
    &Locked(Mutex::new(t()).lock().unwrap())
);
row!(
    lock,
    |x, arg: [&Arc<Mutex<Tensor>>]| &*arg.lock().unwrap(),
    &Arc::new(Mutex::new(t()))
);
row!(
    counted,
    |x, arg: [&Counted]| &arg.0,
    &Counted(t(), Cell::new(0))
);
row!(
    shared,
    |x, arg: [Rc<Counted>]| &arg.0,
    Rc::clone(&Rc::new(Counted(t(), Cell::new(0))))
);
row!(
    skipping,
    |x, arg: [&Skipping]| &arg.0,
    &Skipping(t(), Unique)
);
row!(
    state,
    |x, arg: [&mut Skipping]| &arg.0,
    &mut Skipping(t(), Unique)
);
row!(
    owning,
    |x, arg: [&Owning]| &arg.0,
    &Owning(t(), Some(Handle(0)))
);
row!(
    sharing,
    |x, arg: [&Sharing]| &arg.0,
    &Sharing(t(), Arc::new(Handle(0)))
);

#[test]
fn the_lint_rejects_just_the_arguments_that_the_runtime_cannot_move() {
    let _gpus = machine(2, GIB);
    let rows = [
        tensor::ROW,
        listed::ROW,
        derived::ROW,
        underived::ROW,
        recurrent::ROW,
        result::ROW,
        converted::ROW,
        unbounded::ROW,
        object::ROW,
        bounded::ROW,
        placed::ROW,
        wrapped::ROW,
        module::ROW,
        sequential::ROW,
        borrowing::ROW,
        changed::ROW,
        exclusive::ROW,
        copied::ROW,
        guarded::ROW,
        lock::ROW,
        counted::ROW,
        shared::ROW,
        skipping::ROW,
        state::ROW,
        owning::ROW,
        sharing::ROW,
    ];
    let (_, table) = include_str!("../../../docs/declarations.md")
        .split_once("| argument | where | outcome |")
        .unwrap();
    let table: Vec<Vec<_>> = (table
        .lines()
        .skip(2)
        .take_while(|line| line.starts_with('|')))
    .map(|line| line.split('|').map(str::trim).collect())
    .collect();
    assert_eq!(table.len(), rows.len());

    let analysis = Project::new()
        .text("contract.rs", include_str!("contract.rs"))
        .file("contract.rs")
        .lint();
    let folder = checkpoint(linear);
    for (row, cells) in rows.iter().zip(table) {
        assert_eq!(cells[1].replace([' ', '`'], ""), row.ty.replace(' ', ""));
        let moves = cells[3] == "moves";

        let own = analysis.findings.iter().filter(|finding| {
            analysis.files[0].position(finding.location.start).0 == row.line as usize
        });
        let lints: Vec<_> = own.map(|finding| finding.lint.name).collect();
        assert_eq!(
            lints,
            if moves { &[][..] } else { &["not_shardable"] },
            "the lint on `{}`",
            row.ty
        );

        let expected = bits(&(row.run)(&folder, 0).unwrap());
        let moved = (row.run)(&folder, 1).ok().map(|output| bits(&output));
        assert_eq!(
            moved,
            moves.then_some(expected),
            "the runtime on `{}`",
            row.ty
        );
    }
}
