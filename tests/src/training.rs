//! Gradients, for comparing two ways to compute them.

use candle_core::{Tensor, Var};

use crate::golden::distance;

/// Panics unless two losses are equal, and give each variable the same gradient.
#[track_caller]
pub fn assert_same_gradients(actual: &Tensor, expected: &Tensor, variables: &[Var]) {
    let assert_close = |actual: &Tensor, expected: &Tensor| {
        let largest = distance(expected, &expected.zeros_like().unwrap());
        let error = distance(actual, expected);
        assert!(
            error <= 2e-5 * (0.1 + largest),
            "off by {error} in {largest}"
        );
        largest
    };
    assert_close(actual, expected);
    let (actual, expected) = (actual.backward().unwrap(), expected.backward().unwrap());
    let sizes = variables
        .iter()
        .map(|it| assert_close(actual.get(it).unwrap(), expected.get(it).unwrap()));
    assert!(sizes.fold(0., f32::max) > 0., "every gradient is zero");
}

/// Gives each adapter an effect, as training would.
pub fn disturb(variables: &[Var]) {
    for variable in variables {
        let wave = (crate::quantized::wave(variable.dims()) * 0.1)
            .unwrap()
            .to_dtype(variable.dtype())
            .unwrap();
        let wave = shardable::transfer(&wave, variable.device()).unwrap();
        variable
            .set(&(variable.as_detached_tensor() + wave).unwrap())
            .unwrap();
    }
}
