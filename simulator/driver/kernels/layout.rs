//! Where a view's elements lie in its buffer.

use super::{Dtype, Launch};
use crate::memory::Memory;

/// The position of an element that is in no buffer, and reads as zero.
pub const PADDING: usize = usize::MAX;

/// Offsets from an address, counted in elements.
pub enum Positions {
    /// This many, from the first on.
    Run(usize),
    List(Vec<usize>),
}

impl Positions {
    /// Those of a view, with its last dimension moving fastest.
    pub fn of_view(dims: &[usize], strides: &[usize]) -> Self {
        let mut axes = dims.iter().zip(strides).filter(|(size, _)| **size != 1);
        let run = axes.clone().rev().try_fold(1, |count, (size, &stride)| {
            (stride == count).then_some(count * size)
        });
        if let Some(count) = run {
            return Self::Run(count);
        }
        Self::List(axes.by_ref().fold(vec![0], |starts, (&size, &stride)| {
            let mut list = Vec::with_capacity(starts.len() * size);
            for start in starts {
                list.extend((0..size).map(|step| start + step * stride));
            }
            list
        }))
    }

    /// Reads a table of `rank` dimensions, followed by as many strides for each of `N` views. A
    /// null table means that each is a run of `count`.
    pub fn from_table<const N: usize>(
        memory: &mut Memory,
        count: usize,
        rank: usize,
        table: u64,
    ) -> [Self; N] {
        if table == 0 {
            return std::array::from_fn(|_| Self::Run(count));
        }
        let table = read_sizes(memory, table, rank * (1 + N));
        std::array::from_fn(|view| {
            Self::of_view(&table[..rank], &table[rank * (1 + view)..][..rank])
        })
    }

    /// Takes the count, the rank and the table, with which most kernels' arguments begin.
    pub fn take<const N: usize>(memory: &mut Memory, launch: &mut Launch) -> [Self; N] {
        let [count, rank] = launch.sizes();
        Self::from_table(memory, count, rank, launch.take())
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Run(count) => *count,
            Self::List(list) => list.len(),
        }
    }

    pub fn get(&self, index: usize) -> usize {
        match self {
            Self::Run(_) => index,
            Self::List(list) => list[index],
        }
    }
}

pub fn read_sizes(memory: &mut Memory, table: u64, count: usize) -> Vec<usize> {
    let sizes: Vec<i64> = Dtype::I64.read_run(memory, table, count);
    sizes.into_iter().map(|size| size as usize).collect()
}

/// A batch of images: the dimensions and strides of its batch, channels, rows and columns.
pub struct Images {
    pub dims: [usize; 4],
    pub strides: [usize; 4],
}

impl Images {
    /// Reads `rank` dimensions and as many strides. With a rank of 3, each image is one row.
    pub fn read(memory: &mut Memory, table: u64, rank: usize) -> Self {
        let table = read_sizes(memory, table, 2 * rank);
        let widen = |sizes: &[usize]| match *sizes {
            [batch, channels, columns] => [batch, channels, 1, columns],
            _ => [sizes[0], sizes[1], sizes[2], sizes[3]],
        };
        Self {
            dims: widen(&table[..rank]),
            strides: widen(&table[rank..]),
        }
    }

    pub fn position(&self, index: [usize; 4]) -> usize {
        index
            .iter()
            .zip(self.strides)
            .map(|(at, stride)| at * stride)
            .sum()
    }

    pub fn positions(&self) -> Positions {
        Positions::of_view(&self.dims, &self.strides)
    }
}

/// Every index into an array of these dimensions, with the last moving fastest.
pub fn indices<const N: usize>(dims: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    let mut next = [0; N];
    (0..dims.iter().product()).map(move |_: usize| {
        let index = next;
        for axis in (0..N).rev() {
            next[axis] += 1;
            if next[axis] < dims[axis] {
                break;
            }
            next[axis] = 0;
        }
        index
    })
}
