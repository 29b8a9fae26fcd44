//! Reads and writes a region of a storage, for which there may be no tensor at hand.

use candle_core::backend::BackendStorage;
use candle_core::op::BackpropOp;
use candle_core::{Device, Result, Shape, Storage, Tensor, bail};
use safetensors::View;

use super::region::{Axis, COPY, ORIGINAL, Region};
use crate::elements::zeroed_storage;
use crate::hardware::catch_up;
use crate::internals::{Watch, stored_elements};
use crate::transfer::{as_stored, copy_to};

/// A new list, on the storage's device, that is laid out as the region's copy.
pub(super) fn gather(original: &Storage, region: &Region) -> Result<Tensor> {
    let (shape, device) = (Shape::from(region.span_in(COPY).end), original.device());
    catch_up(&device)?;
    let mut copy = zeroed_storage(&shape, original.dtype(), &device)?;
    copy_box(original, &mut copy, &region.axes, region.start, ORIGINAL)?;
    Ok(Tensor::from_storage(copy, shape, BackpropOp::none(), false))
}

/// A new list on another device that is laid out as the copy of a region of the storage behind a tensor.
pub(crate) fn send(tensor: &Tensor, region: &Region, device: &Device) -> Result<Tensor> {
    let packed = region.packed(ORIGINAL);
    let own = Region::between(tensor.layout(), tensor.layout()).packed(ORIGINAL);
    let values = match packed == own && packed.axes.len() == 1 {
        true => as_stored(tensor)?.0.flatten_all()?,
        false => gather(&tensor.storage_and_layout().0, &packed)?,
    };
    let arrived = copy_to(&values, device)?;
    if *region == packed {
        return Ok(arrived);
    }
    gather(
        &arrived.storage_and_layout().0,
        &region.packed(COPY).reversed(),
    )
}

/// Writes what [`gather`] gave, on any device, to the region's original.
pub(super) fn scatter(values: &Tensor, original: &mut Storage, region: &Region) -> Result<()> {
    catch_up(&original.device())?;
    let values = copy_to(values, &original.device())?;
    copy_box(
        &values.storage_and_layout().0,
        original,
        &region.axes,
        region.start,
        COPY,
    )
}

/// Gives all of one tensor's storage the values of another's, which is as large, on any device.
pub(crate) fn overwrite(target: &Tensor, source: &Tensor) -> Result<()> {
    let Some(region) = stored_elements(source)
        .filter(|count| *count > 0)
        .map(|count| Region::run(0..count))
    else {
        return Ok(());
    };
    let values = gather(&source.storage_and_layout().0, &region)?;
    Watch::new(target)
        .write(|storage, _| scatter(&values, storage, &region))
        .map(drop)
}

/// Whether two results of [`gather`] have the same bits.
pub(super) fn are_equal(one: &Tensor, other: &Tensor) -> Result<bool> {
    Ok(copy_to(one, &Device::Cpu)?.data() == copy_to(other, &Device::Cpu)?.data())
}

/// Copies within a device. `from` is the side that `source` is.
fn copy_box(
    source: &Storage,
    target: &mut Storage,
    axes: &[Axis],
    start: [usize; 2],
    from: usize,
) -> Result<()> {
    let (rows, run) = match *axes {
        [] => return Ok(()),
        [run] => (
            Axis {
                len: 1,
                stride: [run.len; 2],
            },
            run.len,
        ),
        [rows, run] => (rows, run.len),
        [outer, ref inner @ ..] => {
            return (0..outer.len).try_for_each(|at| {
                let start = [ORIGINAL, COPY].map(|side| start[side] + at * outer.stride[side]);
                copy_box(source, target, inner, start, from)
            });
        }
    };
    let to = 1 - from;
    macro_rules! on_each {
        ($($backend:ident)*) => {
            match (source, target) {
                $((Storage::$backend(source), Storage::$backend(target)) => {
                    source.copy2d(target, rows.len, run, rows.stride[from], rows.stride[to], start[from], start[to])
                })*
                _ => bail!("a tensor's values are not on its device"),
            }
        };
    }
    on_each!(Cpu Cuda Metal)
}
