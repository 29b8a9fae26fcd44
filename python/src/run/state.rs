//! The state of one pass.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use ruff_python_ast::Expr;
use shardable_analyzer::front_end::{Merge, Source, Trace};
use shardable_analyzer::report::Location;

use super::arguments::Arguments;
use super::nodes::{Key, Node};
use super::outcome::Outcome;
use crate::program::{Member, Program};
use crate::value::Value;

pub(super) const MAX_CALLS: usize = 40;

/// A loop's counter starts here, so that it is never taken for a position that is written in the code.
pub(super) const FIRST_COUNT: i64 = 1 << 20;

/// Which modules are kept whole.
#[derive(Clone, Copy)]
pub(crate) enum Cuts<'a> {
    /// The class is a model that was loaded with this list.
    AllBut(&'a HashSet<&'static str>),
    /// Only the class itself is looked into. Each argument and each child may be anywhere.
    OneClass,
}

/// What is known of the built model.
pub(crate) struct Built<'a> {
    /// The real class of some children, by their paths.
    pub children: HashMap<&'a str, &'static Member>,
    /// The modules that are not inside a unit, each as the parts of its path.
    pub cut: HashSet<Vec<&'a str>>,
    pub met: Vec<(Location, Vec<Source>)>,
}

/// An earlier call of a module that is cut.
pub(super) struct Call {
    pub arguments: Arguments,
    pub result: Value,
    /// A device was chosen by something that may differ in the next call.
    pub has_choice: bool,
}

/// The element that was taken from a list, by the list's address. The list is kept, so that its address is not reused.
pub(super) type Elements = HashMap<(*const Value, Key), (Rc<[Value]>, Value)>;

pub(super) struct Run<'a> {
    pub program: &'a Program,
    pub cuts: Cuts<'a>,
    pub trace: Trace,
    /// Where the root's hook puts the arguments, which is where the first unit is.
    pub main: Source,
    pub nodes: Vec<Node>,
    pub children: HashMap<(usize, Key, usize), usize>,
    /// The parts that were taken of a value, so that the same part has the same source.
    pub parts: HashMap<(Source, Key), Source>,
    pub elements: Elements,
    /// What was assigned to a module's attribute during the pass.
    pub stored: HashMap<(usize, &'static str), Value>,
    /// The modules whose `forward` is running.
    pub called: Vec<usize>,
    /// Earlier calls of cut modules, which another with arguments on the same devices will repeat.
    pub calls: HashMap<usize, Vec<Call>>,
    /// How often a device was chosen by something that may differ from call to call.
    pub choices: usize,
    /// The merges of the alternatives of one attribute, by the first. The config makes that choice once.
    pub alternatives: HashMap<usize, Merge>,
    /// The parameters that were read from outside and not yet used, each with where.
    pub weights: HashMap<Source, Location>,
    /// The changes that the last function made to its caller's variables.
    pub changes: Vec<(&'static Expr, Value)>,
    /// The functions that are running.
    pub stack: Vec<usize>,
    pub fuel: usize,
    pub outcome: Outcome,
    /// Set if the run is of a model that was really built.
    pub built: Option<Built<'a>>,
}

impl Run<'_> {
    /// Whether the pass is of a whole model, and not of one class.
    pub fn is_model(&self) -> bool {
        matches!(self.cuts, Cuts::AllBut(_))
    }
}
