//! Where are candle's kernels called that have no path for the CPU?

use crate::flow::{At, Event, Observer, Scene};
use crate::ir::Type;
use crate::program::Def;

#[derive(Default)]
pub(crate) struct Kernels {
    pub found: Vec<At<Kernel>>,
}

pub(crate) struct Kernel {
    pub name: &'static str,
    /// Whether the call has a placed form. A method has one only on a `QTensor`.
    pub is_replaceable: bool,
}

impl Observer for Kernels {
    fn see(&mut self, event: &Event, scene: &Scene) {
        let Event::NeedsGpu { name, receiver } = *event else {
            return;
        };
        let program = scene.program;
        let field = receiver.and_then(|receiver| scene.sources[receiver].field);
        let is_of = |wanted: &dyn Fn(&str, &str) -> bool| {
            field.is_some_and(|(owner, at)| {
                let info = &program.types[owner];
                let is_wanted = |def: &Def| matches!(def, Def::Foreign { krate, name, .. } if wanted(krate, name));
                let names = |ty| matches!(ty, &Type::Path(ref path) if program.resolve(info.scope, &path.segments).iter().any(is_wanted));
                info.def.fields.get(at).is_some_and(|it| it.ty.any(&names))
            })
        };
        if !is_of(&|krate, name| krate == "shardable" && name == "QMatMul") {
            let is_replaceable = receiver.is_none() || is_of(&|_, name| name == "QTensor");
            let kernel = Kernel {
                name,
                is_replaceable,
            };
            scene.here(kernel).add_to(&mut self.found);
        }
    }
}
