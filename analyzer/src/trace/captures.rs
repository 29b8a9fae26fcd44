//! What do a constructor's closures and opaque values hold?
//!
//! The loader runs a constructor once for each device, and takes each unit from one of those runs. It cannot move or
//! share what is hidden in a closure.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Call, Mark, Marks, Rules, Trace, those, types};
use crate::contract::has_cell;
use crate::flow::At;
use crate::ids::{FnId, TypeId};
use crate::ir::{self, Expr, ExprKind};
use crate::library::{self, Effect, Function, Receiver};
use crate::program::{Program, Ty, reached_from};
use crate::report::Location;

/// What a constructor has made. Most kinds go wrong if each device has a copy of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// An atomic, a lock or a cell.
    Cell,
    Variable,
    /// A tensor that is written in place.
    Written,
    Random,
    /// A tensor that is not known to be written, so copies of it are harmless.
    Tensor,
    /// A default, whose type is not known yet.
    Blank,
}

#[derive(Clone, Default)]
pub(crate) struct Captures {
    /// The fields that hide what is on a device that no plan places, each with where that comes from.
    pub devices: Vec<(usize, Location)>,
    /// The values that the layers of the type share out of sight.
    pub shared: Vec<At<Kind>>,
    /// An entry that was too large to follow.
    pub unfinished: Option<FnId>,
}

struct Made {
    at: At<Kind>,
    /// The functions that were running.
    makers: Vec<FnId>,
    is_hidden: bool,
    is_shared: bool,
}

struct Constructor {
    /// The constructors of the types that hide code, and the functions that lead to them.
    leads: BTreeSet<FnId>,
    made: Vec<Made>,
    found: HashMap<TypeId, Captures>,
}

/// Follows the constructors of each annotated type that hides code from their outermost callers, which may tell where a
/// device comes from. Many types have those in common, so one trace serves all.
pub(crate) fn all(program: &Program) -> HashMap<TypeId, Captures> {
    let hides_code = |id: &TypeId| {
        program.types[*id].is_annotated() && program.has_inside(vec![*id], Ty::hides_code)
    };
    let leads_of = |id: TypeId| {
        let callers = |callee| program.callers(callee).iter().copied();
        (id, reached_from(program.makers(id).collect(), callers))
    };
    let subjects = Vec::from_iter(program.types.indices().filter(hides_code).map(leads_of));
    let leads = BTreeSet::from_iter(subjects.iter().flat_map(|(_, own)| own).copied());
    let mut entries = Vec::from_iter(leads.clone());
    entries.sort_by_key(|lead| !program.callers(*lead).is_empty());
    let (made, found) = Default::default();
    let mut trace = Trace::new(program, Constructor { leads, made, found });
    for entry in entries {
        if trace.entered.contains(&entry) {
            continue;
        }
        let earlier = std::mem::take(&mut trace.entered);
        trace.start(entry, &Marks::new());
        if trace.unfinished.take().is_some() {
            let is_reached = |own: &HashSet<FnId>| own.iter().any(|it| trace.entered.contains(it));
            for (id, _) in subjects.iter().filter(|(_, own)| is_reached(own)) {
                trace.rules.found.entry(*id).or_default().unfinished = Some(entry);
            }
        }
        trace.entered.extend(earlier);
    }
    trace.rules.found
}

