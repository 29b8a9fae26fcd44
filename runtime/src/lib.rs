//! Safe multi-GPU placement for candle models.
