//! The bodies of functions.

use std::ops::Range;

use super::{Name, Path, Span, Type};
use crate::routing::Route;

/// A local variable, numbered within its function.
pub(crate) type Local = u32;
/// A loop or a labelled block, numbered within its function.
pub(crate) type Label = u32;

#[derive(Debug)]
pub(crate) struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Debug)]
pub(crate) enum ExprKind {
    /// An integer, or `false` as 0.
    Integer(i64),
    /// Evaluates its operands and gives a value with no tensor: a literal or a cast.
    Plain(Vec<Expr>),
    /// Formats its operands.
    Prints(Vec<Expr>),
    /// `==`, `<` and their like, by the name of the method that they call.
    Compare(&'static str, Box<[Expr; 2]>),
    Not(Box<Expr>),
    Local(Local),
    Path(Path),
    Field(Box<Expr>, Name),
    Index(Box<[Expr; 2]>),
    Borrow(Box<Expr>),
    BorrowMut(Box<Expr>),
    Deref(Box<Expr>),
    Try(Box<Expr>),
    Tuple(Vec<Expr>),
    List(Vec<Expr>),
    Range {
        bounds: Vec<Expr>,
        from_zero: bool,
    },
    Struct {
        path: Path,
        fields: Vec<(Name, Expr)>,
        rest: Option<Box<Expr>>,
    },
    /// An operator that tensors may overload, by its sign.
    Arithmetic(Name, Box<[Expr; 2]>),
    /// `+=` and its like.
    Update(Name, Box<[Expr; 2]>),
    Assign(Box<[Expr; 2]>),
    And(Box<[Expr; 2]>),
    Or(Box<[Expr; 2]>),
    Call(Box<Expr>, Vec<Expr>),
    Method(Box<MethodCall>),
    Closure(Box<Closure>),
    /// The statements and the value.
    Block(Vec<Expr>, Option<Box<Expr>>),
    Labelled(Label, Box<Expr>),
    Let(Box<Let>),
    /// The `let` of a condition.
    Test(Box<(Pattern, Expr)>),
    /// The condition and both branches.
    If(Box<[Expr; 3]>),
    Match(Box<Expr>, Vec<Arm>),
    /// One of these, as `#[cfg]` decides.
    Either(Vec<Expr>),
    Loop(Box<Loop>),
    Break(Label, Box<Expr>),
    Continue(Label),
    Return(Box<Expr>),
    /// Panics, or returns an error.
    Fail(Vec<Expr>),
    /// `#[shardable]` has the runtime carry writes in place to all copies here.
    Carry,
    /// A macro with a familiar name, and what it does if the path does lead to that macro.
    Familiar(Box<(Path, Expr)>),
    /// A macro or syntax that cannot be seen through, with every value that it mentions.
    Unknown(Name, Vec<Expr>),
}

#[derive(Debug)]
pub(crate) struct MethodCall {
    pub receiver: Expr,
    pub name: Name,
    pub turbofish: Option<Type>,
    pub arguments: Vec<Expr>,
    /// The receiver is a variable that is declared `mut`.
    pub may_change: bool,
    pub route: Option<Route>,
    /// The arguments that `#[shardable]` leaves where they are.
    pub unmoved: Vec<usize>,
    /// The arguments whose [parts](crate::routing::parts) it moves one by one.
    pub unpacked: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct Closure {
    pub parameters: Vec<Pattern>,
    pub body: Expr,
    pub output: Type,
    /// The closure's own variables. Never empty, so the range also shows which loop or closure this one is inside.
    pub locals: Range<Local>,
    /// For `move`: each variable that it takes, and the local that holds its own copy.
    pub captures: Vec<(Local, Local)>,
}

#[derive(Debug)]
pub(crate) struct Let {
    pub pattern: Pattern,
    pub value: Expr,
    pub otherwise: Option<Expr>,
}

#[derive(Debug)]
pub(crate) struct Arm {
    pub pattern: Pattern,
    pub guard: Option<Expr>,
    pub body: Expr,
}

#[derive(Debug)]
pub(crate) struct Loop {
    pub label: Label,
    /// The pattern and the iterator of a `for`. A `while` is a `loop` around an `if`.
    pub each: Option<(Pattern, Expr)>,
    pub body: Expr,
    pub locals: Range<Local>,
}

#[derive(Debug)]
pub(crate) enum Pattern {
    Ignore,
    /// `..`
    Rest,
    Bind {
        local: Local,
        /// `ref mut`
        borrows: bool,
        /// Under `#[cfg]`, the variable that the name means when this one is compiled out.
        shadowed: Option<Local>,
        inner: Option<Box<Pattern>>,
    },
    Typed(Box<(Pattern, Type, Span)>),
    Tuple(Vec<Pattern>),
    /// Each element, and whether it stands for the rest.
    Slice(Vec<(Pattern, bool)>),
    /// A struct or a variant. Positional fields after a `..` have an empty name.
    Struct(Path, Vec<(Name, Pattern)>, Span),
    Or(Vec<Pattern>),
}
