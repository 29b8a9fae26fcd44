//! The text of each stand-in.

/// One item of the module that stands in for `shardable`.
pub struct StandIn {
    pub name: &'static str,
    /// The crate of candle that it needs, which its text calls `CANDLE`.
    pub needs: Option<&'static str>,
    pub items: &'static [&'static str],
}

pub const CORE: Option<&str> = Some("candle-core");

pub const ALL: [StandIn; 8] = [
    StandIn {
        name: "nn",
        needs: Some("candle-nn"),
        items: &["pub use CANDLE as nn;"],
    },
    StandIn {
        name: "gguf",
        needs: CORE,
        items: &["pub(super) use super::shardable as gguf;"],
    },
    StandIn {
        name: "QMatMul",
        needs: CORE,
        items: &["pub use CANDLE::quantized::QMatMul;"],
    },
    StandIn {
        name: "Shardable",
        needs: None,
        items: &["pub trait Shardable {}", "impl<T: ?Sized> Shardable for T {}"],
    },
    StandIn {
        name: "transfer",
        needs: CORE,
        items: &["\
pub fn transfer(tensor: &CANDLE::Tensor, device: &CANDLE::Device) -> CANDLE::Result<CANDLE::Tensor> {
    tensor.to_device(device)
}"],
    },
    StandIn {
        name: "device_of_opaque",
        needs: CORE,
        items: &["\
pub fn device_of_opaque<T>(_: &T, otherwise: &CANDLE::Device) -> CANDLE::Device {
    otherwise.clone()
}"],
    },
    StandIn {
        name: "PlacedContent",
        needs: CORE,
        items: &[
            "\
pub trait PlacedContent: std::borrow::Borrow<CANDLE::quantized::gguf_file::Content> {
    fn placed_tensor<R: std::io::Read + std::io::Seek>(
        &self,
        reader: &mut R,
        name: &str,
        device: &CANDLE::Device,
    ) -> CANDLE::Result<CANDLE::quantized::QTensor> {
        self.borrow().tensor(reader, name, device)
    }
}",
            "impl PlacedContent for CANDLE::quantized::gguf_file::Content {}",
        ],
    },
    StandIn {
        name: "PlacedQTensor",
        needs: CORE,
        items: &[
            "\
pub trait PlacedQTensor: std::borrow::Borrow<CANDLE::quantized::QTensor> {
    fn dequantize_placed(&self, device: &CANDLE::Device) -> CANDLE::Result<CANDLE::Tensor> {
        self.borrow().dequantize(device)
    }
}",
            "impl PlacedQTensor for CANDLE::quantized::QTensor {}",
        ],
    },
];

/// What only a mixture of experts needs of those. It is added to them, since an earlier fix may have written them.
pub struct Addition {
    /// The word that asks for it.
    pub name: &'static str,
    /// What shows the line that it goes into, and the text there that it replaces.
    pub line: &'static str,
    pub old: &'static str,
    pub new: &'static str,
}

pub const ADDITIONS: [Addition; 2] = [
    Addition {
        name: "placed_moe_gemm",
        line: "pub use",
        old: " as nn;",
        new: "\
::{moe::moe_gemm as placed_moe_gemm, moe::moe_gemm_gguf as placed_moe_gemm_gguf, *};
pub(super) use super::shardable as nn;",
    },
    Addition {
        name: "indexed_moe_forward_placed",
        line: "pub trait PlacedQTensor",
        old: "::quantized::QTensor> {",
        new: "\
::quantized::QTensor> {
    fn indexed_moe_forward_placed(
        &self,
        input: &CANDLE::Tensor,
        ids: &CANDLE::Tensor,
    ) -> CANDLE::Result<CANDLE::Tensor> {
        self.borrow().indexed_moe_forward(input, ids)
    }",
    },
];
