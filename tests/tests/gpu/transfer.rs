//! `shardable::transfer` between two GPUs.

use candle_core::{DType, Device, Result, Tensor, Var};
use shardable::transfer;
use shardable_tests::gpus::{GIB, VirtualGpus, devices, machine};
use shardable_tests::quantized::wave;
use shardable_tests::toy::{Tower, bits, dealt};

type View = fn(&Tensor) -> Result<Tensor>;

/// Views of a (2, 3, 4) tensor, and how many different elements each has.
const VIEWS: [(View, u64); 7] = [
    (|x| Ok(x.clone()), 24),
    (|x| x.get(1), 12),
    (|x| x.permute((1, 2, 0)), 24),
    (|x| x.get(1)?.t(), 12),
    (|x| x.narrow(2, 1, 2), 12),
    (|x| x.get(1)?.t()?.unsqueeze(1)?.broadcast_as((4, 5, 3)), 12),
    (|x| x.flatten_all()?.get(7), 1),
];

/// A load tests the links again, and so forgets those that another test made faulty.
fn sound_machine() -> VirtualGpus {
    let gpus = machine(2, GIB);
    dealt(Tower::new, 2);
    gpus
}

#[test]
fn any_view_arrives_in_one_copy_of_its_own_elements() -> Result<()> {
    let gpus = sound_machine();
    let [a, b] = devices();
    for dtype in [
        DType::U8,
        DType::F8E4M3,
        DType::BF16,
        DType::F32,
        DType::I64,
    ] {
        let whole = (wave(&[2, 3, 4]).abs()? * 100.)?.to_dtype(dtype)?;
        // candle cannot gather the elements of an 8-bit float view.
        let views = if dtype == DType::F8E4M3 {
            &VIEWS[..4]
        } else {
            &VIEWS
        };
        for (view, elements) in views {
            let sent = view(&whole.to_device(&a)?)?;
            gpus.reset();
            let arrived = transfer(&sent, &b)?;
            assert_eq!(
                (arrived.device().location(), arrived.dims()),
                (b.location(), sent.dims())
            );
            assert_eq!(
                bits(&arrived.to_device(&Device::Cpu)?),
                bits(&view(&whole)?)
            );
            let copies = gpus.report().between(0, 1);
            assert_eq!(
                (copies.count, copies.bytes),
                (1, elements * dtype.size_in_bytes() as u64)
            );
        }
    }
    Ok(())
}

#[test]
fn the_gradient_of_any_view_returns() -> Result<()> {
    let _gpus = sound_machine();
    let [a, b] = devices();
    for (view, _) in VIEWS {
        let gradient = |from: &Device, to: &Device| -> Result<Vec<u32>> {
            let whole = Var::from_tensor(&Tensor::arange(0f32, 24., from)?.reshape((2, 3, 4))?)?;
            let gradients = transfer(&view(&whole)?, to)?.sqr()?.sum_all()?.backward()?;
            Ok(bits(gradients.get(&whole).unwrap()))
        };
        assert_eq!(gradient(&a, &b)?, gradient(&Device::Cpu, &Device::Cpu)?);
    }
    Ok(())
}
