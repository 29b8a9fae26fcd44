//! A model for one request: the loaded one's weights, with caches of its own.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use candle_core::{Tensor, TensorId};

use super::{Link, Loaded};
use crate::call::model::SharedTensors;
use crate::call::registry::{Mark, Registration, unit_of};
use crate::error::{Error, Result};
use crate::held::{Held, Holdings};
use crate::internals::{Watch, storage_address};
use crate::survey::{Cursor, dotted};
use crate::sync::lock;
use crate::visit::{Node, Visitor, short_name};
use crate::{Shardable, copies};

/// A model that [`Loaded::for_request`] made. It derefs to the model, also mutably.
pub struct Request<'a, M> {
    /// Boxed, because a part that hides its weights is known by its address.
    model: Box<M>,
    _marks: Vec<Registration>,
    _shared: Arc<SharedTensors>,
    _loaded: PhantomData<&'a ()>,
}

impl<M: Shardable> Loaded<M> {
    /// A model for one request, for models that keep their caches in their layers.
    ///
    /// It shares the weights, and has every cache and counter to itself. So each thread can call `&mut self` methods on
    /// its own, with no lock. `M` need not be `Clone`.
    ///
    /// It is an error if layers keep state in a lock behind an `Arc`, or if one of candle's caches is filled. A call
    /// fails if it writes in place to a tensor that several layers hold, since all requests share that. What is in an
    /// `opaque` or a `skip` field is cloned, and not looked into.
    pub fn for_request(&self) -> Result<Request<'_, M>> {
        // A walk cannot open a lock that another walk has open.
        static WALKING: Mutex<()> = Mutex::new(());
        let _alone = lock(&WALKING);
        let original: &M = self;
        let Some(mut model) = original.__duplicate().map(Box::new) else {
            return Err(Error::refused(format!(
                "a `{}` cannot be copied for a request: no lock in it may be held, and each type that implements \
                 `Drop`, each trait object and each skipped or opaque field needs `Clone`",
                short_name(std::any::type_name::<M>())
            )));
        };
        refuse_shared_cells(original, &*model)?;
        let holdings = self.holdings();
        let (own, shared) = self.sort_state(&holdings)?;
        let mut copier = Copier {
            own,
            marks: Vec::new(),
            wanted: 0,
            outcome: Ok(()),
        };
        model.__visit_mut(&mut copier);
        copier.outcome?;

        let mut marks = copier.marks;
        for (path, news) in Holdings::of("", |visitor| model.__visit(visitor)).opaque {
            let olds = holdings.opaque.get(&path).into_iter().flatten();
            let moved = (olds.zip(news).filter_map(|(old, new)| old.zip(new)))
                .filter(|(old, new)| old != new);
            marks
                .extend(moved.filter_map(|(old, new)| alias(Mark::Hidden(old), Mark::Hidden(new))));
        }
        let shared = Arc::new(shared);
        (self._registration.model().iter()).for_each(|model| model.guard_shared(&shared));
        Ok(Request {
            model,
            _marks: marks,
            _shared: shared,
            _loaded: PhantomData,
        })
    }

    /// Parts the tensors that are no weights. One that a single field holds may be a cache, and is to be copied. One
    /// that several hold is most likely a table, and is shared for as long as nothing writes to it.
    fn sort_state(&self, holdings: &Holdings) -> Result<(HashSet<TensorId>, SharedTensors)> {
        if let Some(held) = holdings.tensors.iter().find(|held| held.is_in_cache()) {
            return Err(Error::refused(format!(
                "the cache at `{}` is filled, and requests would write to its one buffer: reset it, and call only \
                 the models that `for_request` gives",
                held.path
            )));
        }
        let is_weight = |held: &&Held| {
            let loaded = self.origin.baseline.tensors.get(&held.path);
            held.is_in_layer()
                || held.tensor.is_variable()
                || loaded.is_some_and(|it| !matches!(it.link, Link::Unrelated { .. }))
        };
        let mut by_storage: HashMap<usize, Vec<&Held>> = HashMap::new();
        for held in holdings.tensors.iter().filter(|held| !is_weight(held)) {
            let holders = by_storage.entry(storage_address(&held.tensor));
            holders.or_default().push(held);
        }
        let (mut own, mut shared) = (HashSet::new(), SharedTensors::new());
        for holders in by_storage.values() {
            match holders[..] {
                [held] if !copies::has_relatives(&held.tensor) => _ = own.insert(held.tensor.id()),
                _ => shared.push((holders[0].path.to_string(), Watch::new(&holders[0].tensor))),
            }
        }
        Ok((own, shared))
    }
}

/// Lets a new mark stand for the unit of an old one.
fn alias(old: Mark, new: Mark) -> Option<Registration> {
    unit_of(old).map(|unit| Registration::alias(new, unit))
}

fn refuse_shared_cells<M: Shardable>(original: &M, copy: &M) -> Result<()> {
    /// The address, the path and the type of each cell that can be written more than once.
    #[derive(Default)]
    struct Cells(Cursor, Vec<(usize, String, &'static str)>);
    impl Visitor for Cells {
        fn enter(&mut self, node: Node<'_>) -> bool {
            self.0.enter(node);
            if let Node::Cell(cell) = node
                && !cell.is_memo()
            {
                (self.1).push((cell.address(), dotted(&self.0.steps), cell.type_name()));
            }
            true
        }

        fn leave(&mut self) {
            self.0.leave();
        }

        fn tensor(&mut self, _: &Tensor) {}
    }
    let [originals, copies] = [original, copy].map(|model| {
        let mut cells = Cells::default();
        model.__visit(&mut cells);
        cells.1
    });
    let addresses: HashSet<usize> = originals.iter().map(|cell| cell.0).collect();
    match copies.iter().find(|cell| addresses.contains(&cell.0)) {
        None => Ok(()),
        Some((_, path, name)) => Err(Error::refused(format!(
            "all requests would share the `{}` in `{path}`, which is behind an `Arc` or an `Rc`: hold it directly, \
             or pass that state as an argument",
            short_name(name)
        ))),
    }
}

/// Gives some tensors storages of their own.
struct Copier {
    own: HashSet<TensorId>,
    marks: Vec<Registration>,
    wanted: usize,
    outcome: candle_core::Result<()>,
}

impl Visitor for Copier {
    fn tensor(&mut self, tensor: &Tensor) {
        self.wanted += usize::from(self.own.contains(&tensor.id()));
    }

    fn tensor_mut(&mut self, tensor: &mut Tensor) {
        if !self.own.contains(&tensor.id()) {
            return;
        }
        match tensor.copy() {
            Ok(copy) => {
                (self.marks).extend(alias(Mark::Tensor(tensor.id()), Mark::Tensor(copy.id())));
                *tensor = copy;
            }
            Err(error) => self.fail(error),
        }
    }

    fn wanted(&self) -> usize {
        self.wanted
    }

    fn fail(&mut self, error: candle_core::Error) {
        self.outcome = Err(error);
    }
}

impl<M> Deref for Request<'_, M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.model
    }
}

impl<M> DerefMut for Request<'_, M> {
    fn deref_mut(&mut self) -> &mut M {
        &mut self.model
    }
}

impl<M> fmt::Debug for Request<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Request<{}>", std::any::type_name::<M>())
    }
}
