//! Models as they are written for one device.

pub mod decoder;
pub mod fusion;
pub mod packed;
pub mod parts;
pub mod serving;
pub mod unet;
