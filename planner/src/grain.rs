//! How finely a model is cut. A layer is cut inside only where whole layers do worse.

use crate::job::Job;
use crate::model::Model;
use crate::piece::Piece;
use crate::search::{Search, Spot};
use crate::{MaxMemory, Place};

/// Which children the search may place by themselves, besides those that a device map pins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Grain {
    Whole,
    /// Any child may go to another GPU, and nothing is offloaded. A list of experts stays together.
    Spread,
    SpreadEachExpert,
    /// Experts may be offloaded, those of a layer together.
    Experts,
    EachExpert,
    /// Dense children may be offloaded too.
    Dense,
}

impl Grain {
    pub const COUNT: usize = Self::Dense as usize + 1;

    pub fn spreads(self) -> bool {
        matches!(self, Self::Spread | Self::SpreadEachExpert)
    }

    pub fn parts_lists(self) -> bool {
        matches!(self, Self::SpreadEachExpert | Self::EachExpert)
    }
}

/// A model in pieces, and where a device map puts each.
pub(crate) struct Cut<'a> {
    pub model: Model<'a>,
    pub pins: Vec<Option<Place>>,
}

/// A placement, and the search whose pieces it is for.
pub(crate) type Found<'a> = (Search<'a>, Vec<Spot>);

impl Cut<'_> {
    /// `search`, over these pieces.
    pub fn search<'a>(&'a self, search: &Search<'a>, grain: Grain) -> Search<'a> {
        Search {
            model: &self.model,
            pins: &self.pins,
            grain,
            ..*search
        }
    }
}

impl<'a> Job<'a> {
    /// Whether the search may part this child from its unit.
    fn is_free(&self, grain: Grain, unit: usize, index: usize) -> bool {
        let settings = &self.options.settings;
        let child = &self.options.description.units[unit].children[index];
        let is_wanted = match grain {
            Grain::Whole => false,
            Grain::Spread | Grain::SpreadEachExpert | Grain::Dense => settings.engine.is_none(),
            Grain::Experts | Grain::EachExpert => child.is_sparse(),
        };
        is_wanted
            && !settings.whole_layers
            && self.holdings.weights_of_child(unit, index) > 0
            && settings.engine.is_none_or(|engine| engine.parts(child))
            && self.pins.places[unit]
                .or(self.pins.of_child(unit, index))
                .is_none()
    }

    /// The pieces of a grain, in the units that `may_cut` allows.
    pub fn cut(&self, grain: Grain, may_cut: impl Fn(usize) -> bool) -> Cut<'a> {
        let label = |unit, child| match self.pins.of_child(unit, child) {
            None if !may_cut(unit) || !self.is_free(grain, unit, child) => None,
            None if grain.parts_lists() => Some((None, child)),
            pin => Some((pin, 0)),
        };
        self.cut_into(Piece::all(self.options.description, label))
    }

    pub fn cut_into(&self, pieces: Vec<Piece>) -> Cut<'a> {
        Cut {
            pins: self.pins.of_pieces(&pieces),
            model: Model::new(
                self.options.description,
                &self.holdings,
                self.options.settings.engine,
                pieces,
            ),
        }
    }

    /// `search` at a finer grain, unless that frees no child that a coarser one does not.
    pub fn at_grain<'s>(&'s self, search: &Search<'s>, grain: Grain) -> Option<Search<'s>> {
        let cut = self.cuts[grain as usize].get_or_init(|| {
            let is_new = |unit: usize, index: usize| {
                let child = &self.options.description.units[unit].children[index];
                self.is_free(grain, unit, index)
                    && match grain {
                        Grain::SpreadEachExpert => child.list().is_some(),
                        Grain::Dense => !child.is_sparse(),
                        _ => true,
                    }
            };
            let mut units = self.options.description.units.iter().enumerate();
            units
                .any(|(unit, it)| (0..it.children.len()).any(|child| is_new(unit, child)))
                .then(|| self.cut(grain, |_| true))
        });
        Some(cut.as_ref()?.search(search, grain))
    }

    /// What `run` finds at the grain that suits these budgets.
    pub fn find<'s>(
        &'s self,
        search: &Search<'s>,
        budgets: &MaxMemory,
        run: impl Fn(&Search) -> Option<Vec<Spot>>,
    ) -> Option<Found<'s>> {
        let attempt = |search: Search<'s>| Some((search, run(&search)?));
        let at = |grain| attempt(self.at_grain(search, grain)?);
        let whole = attempt(*search);
        let is_free = |(search, _): &Found, piece: usize| search.pins[piece].is_none();
        let has_gpus = budgets.gpus().next().is_some();
        let is_offloaded =
            |spot: &Spot| spot.stored == Place::Disk || (has_gpus && spot.stored == Place::Cpu);
        let stays = |found: &Found| {
            let mut spots = found.1.iter().enumerate();
            spots.all(|(piece, spot)| !is_offloaded(spot) || !is_free(found, piece))
        };
        if whole.as_ref().is_some_and(stays) {
            return whole;
        }

        // The finer grains are slow to try, so they are skipped if the weights alone are too much.
        let pieces = search.model.own.iter().zip(search.pins);
        let weights: u64 = (pieces.filter(|(_, pin)| pin.is_none()))
            .map(|(own, _)| own.weights)
            .sum();
        let total = |counts: fn(Place) -> bool| {
            let each = budgets.places().filter(|&place| counts(place));
            (each.filter_map(|place| budgets.get(place))).fold(0, u64::saturating_add)
        };
        if weights <= total(|place| place.gpu().is_some())
            && let Some(found) = at(Grain::Spread).or_else(|| at(Grain::SpreadEachExpert))
        {
            return Some(found);
        }
        if weights > total(|_| true) || !search.may_spill(budgets) {
            return whole;
        }

        let best = at(Grain::Experts)
            .or_else(|| at(Grain::EachExpert))
            .or(whole);
        // A layer that is too large to stream as a whole may stream child by child, and so stay off the CPU.
        let on_cpu = |found: &Found| -> u64 {
            let own = found.0.model.own.iter().zip(&found.1).enumerate();
            own.filter(|(piece, (_, spot))| spot.executes == Place::Cpu && is_free(found, *piece))
                .map(|(_, (own, _))| own.weights)
                .sum()
        };
        if (best.as_ref())
            .is_some_and(|best| search.compute_on_cpu || !has_gpus || on_cpu(best) == 0)
        {
            return best;
        }
        best.into_iter().chain(at(Grain::Dense)).min_by_key(on_cpu)
    }

    /// Whether there is a plan.
    pub fn fits(&self, search: &Search, budgets: &MaxMemory) -> bool {
        search.fits(budgets)
            || self
                .find(search, budgets, |it| it.sketch(budgets))
                .is_some()
    }
}
