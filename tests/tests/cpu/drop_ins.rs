//! `shardable::nn` gives candle-nn's results.

use candle_core::{Module, Result};
use candle_nn::{GRUConfig, RNN, VarBuilder};
use shardable::{Loader, MaxMemory, Place, nn};
use shardable_tests::exposed::{Recurrent, reversed};
use shardable_tests::quantized::wave;
use shardable_tests::toy::{bits, checkpoint, pinned, plain};

#[test]
fn norms_and_recurrent_layers_match_resident_or_offloaded() -> Result<()> {
    let theirs = |vb: VarBuilder| {
        Ok((
            candle_nn::group_norm(2, 4, 1e-5, vb.pp("norm"))?,
            candle_nn::lstm(6, 5, reversed(), vb.pp("lstm"))?,
            candle_nn::gru(5, 3, GRUConfig::default_no_bias(), vb.pp("gru"))?,
        ))
    };
    let (folder, input) = (checkpoint(theirs), wave(&[2, 4, 6]));
    let (norm, lstm, gru) = plain(&folder, theirs);
    let sequence = lstm.states_to_tensor(&lstm.seq(&norm.forward(&input)?)?)?;
    let expected = bits(&gru.seq(&sequence)?[3].h);

    assert_eq!(
        bits(&plain(&folder, Recurrent::new).forward(&input)?),
        expected
    );
    for place in [Place::Cpu, Place::Disk] {
        let budgets = MaxMemory::new().cpu(1 << 20).disk(1 << 20);
        let model = pinned(&folder, Recurrent::new, |_| place)
            .max_memory(budgets)
            .load(Recurrent::new)
            .unwrap();
        assert_eq!(model.plan().units().len(), 3);
        assert_eq!(bits(&model.forward(&input)?), expected);
    }
    Ok(())
}

#[test]
fn a_group_norm_is_built_from_tensors_as_candles_is() -> Result<()> {
    let (weight, bias, input) = (wave(&[4]), wave(&[1, 4, 1]).cos()?, wave(&[2, 4, 6]));
    let theirs = candle_nn::GroupNorm::new(weight.clone(), bias.clone(), 4, 2, 1e-3)?;
    let ours = nn::GroupNorm::new(weight.clone(), bias.clone(), 4, 2, 1e-3)?;
    assert_eq!(bits(&ours.forward(&input)?), bits(&theirs.forward(&input)?));
    assert!(nn::GroupNorm::new(weight, bias, 4, 3, 1e-3).is_err());
    Ok(())
}

#[test]
fn a_dense_linear_matches() -> Result<()> {
    let theirs = |vb: VarBuilder| candle_nn::linear(6, 5, vb.pp("layer"));
    let (folder, input) = (checkpoint(theirs), wave(&[2, 4, 6]));
    let ours = Loader::open(&folder)
        .unwrap()
        .load(|vb| nn::linear(6, 5, vb.pp("layer")))
        .unwrap();
    assert_eq!(
        bits(&ours.forward(&input)?),
        bits(&plain(&folder, theirs).forward(&input)?)
    );
    Ok(())
}
