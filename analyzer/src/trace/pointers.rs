//! Where does code get a mutable pointer into a tensor that it did not allocate?

use super::{Call, Mark, Marks, Rules, Trace};
use crate::flow::At;
use crate::ids::FnId;
use crate::ir;
use crate::library::{self, Effect, Function, Receiver};
use crate::program::{Program, Ty};
use crate::report::{Location, Purpose};

struct Pointers(Vec<At<Location>>);

/// Each such pointer with the place where its storage was opened, and an entry that was too large to follow.
pub(crate) fn mutable(
    program: &Program,
    entries: impl Iterator<Item = FnId>,
) -> (Vec<At<Location>>, Option<FnId>) {
    let mut trace = Trace::new(program, Pointers(Vec::new()));
    entries.for_each(|entry| trace.start(entry, &[Mark::Given].into()));
    (trace.rules.0, trace.unfinished)
}

impl Rules for Pointers {
    fn call(trace: &mut Trace<Self>, call: &Call) -> Option<Marks> {
        let storage = |tensor: &Marks| {
            let is_fresh = tensor.contains(&Mark::Fresh) && !tensor.contains(&Mark::Given);
            Marks::from_iter((!is_fresh).then_some(Mark::Storage(call.location)))
        };
        let (first, rest) = call.operands.split_first()?;
        let is_storage = first.iter().any(|mark| matches!(mark, Mark::Storage(_)));
        let effect = library::method(Receiver::Tensor, call.name)
            .or(library::method(Receiver::Module, call.name));
        let is_fresh = match call.name {
            "storage_and_layout" => return Some(storage(first)),
            "cast_mut" => {
                note(trace, first, call.location);
                false
            }
            // These give other memory, or need a mutable borrow, which a read lock does not give.
            "device" | "stream" | "len" | "to_vec" | "collect" | "as_mut_ptr"
            | "device_ptr_mut" | "read"
                if is_storage =>
            {
                false
            }
            "read_volatile" | "read_unaligned" | "alloc" | "alloc_zeros" | "clone_dtoh"
            | "start_offset" => false,
            // candle opens the storage of each tensor for a custom operation, the first for writing if it is in place.
            name if name.starts_with("apply_op") || name.starts_with("inplace_op") => {
                let (operation, others) = rest.split_last()?;
                let opened = Some(storage(first)).filter(|_| name.starts_with("apply_op"));
                let storages = [opened.unwrap_or_default()]
                    .into_iter()
                    .chain(others.iter().map(storage));
                let mut arguments = vec![operation.clone()];
                arguments.extend(storages.flat_map(|storage| [storage, Marks::new()]));
                for kernel in ["cpu_fwd", "cuda_fwd"]
                    .map(|name| trace.methods(operation, name))
                    .concat()
                {
                    trace.enter(kernel, &arguments);
                }
                true
            }
            // An offset does not change what a pointer points into.
            "device_ptr" | "add" | "sub" | "offset" | "wrapping_add" | "byte_add" if is_storage => {
                return Some(first.clone());
            }
            _ if is_storage => return None,
            _ if matches!(
                call.row,
                Some(Function::Makes | Function::Computes(_) | Function::Concatenates)
            ) =>
            {
                true
            }
            _ => match effect? {
                Effect::Joins(Purpose::Write)
                | Effect::Describes
                | Effect::GivesDevice
                | Effect::Downloads => false,
                Effect::Unary | Effect::Joins(_) | Effect::Applies(_) | Effect::Runs(_) => true,
                _ => return Some(first.clone()),
            },
        };
        Some(Marks::from_iter(is_fresh.then_some(Mark::Fresh)))
    }

    fn typed(
        trace: &mut Trace<Self>,
        value: &mut Marks,
        (written, _): (&ir::Type, &Ty),
        location: Location,
    ) {
        if matches!(written, ir::Type::MutablePointer) {
            note(trace, &std::mem::take(value), location);
        }
    }
}

fn note(trace: &mut Trace<Pointers>, pointer: &Marks, location: Location) {
    for mark in pointer {
        if let Mark::Storage(what) = *mark {
            At::new(trace.frame().function, location, what).add_to(&mut trace.rules.0);
        }
    }
}
