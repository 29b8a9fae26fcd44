//! The order in which tensors were made.

use candle_core::TensorId;

/// An id is a number from one counter, and only its `Debug` shows it.
pub(crate) fn serial_number(id: TensorId) -> u64 {
    let text = format!("{id:?}");
    text.trim_matches(|it: char| !it.is_ascii_digit())
        .parse()
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, Tensor};

    #[test]
    fn a_later_tensor_has_a_higher_number() {
        let [first, second] = [1u8, 2].map(|value| Tensor::new(value, &Device::Cpu).unwrap().id());
        assert!(super::serial_number(first) < super::serial_number(second));
    }
}