impl Rules for Constructor {
    fn call(trace: &mut Trace<Self>, call: &Call) -> Option<Marks> {
        let (name, operands) = (call.name, call.operands);
        let receivers = [
            Receiver::Tensor,
            Receiver::Device,
            Receiver::Module,
            Receiver::Builder,
        ];
        let effect = receivers
            .into_iter()
            .find_map(|receiver| library::method(receiver, name));
        let effect = effect.filter(|_| !operands.is_empty());
        if library::writes_in_place(name) && effect.is_some() {
            trace.rules.change(&operands[..1], Made::write);
        }
        // A computed value inherits only two things from its operands: their devices, and whether they are random.
        let made = &trace.rules.made;
        let is_random =
            |mark: &Mark| matches!(mark, Mark::Made(at) if made[*at].at.what == Kind::Random);
        let is_device = |mark: &Mark| matches!(mark, Mark::Placed | Mark::Unplaced(_));
        let (random, devices) = (those(operands, is_random), those(operands, is_device));
        let last = those(&operands[operands.len().saturating_sub(1)..], is_device);
        let tensor = match name {
            _ if call.owner == "Var" => Kind::Variable,
            name if library::draws(name) => Kind::Random,
            _ => Kind::Tensor,
        };
        let is_generator = matches!(name, "thread_rng" | "rng" | "from_entropy" | "from_os_rng");
        let (kind, kept) = match (call.row, effect) {
            (Some(Function::Host | Function::Builder), _) => return Some([Mark::Placed].into()),
            (Some(Function::OpensDevice), _) => {
                return Some([Mark::Unplaced(call.location)].into());
            }
            (_, Some(Effect::GivesDevice)) => return Some(&devices | &[Mark::Placed].into()),
            (Some(Function::Transfers), _) | (_, Some(Effect::Bridges)) => {
                return Some(&those(operands, |mark| !is_device(mark)) | &last);
            }
            (_, Some(Effect::Describes | Effect::TestsKind | Effect::SameDevice)) => {
                return Some(Marks::new());
            }
            (_, Some(Effect::Downloads)) => return Some(random),
            _ if matches!(name, "len" | "load") || name.starts_with("fetch_") => {
                return Some(random);
            }
            (Some(Function::Defaults), _) => (Kind::Blank, those(operands, |_| true)),
            (Some(Function::Encloses), _)
                if !call.owner.contains("Once") && !call.owner.contains("Lazy") =>
            {
                (Kind::Cell, those(operands, |_| true))
            }
            _ if call.owner.starts_with("Atomic")
                || matches!((call.owner, name), ("Arc" | "Rc", "default")) =>
            {
                (Kind::Cell, Marks::new())
            }
            _ if is_generator || call.krate == "rand" && name.starts_with("random") => {
                (Kind::Random, Marks::new())
            }
            (Some(Function::Makes), _) => (tensor, &random | &last),
            // `add` also puts a layer into a `Sequential`.
            _ if name == "add" => return None,
            (Some(Function::Computes(_) | Function::Concatenates), _)
            | (_, Some(Effect::Unary | Effect::Joins(_) | Effect::Applies(_) | Effect::Runs(_))) => {
                (tensor, &random | &devices)
            }
            _ => return None,
        };
        let mut value = &kept | &trace.make(kind, call.location);
        if let Some(id) = types(&kept).next().filter(|_| kind == Kind::Blank) {
            Self::typed(
                trace,
                &mut value,
                (&ir::Type::Unknown, &Ty::Named(id, [].into())),
                call.location,
            );
        }
        Some(value)
    }

    fn typed(
        trace: &mut Trace<Self>,
        value: &mut Marks,
        (written, ty): (&ir::Type, &Ty),
        location: Location,
    ) {
        let program = trace.program;
        let has_field = |test: &dyn Fn(&ir::Type, &Ty) -> bool| {
            let infos = program
                .named_in(ty)
                .into_iter()
                .map(|id| &program.types[id]);
            let mut fields = infos
                .filter(|info| !info.facts.weights)
                .flat_map(|info| info.typed());
            test(written, ty) || fields.any(|(field, ty)| test(&field.ty, ty))
        };
        if has_field(&has_cell) {
            trace.rules.change(std::slice::from_ref(value), |made| {
                made.at.what = if made.at.what == Kind::Blank {
                    Kind::Cell
                } else {
                    made.at.what
                }
            });
        }
        let is_builder = program.is_builder(ty);
        value.retain(|mark| match mark {
            Mark::Unplaced(_) => !is_builder && program.facts(ty).holds_any(),
            Mark::Made(at) => *ty != Ty::Plain || trace.rules.made[*at].at.what == Kind::Random,
            _ => true,
        });
        let is_known = value
            .iter()
            .any(|mark| matches!(mark, Mark::Placed | Mark::Unplaced(_)));
        let takes_gguf = program.takes_gguf(trace.frame().function);
        if is_builder || !is_known && *ty == Ty::Device && takes_gguf {
            value.insert(Mark::Placed);
        } else if !is_known && has_field(&|_, ty| ty.any(&|ty| *ty == Ty::Device)) {
            // Nothing shows where this device, or the one in these settings, comes from.
            value.insert(Mark::Unplaced(location));
        }
    }

