//! What a field needs before its owner can derive `Shardable`.

use crate::edit::range;
use crate::ir::{self, Type};
use crate::library;
use crate::program::{Def, Program, ScopeId, TraitId, Ty, TypeId};

/// How the derive can treat a field.
pub(super) enum Treatment {
    /// It is visited, once these are `Shardable`.
    Visit(Needs),
    /// It holds no tensor, and is not `Shardable`.
    Skip,
    /// It may hold tensors, and cannot be made `Shardable`.
    Opaque,
}

#[derive(Default)]
pub(super) struct Needs {
    pub types: Vec<TypeId>,
    /// Traits that need `Shardable` as a supertrait.
    pub traits: Vec<TraitId>,
}

/// What stands directly around a type.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Around {
    /// `Arc` or `Rc`, which are copied on write and so need a sized type.
    Shared,
    Other,
}

/// How many aliases deep a type is followed.
const MAX_DEPTH: usize = 32;

/// `text` is that of the type's file.
pub(super) fn treatment(program: &Program, id: TypeId, at: usize, text: &str) -> Treatment {
    let info = &program.types[id];
    let field = &info.def.fields[at];
    let written = &text[range(field.type_span)];
    let takes_tensor = written
        .split_whitespace()
        .collect::<String>()
        .contains("dynFn(&Tensor)");
    let mut reader = Reader {
        program,
        takes_tensor,
        needs: Needs::default(),
        depth: 0,
    };
    let is_possible = reader.can_visit(&field.ty, info.scope, &info.def.generics, Around::Other);
    let is_ready = is_possible
        && reader
            .needs
            .types
            .iter()
            .all(|id| program.types[*id].is_shardable)
        && reader.needs.traits.is_empty();

    let holds_nothing = !program.facts(&info.fields[at]).holds_any();
    // `#[shardable]` requires each type parameter to be `Shardable`, even one that holds no tensor.
    let is_generic = info.fields[at].any(&|ty| matches!(ty, Ty::Parameter(..)));
    match holds_nothing {
        // An opaque field stays opaque, unless the types in it have since become `Shardable`.
        _ if field.opaque && (!is_ready || reader.needs.types.is_empty()) => Treatment::Opaque,
        true if is_generic && is_possible => Treatment::Visit(reader.needs),
        true if !is_ready => Treatment::Skip,
        _ if is_possible => Treatment::Visit(reader.needs),
        _ => Treatment::Opaque,
    }
}

struct Reader<'a, 'p> {
    program: &'a Program<'p>,
    /// Whether the field is a closure of one tensor, the one kind that is `Shardable`.
    takes_tensor: bool,
    needs: Needs,
    depth: usize,
}

impl<'p> Reader<'_, 'p> {
    fn can_visit(
        &mut self,
        written: &'p Type,
        scope: ScopeId,
        generics: &'p [ir::Generic],
        around: Around,
    ) -> bool {
        let mut all = |parts: &'p [Type]| {
            parts
                .iter()
                .all(|part| self.can_visit(part, scope, generics, Around::Other))
        };
        match written {
            Type::Reference(inner) | Type::Mutable(inner) => all(std::slice::from_ref(inner)),
            Type::Slice(inner) => around != Around::Shared && all(std::slice::from_ref(inner)),
            Type::Tuple(members) => members.len() <= 8 && all(members),
            Type::Bounded(bounds) => self.can_visit_object(bounds, scope, around),
            Type::Path(path) => match &path.segments[..] {
                [first, ..] if &**first == "Self" => true,
                [first, ..]
                    if let Some(generic) =
                        generics.iter().find(|generic| generic.name == *first) =>
                {
                    // `#[shardable]` bounds the parameter, and generic callers meet that bound through their trait.
                    self.can_visit_object(&generic.bounds, scope, Around::Other);
                    true
                }
                segments => {
                    self.program
                        .resolve(scope, segments)
                        .into_iter()
                        .all(|def| match def {
                            Def::Foreign { krate, name, .. } if path.arguments.is_empty() => {
                                let is_shardable = match library::class(krate, name) {
                                    Some((class, is_movable)) => {
                                        is_movable || matches!(class, library::Class::Layer(_))
                                    }
                                    None => false,
                                };
                                is_shardable && !(name == "str" && around == Around::Shared)
                            }
                            Def::Foreign { krate, name, .. } => {
                                self.can_visit_container(krate, name, path, scope, generics)
                            }
                            def => {
                                self.can_visit_own(&def, around)
                                    && path.arguments.iter().all(|part| {
                                        self.can_visit(part, scope, generics, Around::Other)
                                    })
                            }
                        })
                }
            },
            Type::Function(_) | Type::MutablePointer | Type::Unknown => false,
        }
    }

    fn can_visit_own(&mut self, def: &Def<'p>, around: Around) -> bool {
        match *def {
            Def::Type(id) => {
                let info = &self.program.types[id];
                self.needs.types.push(id);
                info.is_shardable || !self.program.is_expanded(info.file, info.def.head)
            }
            Def::Alias(scope, alias) => {
                self.depth += 1;
                self.depth < MAX_DEPTH
                    && self.can_visit(&alias.target, scope, &alias.generics, around)
            }
            // A function or a module may share the type's name.
            Def::Function(_) | Def::Module(_) | Def::Value(..) => true,
            _ => false,
        }
    }

    fn can_visit_container(
        &mut self,
        krate: &str,
        name: &str,
        path: &'p ir::Path,
        scope: ScopeId,
        generics: &'p [ir::Generic],
    ) -> bool {
        let (inner, around) = match (name, &path.arguments[..]) {
            _ if !krate.is_empty() && !library::is_std(krate) => return false,
            ("PhantomData", _) => return true,
            ("Arc" | "Rc", [inner]) => (inner, Around::Shared),
            (
                "Option" | "Box" | "Vec" | "VecDeque" | "Mutex" | "RwLock" | "RefCell" | "OnceCell"
                | "OnceLock",
                [inner],
            )
            | ("HashMap" | "BTreeMap", [_, inner, ..]) => (inner, Around::Other),
            _ => return false,
        };
        self.can_visit(inner, scope, generics, around)
    }

    fn can_visit_object(&mut self, bounds: &'p [ir::Path], scope: ScopeId, around: Around) -> bool {
        let Some(main) = bounds
            .iter()
            .find(|bound| !matches!(bound.last(), "Send" | "Sync"))
        else {
            return false;
        };
        match self.program.resolve(scope, &main.segments)[..] {
            [Def::Trait(id)] if around != Around::Shared && !self.program.traits[id].is_open => {
                self.needs.traits.push(id);
                self.needs
                    .types
                    .extend(&self.program.traits[id].implementors);
                true
            }
            [
                Def::Foreign {
                    name: "Module" | "ModuleT",
                    ..
                },
            ] => true,
            [Def::Foreign { name: "Fn", .. }] => self.takes_tensor,
            _ => false,
        }
    }
}
