//! What a field needs before its owner can derive `Shardable`.

use crate::edit::range;
use crate::ids::{ScopeId, TraitId, TypeId};
use crate::ir::{self, Type};
use crate::library;
use crate::program::{Def, Program, Ty};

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

/// How many aliases are followed in one field's type.
const MAX_ALIASES: usize = 32;

/// `text` is that of the type's file.
pub(super) fn treatment(program: &Program, id: TypeId, at: usize, text: &str) -> Treatment {
    let info = &program.types[id];
    let field = &info.def.fields[at];
    let written: String = text[range(field.type_span)].split_whitespace().collect();
    let mut reader = Reader {
        program,
        takes_tensor: written.contains("dynFn(&Tensor)"),
        scope: info.scope,
        generics: &info.def.generics,
        needs: Needs::default(),
        aliases: 0,
    };
    let is_possible = reader.can_visit(&field.ty, false);
    let Needs { types, traits } = &reader.needs;
    let is_ready =
        is_possible && traits.is_empty() && types.iter().all(|id| program.types[*id].is_shardable);

    let holds_nothing = !program.facts(&info.fields[at]).holds_any();
    // `#[shardable]` requires each type parameter to be `Shardable`, even one that holds no tensor.
    let is_generic = info.fields[at].any(&|ty| matches!(ty, Ty::Parameter(..)));
    match holds_nothing {
        // An opaque field stays opaque, unless the types in it have since become `Shardable`.
        _ if field.opaque && (!is_ready || types.is_empty()) => Treatment::Opaque,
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
    /// Where the type that is being read is written.
    scope: ScopeId,
    generics: &'p [ir::Generic],
    needs: Needs,
    aliases: usize,
}

impl<'p> Reader<'_, 'p> {
    /// `is_shared` holds directly inside an `Arc` or an `Rc`, which are copied on write and so need a sized type.
    fn can_visit(&mut self, written: &'p Type, is_shared: bool) -> bool {
        match written {
            Type::Reference(inner) | Type::Mutable(inner) => self.can_visit(inner, false),
            Type::Slice(inner) => !is_shared && self.can_visit(inner, false),
            Type::Tuple(members) => members.len() <= 8 && self.can_visit_all(members),
            Type::Bounded(bounds) => self.can_visit_object(bounds, is_shared),
            Type::Path(path) => match &path.segments[..] {
                [first, ..] if &**first == "Self" => true,
                [first, ..]
                    if let Some(generic) = self.generics.iter().find(|it| it.name == *first) =>
                {
                    // `#[shardable]` bounds the parameter, and generic callers meet that bound through their trait.
                    self.can_visit_object(&generic.bounds, false);
                    true
                }
                segments => (self.program.resolve(self.scope, segments).into_iter())
                    .all(|def| self.can_visit_named(def, &path.arguments, is_shared)),
            },
            Type::Function(_) | Type::MutablePointer | Type::Unknown => false,
        }
    }

    fn can_visit_all(&mut self, types: &'p [Type]) -> bool {
        types.iter().all(|ty| self.can_visit(ty, false))
    }

    fn can_visit_named(&mut self, def: Def<'p>, arguments: &'p [Type], is_shared: bool) -> bool {
        match def {
            Def::Foreign { name: "str", .. } if is_shared => false,
            Def::Foreign { krate, name, .. } if arguments.is_empty() => library::class(krate, name)
                .is_some_and(|(class, is_movable)| {
                    is_movable || matches!(class, library::Class::Layer(_))
                }),
            Def::Foreign { krate, name, .. } => {
                (krate.is_empty() || library::is_std(krate))
                    && self.can_visit_container(name, arguments)
            }
            Def::Type(id) => {
                let info = &self.program.types[id];
                self.needs.types.push(id);
                (info.is_shardable || !self.program.is_expanded(info.file, info.def.head))
                    && self.can_visit_all(arguments)
            }
            Def::Alias(scope, alias) => {
                let outer = (self.scope, self.generics);
                (self.scope, self.generics) = (scope, &alias.generics);
                self.aliases += 1;
                let can = self.aliases < MAX_ALIASES && self.can_visit(&alias.target, is_shared);
                (self.scope, self.generics) = outer;
                can && self.can_visit_all(arguments)
            }
            // A function or a module may share the type's name.
            other => matches!(other, Def::Function(_) | Def::Module(_) | Def::Value(..)),
        }
    }

    fn can_visit_container(&mut self, name: &str, arguments: &'p [Type]) -> bool {
        match (name, arguments) {
            ("PhantomData", _) => true,
            ("Arc" | "Rc", [inner]) => self.can_visit(inner, true),
            ("Option" | "Box" | "Vec" | "VecDeque", [inner])
            | ("Mutex" | "RwLock" | "RefCell" | "OnceCell" | "OnceLock", [inner])
            | ("HashMap" | "BTreeMap", [_, inner, ..]) => self.can_visit(inner, false),
            _ => false,
        }
    }

    fn can_visit_object(&mut self, bounds: &'p [ir::Path], is_shared: bool) -> bool {
        let is_main = |bound: &&ir::Path| !matches!(bound.last(), "Send" | "Sync");
        let Some(main) = bounds.iter().find(is_main) else {
            return false;
        };
        match self.program.resolve(self.scope, &main.segments)[..] {
            [Def::Trait(id)] if !is_shared && !self.program.traits[id].is_open => {
                let implementors = &self.program.traits[id].implementors;
                self.needs.traits.push(id);
                self.needs.types.extend(implementors);
                true
            }
            [Def::Foreign { name: "Fn", .. }] => self.takes_tensor,
            [Def::Foreign { name, .. }] => matches!(name, "Module" | "ModuleT"),
            _ => false,
        }
    }
}
