//! Puts one stored weight together again from the model's tensors that are views of it.

use candle_core::{DType, Device, Layout, Tensor};
use safetensors::View as _;

use super::file::on_host;
use crate::elements::is_plain;
use crate::error::{Error, Result};
use crate::load::View;
use crate::weights::{Source, offsets};

/// A tensor of the model, in the place where a view of the weight was loaded.
pub(super) struct Part {
    pub place: String,
    pub tensor: Tensor,
    pub view: View,
    /// Whether its values may have changed. In a [`Weight`], whether they have.
    pub is_touched: bool,
}

/// A weight whose values are in the model. They are read only when they are asked for.
pub(super) struct Weight<'a> {
    source: &'a Source,
    name: String,
    variable: Option<&'a Tensor>,
    parts: Vec<Part>,
    pub shape: Vec<usize>,
    pub dtype: DType,
}

impl<'a> Weight<'a> {
    /// `None` if the file still has its values. Fails if no stored tensor can stand for the parts.
    pub fn if_changed(
        source: &'a Source,
        name: &str,
        variable: Option<&'a Tensor>,
        parts: Vec<Part>,
    ) -> Result<Option<Self>> {
        let (shape, dtype) = match (variable, parts.iter().find(|part| part.is_touched)) {
            (Some(variable), _) => (variable.dims().into(), variable.dtype()),
            (None, Some(Part { view, .. })) => (view.shape.clone(), view.dtype),
            (None, None) => return Ok(None),
        };
        let mut weight = Self {
            source,
            name: name.into(),
            variable,
            parts,
            shape,
            dtype,
        };
        for at in 0..weight.parts.len() {
            weight.parts[at].is_touched =
                weight.parts[at].is_touched && weight.is_new(&weight.parts[at])?;
        }
        if weight.changed().next().is_none() {
            return Ok(variable.map(|_| weight));
        }
        (weight.shape, weight.dtype) = match weight.whole() {
            Some(whole) => (whole.tensor.dims().into(), whole.tensor.dtype()),
            // What has not changed keeps the precision that it is stored in.
            None => {
                let types = weight.changed().map(|part| part.tensor.dtype());
                (
                    weight.shape.clone(),
                    types.fold(weight.stored_dtype().unwrap_or(dtype), wider),
                )
            }
        };
        weight.check_parts_agree()?;
        Ok(Some(weight))
    }

    /// Its values, on the host.
    pub fn values(&self) -> candle_core::Result<Tensor> {
        if let Some(whole) = self.whole() {
            return on_host(&whole.tensor);
        }
        let before = self.before(self.dtype)?;
        if self.changed().next().is_none() {
            return Ok(before);
        }
        let (mut bytes, size) = (before.data().into_owned(), self.dtype.size_in_bytes());
        drop(before);
        for Part { tensor, view, .. } in self.changed() {
            let part = on_host(tensor)?.to_dtype(self.dtype)?;
            for (offset, element) in offsets(&view.layout).zip(part.data().chunks(size)) {
                bytes[offset * size..][..size].copy_from_slice(element);
            }
        }
        Tensor::from_raw_buffer(&bytes, self.dtype, &self.shape, &Device::Cpu)
    }

    fn changed(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(|part| part.is_touched)
    }

    fn whole(&self) -> Option<&Part> {
        self.changed().find(|part| part.view.is_whole())
    }

    fn stored_dtype(&self) -> Option<DType> {
        let entry = self.source.weights.entry(&self.name).ok()?;
        DType::try_from(entry.dtype)
            .ok()
            .filter(|_| !self.source.is_fresh(&self.name))
    }

    /// The values that its unchanged parts have.
    fn before(&self, dtype: DType) -> candle_core::Result<Tensor> {
        match self.variable {
            Some(variable) => on_host(variable)?.to_dtype(dtype),
            None if self.source.is_fresh(&self.name) => {
                Tensor::zeros(&self.shape[..], dtype, &Device::Cpu)
            }
            None => self.source.weights.read(&self.name, dtype, &Device::Cpu),
        }
    }

