//! Which elements of a storage a copy holds, and where it holds them.

use std::cmp::Reverse;
use std::ops::Range;

use candle_core::{Context, Layout, Result, Tensor};

/// Indexes the pairs of a [`Region`].
pub(super) const ORIGINAL: usize = 0;
pub(super) const COPY: usize = 1;

/// Kernels such as flash attention need strides that are multiples of this.
const ALIGNMENT: usize = 8;

/// A box of elements, with a start and strides in the original and in the copy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    pub(super) start: [usize; 2],
    /// From the widest stride in the original to the narrowest. The last has a stride of 1 on both sides.
    pub(super) axes: Vec<Axis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Axis {
    pub len: usize,
    pub stride: [usize; 2],
}

impl Region {
    /// Elements that lie side by side, and are all that the copy holds.
    pub fn run(elements: Range<usize>) -> Self {
        Self {
            start: [elements.start, 0],
            axes: vec![Axis {
                len: elements.len(),
                stride: [1, 1],
            }],
        }
    }

    /// Elements that lie side by side, at the same place in both storages.
    pub fn in_place(elements: Range<usize>) -> Self {
        Self {
            start: [elements.start; 2],
            ..Self::run(elements)
        }
    }

    /// What a view and an existing copy of it have in common.
    pub fn between(original: &Layout, copy: &Layout) -> Self {
        let strides = original.stride().iter().zip(copy.stride());
        let mut all: Vec<_> = (original.dims().iter().zip(strides))
            .map(|(&len, (&here, &there))| Axis {
                len,
                stride: [here, there],
            })
            .filter(|axis| axis.len > 1 && axis.stride[ORIGINAL] > 0)
            .collect();
        all.sort_by_key(|axis| Reverse(axis.stride[ORIGINAL]));
        all.push(Axis {
            len: 1,
            stride: [1, 1],
        });
        let mut axes: Vec<Axis> = Vec::new();
        for axis in all {
            match axes.last_mut() {
                Some(outer) if outer.stride == axis.stride.map(|step| step * axis.len) => {
                    (outer.len, outer.stride) = (outer.len * axis.len, axis.stride);
                }
                _ => axes.push(axis),
            }
        }
        Self {
            start: [original.start_offset(), copy.start_offset()],
            axes,
        }
    }

    /// The room for a new copy of a view. Each gap in the view shrinks, but stays, so that an operation which copies
    /// the view to make it contiguous does the same to its copy.
    pub fn of(view: &Layout) -> Self {
        let mut region = Self::between(view, view);
        region.start[COPY] = 0;
        for at in (1..region.axes.len()).rev() {
            let inner = region.axes[at];
            let [wide, narrow] = inner.stride.map(|step| step * inner.len);
            let Some(gap) = region.axes[at - 1].stride[ORIGINAL].checked_sub(wide) else {
                return Self::run(region.span());
            };
            let least = if narrow % ALIGNMENT == 0 {
                ALIGNMENT
            } else {
                1
            };
            region.axes[at - 1].stride[COPY] = narrow + gap.min(least);
        }
        region
    }

    /// From the first element to the last, on one side.
    pub(super) fn span_in(&self, side: usize) -> Range<usize> {
        self.start[side]..self.start[side] + extent(&self.axes, side)
    }

    /// From the first element to the last, in the original.
    pub fn span(&self) -> Range<usize> {
        self.span_in(ORIGINAL)
    }

    /// The same elements of one side as its original, and side by side in its copy.
    pub(super) fn packed(&self, side: usize) -> Self {
        let (mut axes, mut step) = (self.axes.clone(), 1);
        for axis in axes.iter_mut().rev() {
            axis.stride = [axis.stride[side], step];
            step *= axis.len;
        }
        Self {
            start: [self.start[side], 0],
            axes,
        }
    }

    /// With the two sides exchanged.
    pub(super) fn reversed(mut self) -> Self {
        self.start.reverse();
        self.axes.iter_mut().for_each(|axis| axis.stride.reverse());
        self
    }

    /// Whether the two may have an element of the original in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        meet(
            (self.start[ORIGINAL], &self.axes),
            (other.start[ORIGINAL], &other.axes),
        )
    }

    /// The layout in the copy of the tensor that the region was chosen for.
    pub fn place_of(&self, tensor: &Tensor) -> Result<Layout> {
        self.locate(tensor.layout())
            .context("a copy lacks a part of its tensor")
    }

    /// The layout in the copy of a view of the original, if the copy has all its elements.
    pub(super) fn locate(&self, view: &Layout) -> Option<Layout> {
        let mut reach = vec![0; self.axes.len()];
        let mut translate = |mut distance: usize, times: usize| {
            let mut translated = 0;
            for (axis, reach) in self.axes.iter().zip(&mut reach) {
                let steps = distance / axis.stride[ORIGINAL];
                distance %= axis.stride[ORIGINAL];
                *reach += steps * times;
                translated += steps * axis.stride[COPY];
            }
            translated
        };
        let start =
            self.start[COPY] + translate(view.start_offset().checked_sub(self.start[ORIGINAL])?, 1);
        let strides = (view.dims().iter().zip(view.stride()))
            .map(|(len, stride)| translate(*stride, len.saturating_sub(1)))
            .collect();
        let is_inside = reach
            .iter()
            .zip(&self.axes)
            .all(|(reach, axis)| *reach < axis.len);
        is_inside.then(|| Layout::new(view.shape().clone(), strides, start))
    }
}

