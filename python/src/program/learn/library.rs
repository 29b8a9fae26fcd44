//! What the calls of torch, transformers and Python's own library give in `__init__`. Their code is not read.

use ruff_python_ast::ExprCall;

use super::learner::{Learner, Scope, buffer, entry, list, unknown};
use crate::program::items::{Given, Member, Symbol};
use crate::program::members::{COMPUTED, entries};
use crate::syntax::{last_of, lists};
use crate::torch::{self, Layer};
use crate::transformers;

impl Learner<'_> {
    pub(super) fn of_torch(
        &mut self,
        scope: &mut Scope,
        path: &str,
        given: &Given,
        call: &'static ExprCall,
    ) -> Vec<Member> {
        let name = last_of(path);
        match name {
            "Parameter" if self.is_switched_off => Vec::new(),
            "Parameter" | "UninitializedParameter" => vec![Member::Parameter],
            "Buffer" => buffer(
                scope.module,
                call.arguments.args.first(),
                !given.is_off(("persistent", 1, true)),
            ),
            "skip_init" => self.apply(scope, given.first(), &given.rest(), call),
            "weight_norm" | "spectral_norm" => {
                let renamed = |layer| match layer {
                    Member::Layer { name, .. } => Some(format!("Parametrized{name}")),
                    Member::Module(class) => Some(format!("Parametrized{}", class.name())),
                    _ => None,
                };
                vec![Member::Composite(
                    given
                        .first()
                        .into_iter()
                        .find_map(renamed)
                        .unwrap_or_default()
                        .into(),
                )]
            }
            _ if torch::keeps_callee(name) => given.first(),
            _ if torch::is_module(path) => self.of_layer(scope, name, given, call),
            _ if given.members().any(Member::is_module) => unknown(scope.module, call),
            _ if torch::makes_tensor(name) => vec![Member::Tensor],
            _ => Vec::new(),
        }
    }

    fn of_layer(
        &mut self,
        scope: &Scope,
        name: &str,
        given: &Given,
        call: &ExprCall,
    ) -> Vec<Member> {
        let composite = |name: &str| Member::Composite(name.into());
        match torch::layer(name) {
            Layer::List => {
                let members = self.gather(given.all().map(|it| match name {
                    "Sequential" | "ModuleList" | "ParameterList" => entries(it.members.clone()),
                    _ => entries(entries_of_pairs(it.members.clone())),
                }));
                let in_list = |member| match member {
                    Member::Unresolved => unknown(scope.module, call).remove(0),
                    Member::Tensor if name.starts_with("Parameter") => Member::Parameter,
                    member => member,
                };
                vec![Member::List(members.into_iter().map(in_list).collect())]
            }
            Layer::Composite => match name {
                "Transformer" => list(
                    ["TransformerEncoderLayer", "TransformerDecoderLayer"]
                        .map(composite)
                        .into(),
                ),
                "TransformerEncoder" | "TransformerDecoder" => {
                    self.note_repeated(&given.first());
                    vec![Member::List(given.first())]
                }
                _ => vec![composite(name)],
            },
            // A wrapper, such as `DataParallel`.
            _ if given.members().any(Member::is_module) => unknown(scope.module, call),
            layer => {
                let switches = torch::weight_switches(name);
                let is_bare =
                    !switches.is_empty() && switches.iter().all(|switch| given.is_off(*switch));
                vec![Member::layer(name, layer == Layer::Weighted && !is_bare)]
            }
        }
    }

    pub(super) fn of_external(
        &mut self,
        scope: &mut Scope,
        path: &str,
        given: &Given,
        call: &'static ExprCall,
    ) -> Vec<Member> {
        let (name, args) = (last_of(path), &call.arguments.args[..]);
        let is_standard = transformers::is_standard(path) || transformers::is_builtin(path);
        let has_module = given.members().any(Member::is_module);
        match name {
            "setattr" if let ([holder, key, _], [.., value]) = (args, &given.positional[..]) => {
                self.store_in(
                    scope,
                    holder,
                    self.key(scope, key),
                    value.members.clone(),
                    &call.func,
                );
                Vec::new()
            }
            "getattr" if let [_, key, ..] = args => {
                match (self.key(scope, key), &given.first()[..]) {
                    (Some(name), _) => {
                        let default = given
                            .positional
                            .get(2)
                            .map_or(Vec::new(), |it| it.members.clone());
                        [self.of_attribute(given.first(), name), default].concat()
                    }
                    (None, [Member::Symbol(Symbol::External(path))])
                        if path.starts_with("torch") =>
                    {
                        let any = if &**path == "torch.nn" {
                            "torch.nn.Linear"
                        } else {
                            "torch.relu"
                        };
                        vec![Member::Symbol(Symbol::External(any.into()))]
                    }
                    _ => Vec::new(),
                }
            }
            // The arguments that are bound are not kept, so they must not matter.
            "partial" if is_standard => {
                let is_class = |it: &Member| match it {
                    Member::Symbol(Symbol::External(path)) => torch::is_module(path),
                    other => matches!(other, Member::Symbol(Symbol::Class(_))),
                };
                let rest = given.rest();
                let is_plain = rest.positional.is_empty()
                    && rest
                        .members()
                        .all(|it| matches!(it, Member::Symbol(_) | Member::Setting));
                match is_plain || given.first().iter().all(is_class) {
                    true => given.first(),
                    false => vec![Member::Unresolved],
                }
            }
            "OrderedDict" | "dict" if is_standard => {
                let named = given
                    .named
                    .iter()
                    .map(|(name, it)| entry(Some(name), it.members.clone()));
                let pairs = given
                    .positional
                    .iter()
                    .map(|it| entries(entries_of_pairs(it.members.clone())));
                list(self.gather(pairs.chain(named)))
            }
            _ if is_standard
                && lists(
                    "deepcopy copy list tuple reversed sorted enumerate zip chain",
                    name,
                ) =>
            {
                self.gather(given.positional.iter().map(|it| it.members.clone()))
            }
            _ if is_standard && lists("map filter next reduce", name) => {
                let is_code = |it: &Member| {
                    it.is_module() || matches!(it, Member::Closure(_) | Member::Method(_))
                };
                Vec::from_iter(given.members().any(is_code).then_some(Member::Unresolved))
            }
            _ if is_standard => Vec::new(),
            _ if transformers::is_activation(path)
                || path.starts_with("einops.layers.torch.Re") =>
            {
                vec![Member::layer("", false)]
            }
            _ if transformers::is_layer(name) => vec![Member::layer(name, true)],
            _ if transformers::makes_model(path) => unknown(scope.module, call),
            _ if transformers::is_shared(path) => Vec::new(),
            _ if given.members().any(|it| *it == Member::Own) => {
                self.note_change(scope, &call.func);
                vec![Member::Unresolved]
            }
            _ if has_module => unknown(scope.module, call),
            _ => vec![Member::Unresolved],
        }
    }

    /// The `__init__` of a base that is one of torch's lists.
    pub(super) fn init_of_torch(&mut self, given: &Given) {
        if self.class.torch_base().map(torch::layer) == Some(Layer::List) {
            let members = self.gather(given.all().map(|it| entries(it.members.clone())));
            self.set(COMPUTED, vec![Member::List(members)]);
        }
    }
}

/// The list that a dict is made from, with each pair in it as an entry.
fn entries_of_pairs(members: Vec<Member>) -> Vec<Member> {
    list(entries(entries(members)))
}
