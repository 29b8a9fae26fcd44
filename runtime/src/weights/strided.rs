//! Where the elements of a view lie among those of a stored weight.

use candle_core::Layout;

/// The index in the storage of each element of a view, in the view's own order.
pub(crate) fn offsets(layout: &Layout) -> impl Iterator<Item = usize> {
    let (mut index, mut next) = (vec![0; layout.dims().len()], layout.start_offset());
    (0..layout.shape().elem_count()).map(move |_| {
        let offset = next;
        for ((at, len), stride) in index
            .iter_mut()
            .zip(layout.dims())
            .zip(layout.stride())
            .rev()
        {
            (*at, next) = (*at + 1, next + stride);
            if at != len {
                break;
            }
            (*at, next) = (0, next - len * stride);
        }
        offset
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_follow_a_narrowed_and_transposed_view() {
        let view = Layout::contiguous((3, 4))
            .narrow(1, 1, 2)
            .and_then(|it| it.transpose(0, 1))
            .unwrap();
        assert_eq!(Vec::from_iter(offsets(&view)), [1, 5, 9, 2, 6, 10]);
    }
}
