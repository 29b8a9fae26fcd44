//! Operations on values from different sources.

use super::Location;

/// What an operation is for. It decides the kind of a join, never whether there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It adds, as a skip connection does.
    Sum,
    /// It multiplies projections together.
    Attention,
    /// It writes into its first operand.
    Write,
    /// Anything else.
    Other,
}

/// An operation whose operands may be on different devices.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Join {
    /// What kind of meeting it is.
    pub kind: JoinKind,
    /// The expression, in one of the type's own methods. For a join inside a helper, it is the helper's call.
    pub location: Location,
    /// Where its operator, or the name of its method or function, starts in the same file.
    pub operator: usize,
    /// The method that holds it.
    pub method: String,
    /// The operator, method or function that joins.
    pub operation: String,
    /// The operation itself, if it is inside a helper.
    pub inner: Option<Location>,
    /// The operands that hold tensors or a device, in the order of the source.
    ///
    /// One alone is a collection whose elements are apart. None means that the code could not be followed.
    pub operands: Vec<Operand>,
    /// The operand that should stay where it is while the others are bridged to it: the weight, or the latest value.
    pub target: usize,
    pub(crate) purpose: Purpose,
    /// It counts only because of something that could not be seen.
    pub(crate) is_guess: bool,
    /// If it is in a helper: the first operation there that joins, and the function that has it.
    pub(crate) within: Option<Box<(crate::ids::FnId, Join)>>,
}

impl Join {
    /// Stands for whatever code that could not be followed may join.
    pub(crate) fn unseen(reason: &str, location: Location) -> Self {
        Self {
            kind: JoinKind::Unknown,
            location,
            operator: location.start,
            method: String::new(),
            operation: reason.into(),
            inner: None,
            operands: Vec::new(),
            target: 0,
            purpose: Purpose::Other,
            is_guess: true,
            within: None,
        }
    }

    /// Where its values come from, each origin once.
    pub fn origins(&self) -> Vec<&Origin> {
        let mut origins = Vec::new();
        for origin in self.operands.iter().flat_map(|operand| &operand.origins) {
            if !origins.contains(&origin) {
                origins.push(origin);
            }
        }
        origins
    }

    /// One sentence on what meets what.
    pub fn reason(&self) -> String {
        let word = if self.operands.len() == 1 {
            " and "
        } else {
            " or "
        };
        let names: Vec<_> = (self.operands.iter())
            .map(|operand| listed(operand.origins.iter().map(Origin::describe), word))
            .collect();
        let operation = match self.operation.contains(' ') {
            true => self.operation.clone(),
            false => format!("`{}`", self.operation),
        };
        match &names[..] {
            [] => self.operation.clone(),
            [only] => format!("tensors from {only} meet in {operation}"),
            [child, given @ ..] if self.kind == JoinKind::Unrouted => format!(
                "{} reaches {child} with nothing to move it",
                listed(given.iter().cloned(), " and ")
            ),
            [first, second] if first == second => {
                format!("two values from {first} meet in {operation}")
            }
            [first, rest @ ..] => format!(
                "{first} meets {} in {operation}",
                listed(rest.iter().cloned(), " and ")
            ),
        }
    }
}

/// The first few of the distinct names, with `word` between them.
fn listed(names: impl Iterator<Item = String>, word: &str) -> String {
    let mut seen = std::collections::HashSet::new();
    let mut names: Vec<_> = names.filter(|name| seen.insert(name.clone())).collect();
    if names.len() > 4 {
        names.splice(3.., [format!("{} more", names.len() - 3)]);
    }
    names.join(word)
}

/// The kinds of join, the most telling first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum JoinKind {
    /// Projections meet in a matmul or an attention kernel, or are prepared for one.
    Attention,
    /// An earlier value meets a child's output.
    Residual,
    /// A value meets a raw parameter, or a child's weight.
    Parameter,
    /// Any other meeting: a gate, summed embeddings, a mask, labels.
    Gate,
    /// A child is called in a way that `#[shardable]` does not rewrite.
    Unrouted,
    /// Code that cannot be seen is given several tensors.
    Unknown,
}

impl JoinKind {
    /// Its stable name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Attention => "attention",
            Self::Residual => "residual",
            Self::Parameter => "param",
            Self::Gate => "gate",
            Self::Unrouted => "unrouted",
            Self::Unknown => "unknown",
        }
    }
}

/// One side of a join.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Operand {
    /// The expression. Where it has none (inside a macro, or handed to a closure by an iterator), the one around it.
    pub location: Location,
    /// What it is, which decides how it can be bridged.
    pub shape: Shape,
    /// Where it may come from.
    pub origins: Vec<Origin>,
    /// Names the one device that it is on, if there is one.
    pub(crate) device: Option<crate::ids::Src>,
    /// Nothing is known of its type.
    pub(crate) is_untyped: bool,
    /// It is a whole child that is sure to hold a tensor or a device.
    pub(crate) shows_device: bool,
    /// It is in a field that is declared opaque.
    pub(crate) is_opaque: bool,
}

impl Operand {
    /// Whether two operands of a join are on one device already.
    pub(crate) fn is_beside(&self, other: &Self) -> bool {
        self.device.is_some() && self.device == other.device
    }
}

/// The type of an operand, references aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shape {
    /// A tensor.
    Tensor,
    /// An `Option` or a `Result` of one.
    Wrapped,
    /// A vector, an array or a slice of them.
    List,
    /// A device.
    Device,
    /// A child.
    Child,
    /// Anything else that holds tensors.
    Other,
}

/// Where a value comes from.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Origin {
    /// What kind of source it is.
    pub kind: OriginKind,
    /// The argument, the path of fields under `self`, or the unknown function. `[_]` is any element.
    pub name: String,
    /// The parameter, the field or the call.
    pub location: Location,
    /// The field of the type that it is under.
    pub field: Option<usize>,
    /// It is, or is inside, an element of a collection.
    pub(crate) is_element: bool,
}

impl Origin {
    /// A noun phrase for it.
    pub fn describe(&self) -> String {
        let name = &self.name;
        match self.kind {
            OriginKind::Argument => format!("the argument `{name}`"),
            OriginKind::Output => format!("the output of `{name}`"),
            OriginKind::Parameter => format!("the tensor `{name}`"),
            OriginKind::Weight => format!("the weight `{name}`"),
            OriginKind::State => format!("the state `{name}`"),
            OriginKind::Device => format!("a value on `{name}`"),
            OriginKind::Child => format!("the child `{name}`"),
            OriginKind::Bridge => format!("a value on the device of `{name}`"),
            OriginKind::Host => "a value on the CPU".into(),
            OriginKind::Unknown => format!("the result of {name}"),
        }
    }
}

/// The kinds of source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OriginKind {
    /// An argument of the method, or a tensor in one.
    Argument,
    /// What a child returned.
    Output,
    /// A tensor field.
    Parameter,
    /// A child's weight.
    Weight,
    /// Stored state.
    State,
    /// A stored device.
    Device,
    /// A child itself.
    Child,
    /// The result of `to_device`, or of an earlier join once that is bridged.
    Bridge,
    /// `Device::Cpu`.
    Host,
    /// What unknown code returned.
    Unknown,
}
