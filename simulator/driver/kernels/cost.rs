//! What a kernel reads, writes and computes. It is found without the work, so also on GPUs that do not compute.

use super::quantized::Format;
use super::{Dtype, Launch};
use crate::memory::Memory;
use crate::order::Access;
use crate::time::Cost;

/// The bytes from an address to the end of its buffer.
fn rest(memory: &mut Memory, address: u64) -> u64 {
    let found = memory.find(address, 0);
    found.map_or(0, |(buffer, offset)| buffer.size - offset as u64)
}

/// The traffic of a kernel that uses at most so many bytes at each of its pointers.
pub fn traffic(memory: &mut Memory, pointers: &[(u64, Access)], most: u64) -> Cost {
    let used = pointers.iter().map(|&(at, _)| rest(memory, at).min(most));
    Cost {
        bytes: used.sum(),
        operations: 0,
    }
}

/// A product of `[batch, rows, columns]`, whose buffers are all used.
pub fn product(memory: &mut Memory, pointers: &[(u64, Access)], sizes: [usize; 3]) -> Cost {
    Cost {
        operations: 2 * sizes.iter().product::<usize>() as u64,
        ..traffic(memory, pointers, u64::MAX)
    }
}

/// `tasks` products with one of the matrices at the pointer `weights`. Each task is taken to read another expert, until
/// all are read.
pub fn expert_products(
    memory: &mut Memory,
    pointers: &[(u64, Access)],
    weights: u64,
    [experts, tasks, rows, columns]: [usize; 4],
) -> Cost {
    let mut cost = product(memory, pointers, [tasks, rows, columns]);
    let unread = experts.saturating_sub(tasks) as u64;
    cost.bytes -= rest(memory, weights) / experts.max(1) as u64 * unread;
    cost
}

/// The cost of one of candle's kernels. A pointer may lead into a buffer of which it uses little, such as a cache or an
/// embedding, so what it uses is bounded by the size of the result, or by an element for each of its `threads`.
pub fn of_candles(
    memory: &mut Memory,
    name: &str,
    launch: &Launch,
    threads: u64,
    pointers: &[(u64, Access)],
) -> Cost {
    let size = |index| launch.argument::<u32>(index) as usize;
    if name.starts_with("indexed_moe_forward")
        && let Some(format) = Format::named_in(name)
    {
        let (weights, rows, columns) = (launch.argument(0), size(4), size(5));
        let experts = rest(memory, weights) as usize / format.bytes(rows * columns).max(1);
        let sizes = [experts, size(6) * size(7), rows, columns];
        return expert_products(memory, pointers, weights, sizes);
    }
    if name.starts_with("mul_mat_q") {
        return product(memory, pointers, [size(5), size(4), size(3)]);
    }
    let target = Dtype::split_off(name);
    let source = target.and_then(|(operation, _)| Dtype::split_off(operation));
    let widths = target.into_iter().chain(source).map(|(_, it)| it.width());
    let elements = threads.saturating_mul(widths.max().unwrap_or(4) as u64);
    let most = if name.starts_with("fast_") || name.contains("mul_mat") {
        u64::MAX
    } else if name.starts_with("copy2d") || name.starts_with("const_set") {
        elements
    } else {
        let written = pointers.iter().filter(|(_, it)| *it == Access::Write);
        (written.map(|&(at, _)| rest(memory, at))).fold(elements, u64::max)
    };
    traffic(memory, pointers, most)
}