/// The bytes that a copy of a tensor takes, with what is left of its gaps.
pub(crate) fn size_of_copy(tensor: &Tensor) -> u64 {
    let elements = match tensor.elem_count() {
        0 => 0,
        _ => Region::of(tensor.layout()).span_in(COPY).len(),
    };
    (elements * tensor.dtype().size_in_bytes()) as u64
}

fn extent(axes: &[Axis], side: usize) -> usize {
    1 + axes
        .iter()
        .map(|axis| (axis.len - 1) * axis.stride[side])
        .sum::<usize>()
}

/// Boxes whose spans cross are still apart if they repeat with one stride, and are apart within a repetition.
fn meet(one: (usize, &[Axis]), other: (usize, &[Axis])) -> bool {
    let ((low, first), (high, second)) = if one.0 <= other.0 {
        (one, other)
    } else {
        (other, one)
    };
    if high - low >= extent(first, ORIGINAL) {
        return false;
    }
    match (first, second) {
        ([outer, first @ ..], [same, second @ ..])
            if outer.stride[ORIGINAL] == same.stride[ORIGINAL] =>
        {
            let period = outer.stride[ORIGINAL];
            let shift = (high - low) % period;
            extent(first, ORIGINAL).max(extent(second, ORIGINAL)) > period
                || meet((0, first), (shift, second))
                || meet((period, first), (shift, second))
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use candle_core::{DType, Device, Tensor};

    use super::*;

    /// Views of one storage of 3 x 4 x 8 elements.
    fn views() -> Vec<Layout> {
        let whole = Tensor::zeros((3, 4, 8), DType::U8, &Device::Cpu).unwrap();
        let mut all = vec![
            whole.flatten_all().unwrap().unfold(0, 5, 2).unwrap(),
            whole.clone(),
        ];
        for (dim, start, len) in [
            (0, 1, 1),
            (1, 0, 2),
            (1, 2, 2),
            (1, 1, 1),
            (2, 0, 4),
            (2, 3, 1),
            (2, 4, 4),
        ] {
            let view = whole.narrow(dim, start, len).unwrap();
            all.push(view.narrow(0, 0, 1).unwrap().broadcast_left(2).unwrap());
            all.extend([view.transpose(0, 2).unwrap(), view]);
        }
        all.iter().map(|view| view.layout().clone()).collect()
    }

    fn elements(view: &Layout) -> Vec<usize> {
        (view.dims().iter().zip(view.stride())).fold(
            vec![view.start_offset()],
            |starts, (&len, stride)| {
                starts
                    .iter()
                    .flat_map(|start| (0..len).map(move |at| start + at * stride))
                    .collect()
            },
        )
    }

    /// Each element of the original, with its place in the copy.
    fn pairs(region: &Region) -> BTreeSet<(usize, usize)> {
        let side = |side: usize| {
            let (dims, strides): (Vec<_>, _) = region
                .axes
                .iter()
                .map(|axis| (axis.len, axis.stride[side]))
                .unzip();
            elements(&Layout::new(dims.into(), strides, region.start[side]))
        };
        side(ORIGINAL).into_iter().zip(side(COPY)).collect()
    }

    #[test]
    fn a_view_is_found_in_its_own_copy_and_is_as_contiguous_there() {
        for view in views() {
            let found = Region::of(&view).locate(&view).unwrap();
            assert_eq!(found.is_contiguous(), view.is_contiguous(), "{view:?}");
        }
    }

    #[test]
    fn a_view_that_is_found_in_a_copy_has_its_own_elements_there() {
        let mut found = 0;
        for region in views().iter().map(Region::of) {
            for view in views() {
                let Some(copy) = region.locate(&view) else {
                    continue;
                };
                let wanted: BTreeSet<_> =
                    elements(&view).into_iter().zip(elements(&copy)).collect();
                assert!(wanted.is_subset(&pairs(&region)), "{view:?} in {region:?}");
                found += 1;
            }
        }
        assert!(found > 3 * views().len());
    }

    #[test]
    fn regions_that_share_an_element_overlap_and_interleaved_ones_do_not() {
        for one in views() {
            for other in views() {
                let shares = elements(&one)
                    .iter()
                    .any(|at| elements(&other).contains(at));
                let overlaps = Region::of(&one).overlaps(&Region::of(&other));
                let are_alike = one.shape() == other.shape() && one.stride() == other.stride();
                assert!(
                    overlaps == shares || (overlaps && !are_alike),
                    "{one:?} and {other:?}"
                );
            }
        }
    }
}