    fn built(trace: &mut Trace<Self>, id: TypeId, fields: &[(usize, Marks)]) {
        let (program, info, function) = (
            trace.program,
            &trace.program.types[id],
            trace.frame().function,
        );
        let rules = &mut trace.rules;
        for (at, value) in fields {
            let (field, value) = (&info.def.fields[*at], std::slice::from_ref(value));
            if program.writes_in_place && is_written(program, id, &field.name) {
                rules.change(value, Made::write);
            }
            if info.is_annotated() && !field.skip && info.fields[*at].any(&Ty::hides_code) {
                rules.change(value, |made| made.is_hidden = true);
                for mark in &value[0] {
                    if let Mark::Unplaced(origin) = mark {
                        rules
                            .found
                            .entry(id)
                            .or_default()
                            .devices
                            .push((*at, *origin));
                    }
                }
            }
        }
        let values: Vec<_> = fields.iter().map(|(_, value)| value.clone()).collect();
        if info.def.is_split() {
            rules.listed(&values);
        } else if info.is_annotated() {
            // A whole value comes from one run, with all that its constructor has made.
            rules.change(&values, |made| {
                made.is_shared &= !made.makers.contains(&function)
            });
        }
        for mark in those(&values, |_| info.def.is_split()) {
            if let Mark::Made(at) = mark
                && let Made {
                    at,
                    is_hidden: true,
                    is_shared: true,
                    ..
                } = &rules.made[at]
                && !matches!(at.what, Kind::Tensor | Kind::Blank)
            {
                at.clone()
                    .add_to(&mut rules.found.entry(id).or_default().shared);
            }
        }
    }

    fn listed(&mut self, values: &[Marks]) {
        let twice = those(values, |mark| {
            values.iter().filter(|value| value.contains(mark)).count() > 1
        });
        self.change(&[twice], |made| made.is_shared = true);
    }

    fn follows(trace: &Trace<Self>, function: FnId) -> bool {
        trace.is_building()
            || trace.rules.leads.contains(&function)
            || trace.program.takes_builder(function)
    }
}

impl Made {
    fn write(&mut self) {
        if self.at.what == Kind::Tensor {
            self.at.what = Kind::Written;
        }
    }
}

impl Constructor {
    fn change(&mut self, values: &[Marks], change: impl Fn(&mut Made)) {
        for mark in values.iter().flatten() {
            if let Mark::Made(at) = mark {
                change(&mut self.made[*at]);
            }
        }
    }
}

impl Trace<'_, '_, Constructor> {
    /// Whether the running code is run again for each device.
    fn is_building(&self) -> bool {
        let program = self.program;
        let is_constructor = |function: FnId| {
            let mut owners = program.target(function).candidates().into_iter();
            program.takes_builder(function)
                || owners.any(|id| program.types[id].is_annotated() && program.builds(function, id))
                    && !program.functions[function].def.output.names("Loaded")
        };
        self.is_loading
            || self
                .running
                .iter()
                .any(|frame| is_constructor(frame.function))
    }

    fn make(&mut self, what: Kind, location: Location) -> Marks {
        if !self.is_building() || what == Kind::Tensor && !self.program.writes_in_place {
            return Marks::new();
        }
        let makers: Vec<_> = self.running.iter().map(|frame| frame.function).collect();
        let at = At::new(makers.last().copied(), location, what);
        self.rules.made.push(Made {
            at,
            makers,
            is_hidden: false,
            is_shared: false,
        });
        [Mark::Made(self.rules.made.len() - 1)].into()
    }
}

/// Whether one of a type's functions writes in place into a field of this name.
fn is_written(program: &Program, id: TypeId, field: &str) -> bool {
    let mut names_it =
        |expr: &Expr| matches!(&expr.kind, ExprKind::Field(_, name) if **name == *field);
    let mut writes = |expr: &Expr| match &expr.kind {
        ExprKind::Method(call) if library::writes_in_place(&call.name) => {
            call.receiver.any(&mut names_it)
        }
        _ => false,
    };
    (program.types[id].functions.iter()).any(|id| program.functions[*id].def.has(&mut writes))
}
