//! Numbers for the parts of a program. Each kind has a type of its own, so that two cannot be mixed up.

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        index_vec::define_index_type! {
            $(#[$doc])*
            pub(crate) struct $name = u32;
        }
    )*};
}

ids! {
    /// A source file.
    FileId,
    /// A module, or the body of a function that declares items.
    ScopeId,
    /// A struct, an enum or a class.
    TypeId,
    TraitId,
    ImplId,
    FnId,
    /// A source of tensors, within one evaluation.
    Src,
    /// A closure or a function as a value, within one evaluation.
    CallableId,
}

impl FileId {
    /// The file's outermost module. Those scopes come first, in the order of the files.
    pub fn scope(self) -> ScopeId {
        ScopeId::new(self.index())
    }
}
