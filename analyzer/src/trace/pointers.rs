//! Where does code get a mutable pointer into a tensor that it did not allocate?

use super::{Call, Facts, Rules, Trace, marked, marks};
use crate::flow::At;
use crate::ir;
use crate::library::{self, Effect, Function, Receiver};
use crate::program::{FnId, Program, Ty};
use crate::report::{Location, Purpose};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    /// A tensor that the traced code allocated.
    Fresh,
    /// An argument or a field.
    Given,
    /// The storage of a tensor that is not fresh, or a pointer into it, with the place where it was opened.
    Storage(Location),
}

#[derive(Default)]
struct Pointers {
    found: Vec<At<Location>>,
}

/// Each such pointer with the place where its storage was opened, and an entry that was too large to follow.
pub(crate) fn mutable(
    program: &Program,
    entries: impl Iterator<Item = FnId>,
) -> (Vec<At<Location>>, Option<FnId>) {
    let mut trace = Trace::new(program, Pointers::default());
    entries.for_each(|entry| trace.start(entry, &marked([Mark::Given])));
    (trace.rules.found, trace.unfinished)
}

impl Rules for Pointers {
    type Mark = Mark;

    fn call(trace: &mut Trace<Self>, call: &Call<Mark>) -> Option<Facts<Mark>> {
        let storage = |tensor: &Facts<Mark>| {
            let is_fresh = marks([tensor]).any(|mark| mark == Mark::Fresh)
                && marks([tensor]).all(|mark| mark != Mark::Given);
            marked((!is_fresh).then_some(Mark::Storage(call.location)))
        };
        let fresh = || marked([Mark::Fresh]);
        let [first, rest @ ..] = call.operands else {
            return None;
        };
        let is_storage = marks([first]).any(|mark| matches!(mark, Mark::Storage(_)));
        Some(match call.name {
            "storage_and_layout" => super::nested(storage(first), "0").collect(),
            "cast_mut" => {
                Self::note(trace, first, call.location);
                Facts::new()
            }
            // These give other memory, or need a mutable borrow, which a read lock does not give.
            "device" | "stream" | "len" | "to_vec" | "collect" | "as_mut_ptr"
            | "device_ptr_mut" | "read" | "read_volatile" | "read_unaligned" | "alloc"
            | "alloc_zeros" | "clone_dtoh"
                if is_storage =>
            {
                Facts::new()
            }
            "device_ptr" => first.clone(),
            // An offset does not change what a pointer points into.
            "add" | "sub" | "offset" | "wrapping_add" | "byte_add" if is_storage => first.clone(),
            // candle opens the storage of each tensor for a custom operation, the first for writing if it is in place.
            name if name.starts_with("apply_op") || name.starts_with("inplace_op") => {
                let (operation, others) = rest.split_last()?;
                let opened = if name.starts_with("apply_op") {
                    storage(first)
                } else {
                    Facts::new()
                };
                let storages = [opened].into_iter().chain(others.iter().map(storage));
                let with_layouts = storages.flat_map(|storage| [storage, Facts::new()]);
                let arguments: Vec<_> = [operation.clone()]
                    .into_iter()
                    .chain(with_layouts)
                    .collect();
                for kernel in ["cpu_fwd", "cuda_fwd"]
                    .map(|name| trace.methods(operation, name))
                    .concat()
                {
                    trace.enter(kernel, &arguments);
                }
                fresh()
            }
            _ if is_storage => return None,
            _ if matches!(
                call.row,
                Some(Function::Makes | Function::Computes(_) | Function::Concatenates)
            ) =>
            {
                fresh()
            }
            // These may give a view of a tensor, or an element of a list.
            "flatten" | "get" => first.clone(),
            name => match library::method(Receiver::Tensor, name)
                .or(library::method(Receiver::Module, name))?
            {
                Effect::Joins(Purpose::Write)
                | Effect::Describes
                | Effect::GivesDevice
                | Effect::Downloads => Facts::new(),
                Effect::Unary | Effect::Joins(_) | Effect::Applies(_) | Effect::Runs(_) => fresh(),
                _ => first.clone(),
            },
        })
    }

    fn typed(
        trace: &mut Trace<Self>,
        value: &mut Facts<Mark>,
        (written, _): (&ir::Type, &Ty),
        location: Location,
    ) {
        if matches!(written, ir::Type::MutablePointer) {
            Self::note(trace, &std::mem::take(value), location);
        }
    }
}

impl Pointers {
    fn note(trace: &mut Trace<Self>, pointer: &Facts<Mark>, location: Location) {
        for mark in marks([pointer]) {
            if let Mark::Storage(opened) = mark {
                trace.at(location, opened).add_to(&mut trace.rules.found);
            }
        }
    }
}
