//! What the methods of split types do with their children, as `#[shardable]` recorded it.

use crate::visit::short_name;

/// The methods of one impl.
pub struct Methods {
    /// The type's full name, or its short one if the impl is generic.
    pub owner: fn() -> &'static str,
    /// The module that the impl is in.
    pub module: &'static str,
    /// Where the impl starts, to put several in a stable order.
    pub line: u32,
    /// Whether any asks a stored device if it is a CPU or a GPU.
    pub asks_device_kind: bool,
    /// Those that use a field.
    pub methods: &'static [Method],
}

inventory::collect!(Methods);

/// A generic split type. It has no one full name, so its impls know only its short one.
pub struct GenericType {
    /// The module that defines it.
    pub module: &'static str,
    /// Its short name.
    pub name: &'static str,
}

inventory::collect!(GenericType);

impl GenericType {
    /// Whether it is the type of its name that an impl in `module` means: none is defined nearer to that.
    fn is_meant_in(&self, module: &str) -> bool {
        let nearness = |other: &Self| {
            let common = other
                .module
                .split("::")
                .zip(module.split("::"))
                .take_while(|(a, b)| a == b);
            (common.count(), other.module == module)
        };
        let mut namesakes = inventory::iter::<Self>().filter(|other| other.name == self.name);
        namesakes.all(|other| nearness(other) <= nearness(self))
    }
}

/// One method.
pub struct Method {
    /// Its name.
    pub name: &'static str,
    /// Its uses of `self`, in order.
    pub uses: &'static [Use],
    /// What it passes to children from under `self`.
    pub loans: &'static [Loan],
}

/// Something under `self`, or a view of all of it, that is an argument of a routed call.
pub struct Loan {
    /// The named fields that lead to it, and the element if the code names one.
    pub from: &'static [&'static str],
    /// See `from`.
    pub element: Option<isize>,
    /// Whether it is not that place, but what a method with no arguments gives of it.
    pub is_by_getter: bool,
    /// The same for the callee.
    pub to: &'static [&'static str],
    /// See `to`.
    pub to_element: Option<isize>,
}

/// One use of something under `self`.
pub struct Use {
    /// What is done with it.
    pub kind: UseKind,
    /// The named fields that lead to it, or the name of the method.
    pub path: &'static [&'static str],
    /// The element of a list that is meant, if the code names one; -1 is the last.
    pub element: Option<isize>,
    /// The innermost loop around it; 0 outside any.
    pub in_loop: usize,
}

/// What a [`Use`] does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UseKind {
    /// A routed call.
    Call,
    /// A routed call with no arguments, which may hand out a weight.
    Get,
    /// A routed call with no arguments and no result.
    Signal,
    /// Anything else.
    Read,
    /// A call of another method of `self`.
    Method,
}

/// The methods of a type, from all its impls.
pub(crate) fn methods_of(type_name: &str) -> Vec<&'static Method> {
    let mut impls: Vec<_> = impls_of(type_name).collect();
    impls.sort_by_key(|methods| {
        (
            methods.line,
            methods.methods.first().map(|method| method.name),
        )
    });
    impls
        .into_iter()
        .flat_map(|methods| methods.methods)
        .collect()
}

/// Whether a type decides something for all its children by the kind of one device.
pub(crate) fn asks_device_kind(type_name: &str) -> bool {
    impls_of(type_name).any(|methods| methods.asks_device_kind)
}

fn impls_of(type_name: &str) -> impl Iterator<Item = &'static Methods> {
    let (path, name) = (
        type_name.split('<').next().unwrap_or(type_name),
        short_name(type_name),
    );
    // A type that is defined in a function has the function's name between its module's and its own.
    let is_around = |module: &str| {
        path.strip_prefix(module)
            .is_some_and(|rest| rest.starts_with("::"))
    };
    let namesakes = inventory::iter::<GenericType>()
        .filter(|generic| generic.name == name && is_around(generic.module));
    let generic = namesakes
        .max_by_key(|generic| generic.module.len())
        .filter(|_| path != type_name);
    inventory::iter::<Methods>().filter(move |methods| match (methods.owner)() {
        owner if owner == name => {
            generic.is_some_and(|generic| generic.is_meant_in(methods.module))
        }
        owner => owner == type_name,
    })
}
