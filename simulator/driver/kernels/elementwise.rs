//! Kernels that make each element from the same element of their inputs.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::layout::Positions;
use super::number::{Number, for_dtype};
use super::{Dtype, Launch, Routine};
use crate::memory::Memory;

pub fn find(operation: &str, dtype: Dtype) -> Option<Routine> {
    if let Some(("where", condition)) = Dtype::split_off(operation) {
        return Some(Routine::new(move |m, launch| {
            choose(m, launch, condition, dtype)
        }));
    }
    match operation {
        "affine" => Some(Routine::new(move |m, launch| {
            for_dtype!(dtype, affine(m, launch, dtype))
        })),
        "uelu" => Some(with_parameter(dtype, |x, a| {
            if x > 0. { x } else { a * x.exp_m1() }
        })),
        "upowf" => Some(with_parameter(dtype, f64::powf)),
        "urelu" => Some(unary(dtype, move |x| dtype.extreme(true, x, 0.))),
        // Each step is rounded, so that it equals the same formula written as several operations.
        "usigmoid" => Some(unary(dtype, move |x| {
            dtype
                .in_register(1. + dtype.in_register((-x).exp()))
                .recip()
        })),
        _ => match function(operation) {
            Some(function) => Some(unary(dtype, function)),
            None => for_dtype!(dtype, find_binary(operation, dtype)),
        },
    }
}

fn normal_cdf(x: f64) -> f64 {
    libm::erfc(-x * FRAC_1_SQRT_2) / 2.
}

fn function(operation: &str) -> Option<fn(f64) -> f64> {
    Some(match operation {
        "uabs" => f64::abs,
        "uceil" => f64::ceil,
        "ucos" => f64::cos,
        "uerf" => libm::erf,
        "uexp" => f64::exp,
        "ufloor" => f64::floor,
        "ugelu" => |x| {
            let inner = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x.powi(3));
            x * (1. + inner.tanh()) / 2.
        },
        "ugelu_erf" => |x| x * normal_cdf(x),
        "ulog" => f64::ln,
        "uneg" => |x| -x,
        "unormcdf" => normal_cdf,
        "urecip" => f64::recip,
        "uround" => f64::round,
        "usign" => |x| f64::from(x > 0.) - f64::from(x < 0.),
        "usilu" => |x| x / (1. + (-x).exp()),
        "usin" => f64::sin,
        "usqr" => |x| x * x,
        "usqrt" => f64::sqrt,
        "utanh" => f64::tanh,
        _ => return None,
    })
}

fn map<N: Number>(
    memory: &mut Memory,
    dtype: Dtype,
    at: &Positions,
    [from, to]: [u64; 2],
    function: impl Fn(N) -> N,
) {
    let values: Vec<N> = dtype
        .read(memory, from, at)
        .into_iter()
        .map(function)
        .collect();
    dtype.write(memory, to, &values);
}

fn unary(dtype: Dtype, function: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Routine {
    Routine::new(move |memory, launch| {
        let [at] = Positions::take(memory, launch);
        map(memory, dtype, &at, launch.pointers(), &function);
    })
}

fn with_parameter(dtype: Dtype, function: fn(f64, f64) -> f64) -> Routine {
    Routine::new(move |memory, launch| {
        let ([at], parameter) = (Positions::take(memory, launch), launch.scalar(dtype));
        map(memory, dtype, &at, launch.pointers(), |x| {
            function(x, parameter)
        });
    })
}

fn affine<N: Number>(memory: &mut Memory, launch: &mut Launch, dtype: Dtype) {
    let ([at], pointers) = (Positions::take(memory, launch), launch.pointers());
    let (factor, term) = (launch.scalar(dtype), launch.scalar(dtype));
    map(memory, dtype, &at, pointers, |x: N| {
        x.times(factor).plus(term)
    });
}

fn find_binary<N: Number>(operation: &str, dtype: Dtype) -> Option<Routine> {
    let arithmetic = |function: fn(N, N) -> N| binary(dtype, dtype, function);
    let extreme = |is_max| binary(dtype, dtype, move |a: N, b| dtype.extreme(is_max, a, b));
    let comparison = |holds: fn(&N, &N) -> bool| {
        binary(dtype, Dtype::U8, move |a, b| {
            N::from_integer(holds(&a, &b).into())
        })
    };
    Some(match operation {
        "badd" => arithmetic(N::plus),
        "bsub" => arithmetic(N::minus),
        "bmul" => arithmetic(N::times),
        "bdiv" => arithmetic(N::over),
        "bmaximum" => extreme(true),
        "bminimum" => extreme(false),
        "eq" => comparison(N::eq),
        "ne" => comparison(N::ne),
        "lt" => comparison(N::lt),
        "le" => comparison(N::le),
        "gt" => comparison(N::gt),
        "ge" => comparison(N::ge),
        _ => return None,
    })
}

fn binary<N: Number>(
    dtype: Dtype,
    result: Dtype,
    function: impl Fn(N, N) -> N + Send + Sync + 'static,
) -> Routine {
    Routine::new(move |memory, launch| {
        let [left_at, right_at] = Positions::take(memory, launch);
        let [left, right, output] = launch.pointers();
        let mut values = dtype.read(memory, left, &left_at);
        for (value, other) in values.iter_mut().zip(dtype.read(memory, right, &right_at)) {
            *value = function(*value, other);
        }
        result.write(memory, output, &values);
    })
}

/// `where_cond`.
fn choose(memory: &mut Memory, launch: &mut Launch, condition: Dtype, dtype: Dtype) {
    let [flags_at, yes_at, no_at] = Positions::take(memory, launch);
    let ([flags, yes, no, output], bits) = (launch.pointers(), dtype.bits());
    let flags: Vec<i64> = condition.read(memory, flags, &flags_at);
    let [yes, no] =
        [(yes, yes_at), (no, no_at)].map(|(from, at)| bits.read::<i64>(memory, from, &at));
    let chosen = |(index, &flag): (usize, &i64)| if flag != 0 { yes[index] } else { no[index] };
    let values: Vec<_> = flags.iter().enumerate().map(chosen).collect();
    bits.write(memory, output, &values);
}
