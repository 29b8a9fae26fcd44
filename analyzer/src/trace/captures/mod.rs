//! What do a constructor's closures and opaque values hold?
//!
//! The loader runs a constructor once for each device, and takes each unit from one of those runs. It cannot move or
//! share what is hidden in a closure.

mod hidden;
mod tensors;

use std::collections::BTreeSet;

use self::hidden::held;
use super::{Call, Fact, Facts, Rules, Trace, closures, marked, marks, nested, types};
use crate::contract::has_cell;
use crate::flow::At;
use crate::ir;
use crate::library::{self, Function, Layer, Receiver};
use crate::program::{FnId, Program, Ty, TypeId};
use crate::report::Location;

/// A value that is wrong to have twice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// An atomic, a lock or a cell.
    Cell,
    Variable,
    /// A tensor that is written in place.
    Written,
    Random,
    /// A tensor that is not known to be written, and so may be had twice.
    Tensor,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    /// A builder, a device that follows the plan or is the CPU, or what is made on one.
    Placed,
    /// A device that no plan places, with where it comes from.
    Device(Location),
    /// A tensor on such a device.
    Table(Location),
    /// A default, whose type is not known yet.
    Blank,
    /// A generator that is seeded anew in each run.
    Generator,
    /// A `Sequential`.
    Sequence,
    /// One of the values that the constructor has made. The `holder` is the closure or the whole value that it is in.
    Made {
        value: usize,
        holder: Option<usize>,
        is_hidden: bool,
    },
}

#[derive(Default)]
pub(crate) struct Captures {
    /// Where hidden code counts on a device that no plan places, and where that comes from.
    pub devices: Vec<At<Location>>,
    /// The values that the layers of the type share out of sight.
    pub shared: Vec<At<Kind>>,
    /// An entry that was too large to follow.
    pub unfinished: Option<FnId>,
}

struct Constructor {
    subject: TypeId,
    /// Its constructors, and the functions that lead to them.
    leads: BTreeSet<FnId>,
    made: Vec<At<Kind>>,
    holders: usize,
    /// Whether the running code is in the closure that a loader was given.
    is_loading: bool,
    /// Whether it runs only once the model is loaded.
    is_hidden: bool,
    found: Captures,
}

/// Follows a type's constructors from their outermost callers, which may tell where a device comes from.
pub(crate) fn of(program: &Program, subject: TypeId, constructors: Vec<FnId>) -> Captures {
    let (mut leads, mut next) = (constructors, 0);
    while let Some(&callee) = leads.get(next) {
        let callers = program
            .callers(callee)
            .iter()
            .copied()
            .filter(|caller| !leads.contains(caller));
        leads.extend(Vec::from_iter(callers));
        next += 1;
    }
    let rules = Constructor {
        subject,
        leads: leads.iter().copied().collect(),
        made: Vec::new(),
        holders: 0,
        is_loading: false,
        is_hidden: false,
        found: Captures::default(),
    };
    let mut trace = Trace::new(program, rules);
    leads.sort_by_key(|lead| !program.callers(*lead).is_empty());
    for entry in leads {
        if !trace.entered.contains(&entry) {
            trace.start(entry, &Facts::new());
        }
    }
    Captures {
        unfinished: trace.unfinished,
        ..trace.rules.found
    }
}

impl Rules for Constructor {
    type Mark = Mark;

    fn call(trace: &mut Trace<Self>, call: &Call<Mark>) -> Option<Facts<Mark>> {
        let (name, location, operands) = (call.name, call.location, call.operands);
        let has = |wanted: Mark| marks(operands).any(|mark| mark == wanted);
        let is_closures = matches!(
            library::class(call.krate, call.owner),
            Some((library::Class::Layer(Layer::Closures), _))
        );
        let is_memo = call.owner.contains("Once") || call.owner.contains("Lazy");
        Some(match (call.row, operands) {
            (Some(Function::Host | Function::Builder), _) => marked([Mark::Placed]),
            (Some(Function::OpensDevice), _) => marked([Mark::Device(location)]),
            (Some(Function::Defaults), _) => marked([Mark::Blank]),
            (Some(Function::Encloses), _) if !is_memo => {
                &trace.make(Kind::Cell, location) | &trace.pass_on(call)
            }
            _ if call.owner.starts_with("Atomic")
                || matches!((call.owner, name), ("Arc" | "Rc", "default")) =>
            {
                trace.make(Kind::Cell, location)
            }
            (row, [closure]) if is_closures || row == Some(Function::Builds(Layer::Closures)) => {
                trace.hide(closure, true)
            }
            (_, []) if name == "seq" => {
                let (value, holder) = (usize::MAX, Some(trace.holder()));
                marked([
                    Mark::Sequence,
                    Mark::Made {
                        value,
                        holder,
                        is_hidden: true,
                    },
                ])
            }
            (_, [sequence, layer]) if has(Mark::Sequence) && matches!(name, "add" | "add_fn") => {
                let holder = marks([sequence]).find_map(|mark| match mark {
                    Mark::Made { holder, .. } => holder,
                    _ => None,
                });
                sequence | &held(&trace.hide(layer, true), |_| holder, true)
            }
            (_, [_, constructor])
                if library::method(Receiver::Loader, name).is_some()
                    && closures(constructor).next().is_some() =>
            {
                let outer = std::mem::replace(&mut trace.rules.is_loading, true);
                let model = trace.pass_on(call);
                trace.rules.is_loading = outer;
                model
            }
            (_, []) if matches!(name, "thread_rng" | "rng" | "from_entropy" | "from_os_rng") => {
                marked([Mark::Generator])
            }
            _ if call.krate == "rand" && name.starts_with("random")
                || has(Mark::Generator) && name != "clone" =>
            {
                trace.make(Kind::Random, location)
            }
            (_, [value]) if name == "device" => {
                let devices = marks([value]).filter_map(|mark| match mark {
                    Mark::Device(origin) | Mark::Table(origin) => Some(Mark::Device(origin)),
                    _ => None,
                });
                marked(devices.chain([Mark::Placed]))
            }
            _ => return trace.tensor_call(call),
        })
    }

