//! Kernel signatures, read from PTX: the stand-in `nvcc`'s, or real PTX that a program carries.

use std::collections::HashMap;

use crate::order::Access;

/// For each parameter: what the kernel does through it, if it may be a pointer.
pub type Signature = Vec<Option<Access>>;

pub struct Module {
    kernels: HashMap<String, Signature>,
    /// Whether a kernel that is not listed is known not to exist.
    is_complete: bool,
    /// Another crate's kernel may have the name of one of candle's, and do something else.
    pub is_candles: bool,
}

impl Module {
    pub fn parse(ptx: &str) -> Self {
        let kernels: HashMap<_, _> = ptx.split(".entry ").skip(1).filter_map(kernel).collect();
        let is_complete = !kernels.is_empty() && !ptx.contains("// partial");
        Self {
            kernels,
            is_complete,
            is_candles: ptx.starts_with("// package candle-kernels\n"),
        }
    }

    /// A kernel that may exist but could not be read has no arguments to check.
    pub fn signature(&self, name: &str) -> Option<Signature> {
        let known = self.kernels.get(name).cloned();
        known.or_else(|| (!self.is_complete).then(Vec::new))
    }
}

fn kernel(entry: &str) -> Option<(String, Signature)> {
    let (name, rest) = entry.split_once('(')?;
    let (parameters, _) = rest.split_once(')')?;
    let signature = parameters.split(".param").skip(1).map(|parameter| {
        let is_wide = parameter.contains(".u64") || parameter.contains(".b64");
        let is_written = parameter.trim_end_matches([',', ' ']).ends_with(" written");
        is_wide.then_some(if is_written {
            Access::Write
        } else {
            Access::Read
        })
    });
    Some((name.trim().to_owned(), signature.collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_real_ptx() {
        let ptx = ".visible .entry scale(\n\t.param .u64 scale_param_0,\n\t\
                   .param .f32 scale_param_1\n)\n{\n\tld.param.u64 %rd1, [scale_param_0];\n}";
        let module = Module::parse(ptx);
        assert_eq!(
            module.signature("scale"),
            Some(vec![Some(Access::Read), None])
        );
        assert_eq!(module.signature("absent"), None);
    }

    #[test]
    fn a_partial_module_may_hold_any_kernel() {
        let module = Module::parse(".entry fill(.param .u64 written)\n// partial\n");
        assert_eq!(module.signature("fill"), Some(vec![Some(Access::Write)]));
        assert_eq!(module.signature("absent"), Some(vec![]));
    }
}