    /// Whether a part that was touched has other values now.
    fn is_new(
        &self,
        Part {
            place,
            tensor,
            view,
            ..
        }: &Part,
    ) -> Result<bool> {
        let name = &self.name;
        let refuse = |reason: &str| {
            Err(Error::refused(format!(
                "`{place}` cannot be saved as `{name}`: {reason}"
            )))
        };
        let is_fresh = self.variable.is_none() && self.source.is_fresh(name);
        let is_resized = tensor.dims() != view.layout.dims();
        if tensor.dtype().is_float() != view.dtype.is_float() || !is_plain(tensor.dtype()) {
            return refuse(
                "it has been replaced by a quantized weight, or one of another kind. Keep it dense",
            );
        }
        if is_resized && !view.is_whole() {
            return refuse(
                "it was a view of that weight, and now has another shape. Keep its shape",
            );
        }
        // Integers that were loaded as floats are packed or scaled.
        let is_plainly_stored =
            |stored: DType| is_plain(stored) && stored.is_float() == view.dtype.is_float();
        let is_quantized = !self.source.is_fresh(name)
            && (self.source.weights.is_scaled(name)
                || !self.stored_dtype().is_some_and(is_plainly_stored));
        let is_new =
            is_fresh || is_resized || !shows(tensor, &view.layout, &self.before(view.dtype)?)?;
        if is_new && is_quantized {
            return refuse("it has changed, and the checkpoint is quantized. Load one that is not");
        }
        Ok(is_new)
    }

    /// Fails if loading the saved weight would not give each part the values that it has now.
    fn check_parts_agree(&self) -> Result<()> {
        if matches!(&self.parts[..], [only] if only.view.is_whole()) {
            return Ok(());
        }
        let is_other_shape = |part: &&Part| !part.view.is_whole() && part.view.shape != self.shape;
        let mut odd = self.parts.iter().find(is_other_shape);
        if odd.is_none() {
            let values = self.values()?;
            for part in &self.parts {
                let Part {
                    tensor,
                    view,
                    is_touched,
                    ..
                } = part;
                let loaded = values.to_dtype(if *is_touched {
                    tensor.dtype()
                } else {
                    view.dtype
                })?;
                let layout = if view.is_whole() {
                    loaded.layout()
                } else {
                    &view.layout
                };
                if !shows(tensor, layout, &loaded)? {
                    odd = odd.or(Some(part));
                }
            }
        }
        let Some(odd) = odd else { return Ok(()) };
        let other = self
            .changed()
            .find(|part| part.place != odd.place)
            .unwrap_or(odd);
        Err(Error::refused(format!(
            "`{}` and `{}` were both loaded from `{}` and no longer agree, so it has no one value to save: \
             change them alike, or have the constructor read each under its own name",
            other.place, odd.place, self.name
        )))
    }
}

/// A type that holds the values of both.
fn wider(one: DType, other: DType) -> DType {
    match one.size_in_bytes().cmp(&other.size_in_bytes()) {
        std::cmp::Ordering::Less => other,
        std::cmp::Ordering::Equal if one != other && one.is_float() => DType::F32,
        _ => one,
    }
}

/// Whether a tensor has the very bits of this view of `values`, once they are of its type.
fn shows(tensor: &Tensor, layout: &Layout, values: &Tensor) -> candle_core::Result<bool> {
    if tensor.dims() != layout.dims() {
        return Ok(false);
    }
    let size = tensor.dtype().size_in_bytes();
    let all = values.to_dtype(tensor.dtype())?.data().into_owned();
    let own = on_host(tensor)?.data().into_owned();
    Ok(match layout.contiguous_offsets() {
        Some((start, end)) => all.get(start * size..end * size) == Some(&own),
        None => (offsets(layout).zip(own.chunks(size)))
            .all(|(offset, element)| all.get(offset * size..(offset + 1) * size) == Some(element)),
    })
}
