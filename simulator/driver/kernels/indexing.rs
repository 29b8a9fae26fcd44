//! Kernels that read or write along one dimension at the places that a tensor of indices gives.
//!
//! Each sees its tensors as three dimensions: those before the indexed one, that one, and those after.

use super::layout::{PADDING, Positions, indices, read_sizes};
use super::number::{Number, for_dtype};
use super::{Dtype, Launch, Routine};
use crate::memory::Memory;
use crate::status::Status;
use crate::trap::trap;

/// The types of the indices and of the values.
#[derive(Clone, Copy)]
struct Types {
    ids: Dtype,
    values: Dtype,
}

pub fn find(operation: &str, values: Dtype) -> Option<Routine> {
    let (operation, ids) = Dtype::split_off(operation)?;
    let kernel: fn(&mut Memory, &mut Launch, Types) = match operation {
        "is" => index_select,
        "gather" => gather,
        "ia" => |memory, launch, types| for_dtype!(types.values, index_add(memory, launch, types)),
        "sa" => |memory, launch, types| {
            for_dtype!(types.values, scatter(memory, launch, types, Number::plus))
        },
        "s" => |memory, launch, Types { ids, values }| {
            let values = values.bits();
            scatter::<i64>(memory, launch, Types { ids, values }, |_, new| new);
        },
        _ => return None,
    };
    Some(Routine::new(move |memory, launch| {
        kernel(memory, launch, Types { ids, values })
    }))
}

/// Reads indices into a dimension of `size`. The largest value of their type stands for none.
fn read_ids(
    memory: &mut Memory,
    dtype: Dtype,
    address: u64,
    count: usize,
    size: usize,
) -> Vec<Option<usize>> {
    let none = match dtype {
        Dtype::U8 => u8::MAX.into(),
        Dtype::U32 => u32::MAX.into(),
        Dtype::I16 => i16::MAX.into(),
        Dtype::I32 => i32::MAX.into(),
        _ => i64::MAX,
    };
    let check = |id: i64| match usize::try_from(id) {
        _ if id == none => None,
        Ok(id) if id < size => Some(id),
        _ => trap(
            Status::Assert,
            format!("was given the index {id} for a dimension of {size}"),
        ),
    };
    dtype
        .read_run(memory, address, count)
        .into_iter()
        .map(check)
        .collect()
}

fn index_select(memory: &mut Memory, launch: &mut Launch, types: Types) {
    let ([_, rank], [table, ids, from, to]) = (launch.sizes(), launch.pointers());
    let [before, size, count, after] = launch.sizes();
    let ids = read_ids(memory, types.ids, ids, count, size);
    // candle passes the layout of the indices, and its kernel applies that to the values. So indices
    // that are not contiguous give wrong values on a real GPU, and must do so here.
    let table = read_sizes(memory, table, 2 * rank);
    let layout = Positions::of_view(&table[..rank], &table[rank..]);
    let position = |[outer, index, inner]: [usize; 3]| {
        let Some(id) = ids[index] else { return PADDING };
        let position = (outer * size + id) * after + inner;
        match &layout {
            Positions::Run(_) => position,
            Positions::List(list) => list[position % list.len()],
        }
    };
    let at = indices([before, count, after]).map(position).collect();
    types.values.gather(memory, from, &Positions::List(at), to);
}

fn gather(memory: &mut Memory, launch: &mut Launch, types: Types) {
    let ([total], [ids, from, to]) = (launch.sizes(), launch.pointers());
    let [_, size, count, after] = launch.sizes();
    let position = |(index, id): (usize, Option<usize>)| {
        id.map_or(PADDING, |id| {
            (index / (count * after) * size + id) * after + index % after
        })
    };
    let ids = read_ids(memory, types.ids, ids, total, size);
    let at = ids.into_iter().enumerate().map(position).collect();
    types.values.gather(memory, from, &Positions::List(at), to);
}

/// Combines each source element into the target, at the index that `id` gives for it.
fn update<N: Number>(
    memory: &mut Memory,
    dtype: Dtype,
    [from, to]: [u64; 2],
    [before, count, size, after]: [usize; 4],
    id: impl Fn([usize; 3]) -> Option<usize>,
    combine: fn(N, N) -> N,
) {
    let source: Vec<N> = dtype.read_run(memory, from, before * count * after);
    let mut target: Vec<N> = dtype.read_run(memory, to, before * size * after);
    for (index @ [outer, _, inner], value) in indices([before, count, after]).zip(source) {
        if let Some(id) = id(index) {
            let old = &mut target[(outer * size + id) * after + inner];
            *old = combine(*old, value);
        }
    }
    dtype.write(memory, to, &target);
}

fn index_add<N: Number>(memory: &mut Memory, launch: &mut Launch, types: Types) {
    let (ids, [count], pointers) = (launch.take(), launch.sizes(), launch.pointers());
    let [before, _, size, after] = launch.sizes();
    let ids = read_ids(memory, types.ids, ids, count, size);
    let sizes = [before, count, size, after];
    update(
        memory,
        types.values,
        pointers,
        sizes,
        |[_, index, _]| ids[index],
        N::plus,
    );
}

fn scatter<N: Number>(
    memory: &mut Memory,
    launch: &mut Launch,
    types: Types,
    combine: fn(N, N) -> N,
) {
    let (ids, pointers) = (launch.take(), launch.pointers());
    let sizes @ [before, count, size, after] = launch.sizes();
    let ids = read_ids(memory, types.ids, ids, before * count * after, size);
    let id = |[outer, index, inner]: [usize; 3]| ids[(outer * count + index) * after + inner];
    update(memory, types.values, pointers, sizes, id, combine);
}
