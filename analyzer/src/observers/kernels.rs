//! Where are candle's kernels called that have no path for the CPU?

use crate::flow::{At, Event, Observer, Scene};
use crate::ir::{Expr, ExprKind};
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
        let defs = field.and_then(|(owner, at)| {
            let info = &program.types[owner];
            Some(program.defs_in(info.scope, &info.def.fields.get(at)?.ty))
        });
        let names = defs.iter().flatten().filter_map(|def| match def {
            Def::Foreign { krate, name, .. } => Some((*krate, *name)),
            _ => None,
        });
        let names = Vec::from_iter(names);
        if !names.contains(&("shardable", "QMatMul")) {
            // A `QMatMul` that is made of the field has the field's source.
            let mut running = scene
                .running
                .iter()
                .map(|(id, _)| program.functions[*id].def);
            let is_tensor = names.iter().any(|it| it.1 == "QTensor")
                && !running.any(|def| def.has(names_matmul));
            let is_replaceable = receiver.is_none() || is_tensor;
            let kernel = Kernel {
                name,
                is_replaceable,
            };
            scene.here(kernel).add_to(&mut self.found);
        }
    }
}

fn names_matmul(expr: &Expr) -> bool {
    matches!(&expr.kind, ExprKind::Path(path) if path.segments.iter().any(|it| &**it == "QMatMul"))
}
