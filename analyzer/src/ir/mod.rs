//! What the analysis keeps of a file.
//!
//! syn's trees cannot leave their thread, and in a macro their spans die with the invocation. This
//! form is plain data, with local variables already resolved.

mod expr;
mod walk;

pub(crate) use expr::*;

use crate::attrs::Declaration;
use crate::ids::FileId;
use crate::report::Location;

pub(crate) type Name = Box<str>;

/// A range of a file, in the units of the [`Source`](crate::lower::Source) that made it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Span {
    pub start: u32,
    pub end: u32,
    /// Where its operator or its method's name is, which in a chain of calls may be lines from the start.
    pub focus: u32,
}

impl Span {
    pub fn to(self, last: Self) -> Self {
        Self {
            start: self.start,
            end: last.end,
            focus: self.start,
        }
    }
}

impl Location {
    pub(crate) fn new(file: FileId, span: Span) -> Self {
        Self {
            file: file.index(),
            start: span.start as usize,
            end: span.end as usize,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Path {
    pub segments: Vec<Name>,
    /// The type arguments of the last segment, associated ones included. For `Fn(A) -> B`, they are `A` and `B`.
    pub arguments: Vec<Type>,
}

impl Path {
    pub fn last(&self) -> &str {
        self.segments.last().map_or("", |last| last)
    }

    /// Whether it names one kind of device, as `Device::Cpu` does.
    pub fn is_device_kind(&self) -> bool {
        matches!(&self.segments[..], [.., owner, _] if matches!(&**owner, "Device" | "DeviceLocation"))
    }
}

/// A type as written.
#[derive(Debug)]
pub(crate) enum Type {
    Path(Path),
    Reference(Box<Type>),
    Mutable(Box<Type>),
    Slice(Box<Type>),
    Tuple(Vec<Type>),
    /// `dyn` or `impl`, with its traits.
    Bounded(Vec<Path>),
    /// A function pointer, with its output.
    Function(Box<Type>),
    /// `*mut T`
    MutablePointer,
    Unknown,
}

impl Type {
    /// Whether `test` holds for this type or one inside it.
    pub fn any<'a>(&'a self, test: &impl Fn(&'a Type) -> bool) -> bool {
        test(self)
            || match self {
                Self::Path(path) => path.arguments.iter().any(|inner| inner.any(test)),
                Self::Reference(inner) | Self::Mutable(inner) | Self::Slice(inner) => {
                    inner.any(test)
                }
                Self::Tuple(members) => members.iter().any(|inner| inner.any(test)),
                Self::Bounded(_) | Self::Function(_) | Self::MutablePointer | Self::Unknown => {
                    false
                }
            }
    }

    /// Whether a `&mut` is written anywhere in this type.
    pub fn has_mutable(&self) -> bool {
        self.any(&|ty| matches!(ty, Self::Mutable(_)))
    }

    /// Whether an `Arc` or an `Rc` is written anywhere in this type.
    pub fn has_shared_pointer(&self) -> bool {
        self.names("Arc") || self.names("Rc")
    }

    /// Whether a type of this name is written anywhere in this one.
    pub fn names(&self, name: &str) -> bool {
        self.any(&|ty| matches!(ty, Self::Path(path) if path.last() == name))
    }
}

/// A type parameter or an associated type, and the traits that bound it.
#[derive(Debug)]
pub(crate) struct Generic {
    pub name: Name,
    pub bounds: Vec<Path>,
}

/// A file, an inline module, or the items inside a function.
#[derive(Debug, Default)]
pub(crate) struct Module {
    pub name: Name,
    /// The value of `#[path]` on an inline module.
    pub path: Option<String>,
    pub imports: Vec<Import>,
    pub types: Vec<TypeDef>,
    pub aliases: Vec<Alias>,
    pub traits: Vec<Trait>,
    pub impls: Vec<Impl>,
    pub functions: Vec<Function>,
    pub values: Vec<Value>,
    pub inline: Vec<Module>,
    pub outline: Vec<Outline>,
    /// Calls of macros that cannot be expanded, with the capitalised names that each mentions.
    pub macros: Vec<(Span, Vec<Name>)>,
}

impl Module {
    /// Its inline modules, and the nameless ones in the bodies of its functions.
    pub fn inner_mut(&mut self) -> impl Iterator<Item = &mut Module> {
        let in_impls = self.impls.iter_mut().flat_map(|block| &mut block.functions);
        let in_traits = self
            .traits
            .iter_mut()
            .flat_map(|block| &mut block.functions);
        let functions = self.functions.iter_mut().chain(in_impls).chain(in_traits);
        self.inline
            .iter_mut()
            .chain(functions.filter_map(|function| function.items.as_deref_mut()))
    }
}

/// A constant or a static.
#[derive(Debug)]
pub(crate) struct Value {
    pub name: Name,
    pub ty: Type,
    /// It is a `static mut`.
    pub is_mutable: bool,
}

/// `mod name;`, or an `include!` among the items.
#[derive(Debug, Default)]
pub(crate) struct Outline {
    pub name: Name,
    /// The value of `#[path]`.
    pub path: Option<String>,
    pub is_test: bool,
    pub is_included: bool,
    /// It is no error if it has no file.
    pub is_optional: bool,
    pub span: Span,
    /// The file that holds it, once that is loaded.
    pub file: Option<FileId>,
}

#[derive(Debug)]
pub(crate) struct Import {
    /// The name that it binds; none for a glob.
    pub name: Option<Name>,
    pub path: Vec<Name>,
}

#[derive(Debug)]
pub(crate) struct Alias {
    pub name: Name,
    pub generics: Vec<Generic>,
    pub target: Type,
}

/// A struct or an enum.
#[derive(Debug)]
pub(crate) struct TypeDef {
    pub name: Name,
    pub name_span: Span,
    /// The first token after its attributes.
    pub head: Span,
    pub is_public: bool,
    pub generics: Vec<Generic>,
    /// Empty for a struct.
    pub variants: Vec<Name>,
    /// The fields of every variant, in order.
    pub fields: Vec<Field>,
    pub derives: bool,
    /// The condition of the `cfg_attr` around that derive.
    pub condition: Option<Name>,
    /// Each `shard(..)` on it or on a field, with its condition.
    pub marks: Vec<(Option<Name>, Span)>,
    /// It lists its own members, so its fields need not be `Shardable`.
    pub is_manual: bool,
    pub derives_clone: bool,
    pub declarations: Vec<(Declaration, Span)>,
    /// It is declared `random`.
    pub draws: bool,
    pub allow: Vec<(Name, Span)>,
}

impl TypeDef {
    pub fn is_split(&self) -> bool {
        self.declarations
            .iter()
            .any(|(declaration, _)| *declaration == Declaration::Split)
    }

    /// Whether it has the derive or a declaration.
    pub fn has_attributes(&self) -> bool {
        self.derives || !self.declarations.is_empty()
    }

    /// Whether the type, or one of these fields, allows a lint.
    pub fn allows(&self, lint: &str, fields: impl IntoIterator<Item = usize>) -> bool {
        let fields = fields.into_iter().filter_map(|at| self.fields.get(at));
        let mut allowed = fields.flat_map(|field| &field.allow).chain(&self.allow);
        allowed.any(|(name, _)| **name == *lint)
    }
}

#[derive(Debug)]
pub(crate) struct Field {
    /// Its name, or its position in a tuple.
    pub name: Name,
    pub variant: usize,
    /// From the first token after its attributes to the end of its type.
    pub span: Span,
    pub type_span: Span,
    pub ty: Type,
    pub skip: bool,
    pub opaque: bool,
    pub follow: bool,
    pub stay: bool,
    pub apart: bool,
    /// Only its own module, and those inside that, can name it.
    pub is_private: bool,
    /// It is marked `#[from]`, so thiserror writes a conversion from its type.
    pub converts: bool,
    pub allow: Vec<(Name, Span)>,
}

#[derive(Debug)]
pub(crate) struct Trait {
    pub name: Name,
    pub name_span: Span,
    pub supertraits: Vec<Path>,
    /// Its associated types.
    pub types: Vec<Generic>,
    pub functions: Vec<Function>,
}

#[derive(Debug)]
pub(crate) struct Impl {
    /// From the first token after its attributes to the end of its type.
    pub head: Span,
    pub generics: Vec<Generic>,
    pub target: Type,
    pub of_trait: Option<Path>,
    /// Its associated types.
    pub types: Vec<(Name, Type)>,
    pub shardable: bool,
    /// The condition of the `cfg_attr` around that attribute.
    pub condition: Option<Name>,
    pub has_cfg: bool,
    pub allow: Vec<(Name, Span)>,
    pub functions: Vec<Function>,
    /// Macro calls, which may define methods.
    pub macros: Vec<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Receiver {
    None,
    Shared,
    Mutable,
}

#[derive(Debug)]
pub(crate) struct Function {
    pub name: Name,
    pub name_span: Span,
    pub is_private: bool,
    pub generics: Vec<Generic>,
    /// `self` is local 0, if there is one.
    pub receiver: Receiver,
    pub parameters: Vec<Parameter>,
    pub output: Type,
    pub body: Option<Expr>,
    pub locals: u32,
    /// The variables that are declared with a trait object in their type.
    pub erased: Vec<Local>,
    /// The items declared in its body.
    pub items: Option<Box<Module>>,
    /// Where it asks for a device's kind.
    pub kind_tests: Vec<Span>,
    /// Those of them that ask a field of `self`.
    pub stored_kind_tests: Vec<Span>,
    /// The assignments whose value `#[shardable]` would move to a child.
    pub routed_stores: Vec<Span>,
    /// Whether `#[shardable]` would rewrite any of it.
    pub has_routes: bool,
    /// What [`Source::finish`](crate::lower::Source::finish) gave for it.
    pub fingerprint: u64,
}

impl Function {
    /// Whether it takes `self`.
    pub fn is_method(&self) -> bool {
        self.receiver != Receiver::None
    }

    /// Whether it takes `&mut self`.
    pub fn changes_self(&self) -> bool {
        self.receiver == Receiver::Mutable
    }
}

#[derive(Debug)]
pub(crate) struct Parameter {
    pub name: Name,
    pub span: Span,
    pub pattern: Pattern,
    pub ty: Type,
    /// It has a shared reference whose lifetime the function's output names.
    pub is_returned: bool,
}

/// One lowered file.
#[derive(Debug, Default)]
pub(crate) struct File {
    pub module: Module,
    /// The names of methods that it calls on anything but `self`, and the last names of its paths.
    pub called: std::collections::HashSet<Name>,
    /// Those that it calls on `self`.
    pub called_on_self: std::collections::HashSet<Name>,
    /// The names of the fields that it may change after a constructor has set them.
    pub changed_fields: std::collections::HashSet<Name>,
    /// Whether it changes any tensor in place.
    pub mutates_in_place: bool,
    /// Whether it has a `*mut`: in a cast, a variable's type, a parameter or a field, or from `cast_mut`.
    pub has_mutable_pointer: bool,
    /// The crates whose macros it imports with `#[macro_use]`.
    pub macro_crates: Vec<Name>,
    /// The calls of macros that were expanded. All that one wrote has the span of its call.
    pub expansions: Vec<Span>,
    /// Macro calls that may hold modules or models and could not be read, each with the reason.
    pub unread: Vec<(Span, String)>,
}