    fn typed(
        trace: &mut Trace<Self>,
        value: &mut Facts<Mark>,
        (written, ty): (&ir::Type, &Ty),
        location: Location,
    ) {
        let program = trace.program;
        if program.is_builder(ty) {
            value.retain(|(_, fact)| !matches!(fact, Fact::Mark(Mark::Device(_) | Mark::Table(_))));
            value.extend(marked([Mark::Placed]));
        }
        let has_cells = |id: TypeId| {
            let mut fields = program.types[id]
                .def
                .fields
                .iter()
                .zip(&program.types[id].fields);
            fields.any(|(field, ty)| has_cell(&field.ty, ty))
        };
        if value.remove(&(Vec::new(), Fact::Mark(Mark::Blank)))
            && (has_cell(written, ty) || types(value).any(has_cells))
        {
            value.extend(trace.make(Kind::Cell, location));
        }
        if trace.rules.is_hidden
            || marks([&*value]).any(|mark| matches!(mark, Mark::Placed | Mark::Device(_)))
        {
            return;
        }
        // Nothing shows where this device, or the one in these settings, comes from.
        let device = marked([Mark::Device(location)]);
        let is_device = |ty: &Ty| ty.any(&|ty| *ty == Ty::Device);
        for info in ty
            .candidates()
            .into_iter()
            .map(|id| &program.types[id])
            .filter(|info| !info.facts.weights)
        {
            let fields = info
                .def
                .fields
                .iter()
                .zip(&info.fields)
                .filter(|(_, ty)| is_device(ty));
            value.extend(fields.flat_map(|(field, _)| nested(device.clone(), &field.name)));
        }
        value.extend(device.into_iter().filter(|_| is_device(ty)));
    }

    fn built(trace: &mut Trace<Self>, id: TypeId, fields: &mut [(usize, Facts<Mark>)]) {
        let (info, holder) = (&trace.program.types[id], Some(trace.holder()));
        for (at, value) in fields.iter_mut() {
            if info.is_annotated()
                && !info.def.fields[*at].skip
                && info.fields[*at].any(&Ty::hides_code)
            {
                *value = trace.hide(value, false);
            }
            // A whole value comes from one run. Another struct may only be carrying layers to their owner.
            if !info.def.is_split() {
                *value = held(
                    value,
                    |old| old.filter(|_| !info.is_annotated()).or(holder),
                    false,
                );
            }
        }
        if id == trace.rules.subject && info.def.is_split() {
            trace.find_shared(fields);
        }
    }

    fn follows(trace: &Trace<Self>, function: FnId) -> bool {
        trace.rules.is_hidden
            || trace.is_building()
            || trace.rules.leads.contains(&function)
            || trace.program.takes_builder(function)
    }
}

impl Trace<'_, '_, Constructor> {
    /// Whether the running code is run again for each device.
    fn is_building(&self) -> bool {
        let program = self.program;
        let is_constructor = |function: FnId| {
            let is_own = program
                .target(function)
                .candidates()
                .iter()
                .any(|id| program.types[*id].is_annotated() && program.builds(function, *id));
            program.takes_builder(function)
                || is_own && !program.functions[function].def.output.names("Loaded")
        };
        self.rules.is_loading
            || self
                .running
                .iter()
                .any(|(function, _)| is_constructor(*function))
    }

    fn holder(&mut self) -> usize {
        self.rules.holders += 1;
        self.rules.holders
    }

    fn make(&mut self, kind: Kind, location: Location) -> Facts<Mark> {
        if !self.is_building() || self.rules.is_hidden {
            return Facts::new();
        }
        let value = self.rules.made.len();
        self.rules.made.push(self.at(location, kind));
        marked([Mark::Made {
            value,
            holder: None,
            is_hidden: false,
        }])
    }
}
