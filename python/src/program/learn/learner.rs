//! The state of the learning of one class, and the members that several of its steps make.

use foldhash::HashMap;
use ruff_python_ast::{Expr, ExprCall, UnaryOp};

use crate::program::items::{Attribute, Class, Function, Learnt, Member, Module, Program};
use crate::program::members::{elements, entries, extend};
use crate::syntax::{brief, name_of};

const MAX_CALLS: usize = 8;

pub(super) struct Learner<'p> {
    pub program: &'p Program,
    pub class: &'static Class,
    pub learnt: Learnt,
    pub depth: usize,
    /// The calls that may still be followed.
    pub fuel: usize,
    pub is_in_loop: bool,
    /// In a branch that an argument such as `affine=False` rules out. Its parameters do not count, but its children
    /// do, since `forward` is followed into both arms.
    pub is_switched_off: bool,
}

impl Learner<'_> {
    pub(super) fn set(&mut self, name: &'static str, mut members: Vec<Member>) {
        members.retain(|member| *member != Member::Own);
        match self
            .learnt
            .attributes
            .iter_mut()
            .find(|attribute| attribute.name == name)
        {
            Some(attribute) => extend(&mut attribute.members, members),
            None => self.learnt.attributes.push(Attribute { name, members }),
        }
    }

    pub(super) fn note_change(&mut self, scope: &Scope, at: &'static Expr) {
        let change = Member::Change(
            brief(scope.module.text(at)).into(),
            scope.module.location(at),
        );
        self.set("", vec![change]);
    }

    pub(super) fn note_repeated(&mut self, members: &[Member]) {
        for member in members {
            if let Member::Module(class) = member
                && !self.learnt.repeated.contains(class)
            {
                self.learnt.repeated.push(class);
            }
        }
    }

    pub(super) fn in_loop<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.is_in_loop, true);
        let result = body(self);
        self.is_in_loop = outer;
        result
    }

    pub(super) fn in_arm<T>(&mut self, is_ruled_out: bool, body: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.is_switched_off;
        self.is_switched_off |= is_ruled_out;
        let result = body(self);
        self.is_switched_off = outer;
        result
    }

    pub(super) fn deeper(&mut self, body: impl FnOnce(&mut Self) -> Vec<Member>) -> Vec<Member> {
        if self.depth == MAX_CALLS || self.fuel == 0 {
            return vec![Member::Unresolved];
        }
        (self.depth, self.fuel) = (self.depth + 1, self.fuel - 1);
        let members = body(self);
        self.depth -= 1;
        members
    }

    /// The entries of a list of these values.
    pub(super) fn gather(&mut self, values: impl IntoIterator<Item = Vec<Member>>) -> Vec<Member> {
        let mut members = Vec::new();
        for value in values {
            let again: Vec<_> = value
                .iter()
                .filter(|it| members.contains(*it))
                .cloned()
                .collect();
            self.note_repeated(&again);
            extend(&mut members, value);
        }
        members
    }
}

/// One function's variables.
#[derive(Clone)]
pub(super) struct Scope {
    pub module: &'static Module,
    /// `None` for the value of a global or of a class's variable.
    pub function: Option<Function>,
    pub locals: HashMap<&'static str, Vec<Member>>,
    /// The parameters that are known to be true or false.
    pub flags: HashMap<&'static str, bool>,
    pub returned: Vec<Member>,
}

impl Scope {
    pub(super) fn new(module: &'static Module, function: Option<Function>) -> Self {
        Self {
            module,
            function,
            locals: HashMap::default(),
            flags: HashMap::default(),
            returned: Vec::new(),
        }
    }

    pub(super) fn flag(&self, expr: &Expr) -> Option<bool> {
        match expr {
            Expr::BooleanLiteral(it) => Some(it.value),
            Expr::UnaryOp(it) if it.op == UnaryOp::Not => self.flag(&it.operand).map(|it| !it),
            _ => self.flags.get(name_of(expr)?).copied(),
        }
    }

    pub(super) fn is_own(&self, expr: &Expr) -> bool {
        name_of(expr)
            .and_then(|name| self.locals.get(name))
            .is_some_and(|it| it.contains(&Member::Own))
    }
}

pub(super) fn list(members: Vec<Member>) -> Vec<Member> {
    Vec::from_iter((!members.is_empty()).then_some(Member::List(members)))
}

/// An entry of a dict.
pub(super) fn entry(name: Option<&'static str>, members: Vec<Member>) -> Vec<Member> {
    match name {
        Some(name) if !members.is_empty() => vec![Member::Named(name, members)],
        _ => members,
    }
}

/// What these give for a name, or for any key.
pub(super) fn item(members: Vec<Member>, name: Option<&str>) -> Vec<Member> {
    let mut found = Vec::new();
    extend(
        &mut found,
        elements(&entries(members), name).into_iter().cloned(),
    );
    found
}

/// A buffer's member. A non-persistent scalar gets none: left on the CPU, it mixes with any device.
pub(super) fn buffer(module: &Module, value: Option<&Expr>, is_persistent: bool) -> Vec<Member> {
    let made = value
        .and_then(Expr::as_call_expr)
        .filter(|call| module.text(&*call.func) == "torch.tensor");
    let is_number = |it: &Expr| matches!(it, Expr::NumberLiteral(_) | Expr::BinOp(_));
    match made.and_then(|call| call.arguments.args.first()) {
        Some(first) if is_number(first) && !is_persistent && !module.text(first).contains('[') => {
            Vec::new()
        }
        _ => vec![Member::Buffer { is_persistent }],
    }
}

pub(super) fn unknown(module: &Module, call: &ExprCall) -> Vec<Member> {
    vec![Member::Unknown(
        brief(module.text(&*call.func)).into(),
        module.location(call),
    )]
}
