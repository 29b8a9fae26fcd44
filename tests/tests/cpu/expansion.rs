//! The macros accept the code that compiles without them, and copy values soundly.
#![forbid(unsafe_code)]

use std::rc::Rc;

use candle_core::{Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Shardable, shardable};
use shardable_tests::toy::{WIDTH, checkpoint, linear, plain};

#[derive(Shardable)]
#[shard(split)]
struct Model {
    head: Linear,
}

#[shardable]
impl Model {
    fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self { head: linear(vb)? })
    }

    #[allow(clippy::needless_borrow, reason = "the borrow is what is tested")]
    fn rows(&self) -> Result<usize> {
        Tensor::dim(&self.head.weight(), 0)
    }
}

#[test]
fn a_borrowed_result_is_coerced_to_its_parameter() {
    assert_eq!(
        plain(&checkpoint(Model::new), Model::new).rows().unwrap(),
        WIDTH
    );
}

struct Unique;

#[derive(Shardable)]
struct Partly<T> {
    small: u8,
    counted: Rc<u64>,
    boxed: Box<u16>,
    #[shard(skip)]
    name: std::ffi::CString,
    last: T,
}

#[derive(Shardable)]
struct Uncopyable(#[shard(skip)] Unique);

#[derive(Shardable)]
struct CopiedByHand(#[shard(skip)] Unique);

impl Clone for CopiedByHand {
    fn clone(&self) -> Self {
        Self(Unique)
    }
}

fn partly<T>(counted: &Rc<u64>, last: T) -> Partly<T> {
    Partly {
        small: 1,
        counted: counted.clone(),
        boxed: Box::new(2),
        name: c"name".into(),
        last,
    }
}

#[test]
fn a_struct_that_is_not_clone_is_copied_field_by_field() {
    let counted = Rc::new(3);
    let copy = partly(&counted, CopiedByHand(Unique))
        .__duplicate()
        .unwrap();
    assert_eq!(
        (copy.small, *copy.counted, *copy.boxed, &*copy.name),
        (1, 3, 2, c"name")
    );
    assert_eq!(Rc::strong_count(&counted), 2);
}

#[test]
fn a_copy_that_fails_drops_the_fields_that_it_made() {
    let counted = Rc::new(3);
    let original = partly(&counted, Uncopyable(Unique));
    assert!(original.__duplicate().is_none());
    assert_eq!(Rc::strong_count(&counted), 2);
}
