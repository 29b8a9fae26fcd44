//! The two types that kernels compute in.

/// `f64` for every float type, and `i64` for every integer type.
pub trait Number: Copy + Default + PartialOrd + 'static {
    fn from_float(value: f64) -> Self;
    fn from_integer(value: i64) -> Self;
    fn float(self) -> f64;
    /// The value in an integer type of this range. A float is clamped to it. An integer is left
    /// for the cast that follows to wrap.
    fn integer(self, least: i64, most: i64) -> i64;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn over(self, other: Self) -> Self;
}

impl Number for f64 {
    fn from_float(value: f64) -> Self {
        value
    }
    fn from_integer(value: i64) -> Self {
        value as Self
    }
    fn float(self) -> f64 {
        self
    }
    fn integer(self, least: i64, most: i64) -> i64 {
        (self as i64).clamp(least, most)
    }
    fn plus(self, other: Self) -> Self {
        self + other
    }
    fn minus(self, other: Self) -> Self {
        self - other
    }
    fn times(self, other: Self) -> Self {
        self * other
    }
    fn over(self, other: Self) -> Self {
        self / other
    }
}

impl Number for i64 {
    fn from_float(value: f64) -> Self {
        value as Self
    }
    fn from_integer(value: i64) -> Self {
        value
    }
    fn float(self) -> f64 {
        self as f64
    }
    fn integer(self, _: i64, _: i64) -> i64 {
        self
    }
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }
    fn minus(self, other: Self) -> Self {
        self.wrapping_sub(other)
    }
    fn times(self, other: Self) -> Self {
        self.wrapping_mul(other)
    }
    /// A GPU does not trap on a division by zero. Its result is undefined: here, all bits set.
    fn over(self, other: Self) -> Self {
        self.checked_div(other).unwrap_or(-1)
    }
}

pub fn sum<N: Number>(values: &[N]) -> N {
    values
        .iter()
        .fold(N::default(), |sum, &value| sum.plus(value))
}

/// Calls a function that is generic over [`Number`], with the one that suits a dtype.
macro_rules! for_dtype {
    ($dtype:expr, $function:ident $arguments:tt) => {
        if $dtype.is_float() {
            $function::<f64> $arguments
        } else {
            $function::<i64> $arguments
        }
    };
}
pub(super) use for_dtype;
