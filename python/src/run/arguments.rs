//! The arguments of a call in `forward`.

use ruff_python_ast::Stmt;
use shardable_analyzer::front_end::Source;

use crate::program::Class;
use crate::syntax::name_of;
use crate::value::{Operand, Value};

/// The field of a record that stands for all those whose names are not known.
pub(super) const REST: &str = "*";

/// The field of `**kwargs` that stands for whatever else the outermost caller gave.
pub(super) const GIVEN: &str = "**";

/// The name of an argument that stands for any number of positional ones.
pub(super) const SPREAD: &str = "*args";

#[derive(Clone, Default)]
pub(super) struct Arguments {
    pub positional: Vec<Operand>,
    pub named: Vec<(&'static str, Operand)>,
}

impl Arguments {
    pub fn of(values: impl IntoIterator<Item = Value>) -> Self {
        Self {
            positional: values.into_iter().map(Operand::loose).collect(),
            named: Vec::new(),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Operand> {
        self.positional
            .iter()
            .chain(self.named.iter().map(|(_, operand)| operand))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        let named = self.named.iter_mut().map(|(_, operand)| operand);
        self.positional
            .iter_mut()
            .chain(named)
            .map(|operand| &mut operand.value)
    }

    pub fn value(&self, position: usize) -> Value {
        self.positional
            .get(position)
            .map_or(Value::Plain, |it| it.value.clone())
    }

    pub fn sources(&self) -> Vec<Source> {
        let mut sources = Vec::new();
        self.all()
            .for_each(|operand| operand.value.sources(&mut sources));
        sources
    }

    pub fn find(&self, name: &str, position: usize) -> Option<&Operand> {
        let named = self.named.iter().find(|(known, _)| *known == name);
        named
            .map(|(_, operand)| operand)
            .or(self.positional.get(position))
    }
}

/// The device that an argument names.
pub(super) fn told_device(arguments: &Arguments) -> Option<Source> {
    arguments.all().find_map(|operand| match operand.value {
        Value::Device(source) => Some(source),
        Value::Text("cpu") => Some(Source::HOST),
        _ => None,
    })
}

/// A dataclass or a dict of these arguments, with its fields in the order in which the class declares them.
pub(super) fn record(class: Option<&'static Class>, arguments: Arguments) -> Value {
    let lineage: Vec<_> = class.into_iter().flat_map(Class::lineage).collect();
    let declared = lineage
        .iter()
        .rev()
        .flat_map(|class| &class.def.body)
        .filter_map(Stmt::as_ann_assign_stmt);
    let declared: Vec<&str> = declared
        .filter_map(|field| name_of(&field.target))
        .collect();
    let names = declared.iter().copied().chain(std::iter::repeat(REST));
    let given = names.zip(arguments.positional).chain(arguments.named);
    let mut fields: Vec<_> = given.map(|(name, operand)| (name, operand.value)).collect();
    fields.sort_by_key(|(name, _)| declared.iter().position(|known| known == name));
    Value::Record(fields.into())
}
