//! A placement in its plainest form, whatever grain it was found at.

use crate::grain::{Cut, Grain};
use crate::job::Job;
use crate::model::Model;
use crate::piece::Piece;
use crate::search::{Search, Spot};

/// Each child that is cut off has to be, and each run of experts is as long as it can be.
pub(crate) struct Placed<'a> {
    /// `None` if these are the job's own pieces, the whole units.
    cut: Option<Cut<'a>>,
    pub spots: Vec<Spot>,
}

impl<'a> Placed<'a> {
    /// From the spot of each unit, and that of each child which has its own.
    pub fn new(
        job: &Job<'a>,
        of_unit: impl Fn(usize) -> Spot,
        of_child: impl Fn(usize, usize) -> Option<Spot>,
    ) -> Self {
        // A child that streams is cut off even if its unit streams too, since less is then moved at a time.
        let apart = |unit, child| {
            of_child(unit, child).filter(|&it| it != of_unit(unit) || it.stored != it.executes)
        };
        let pieces = Piece::all(job.options.description, apart);
        let spot = |piece: &Piece| {
            let own = (piece.children.clone().next()).and_then(|child| of_child(piece.unit, child));
            own.unwrap_or(of_unit(piece.unit))
        };
        Self {
            spots: pieces.iter().map(spot).collect(),
            cut: (job.model.is_cut() || pieces.len() > job.model.len())
                .then(|| job.cut_into(pieces)),
        }
    }

    /// From the spots of the pieces of `model`, whose units from `first` on are the job's.
    pub fn of(job: &Job<'a>, model: &Model, spots: &[Spot], first: usize) -> Self {
        let parents: Vec<usize> = model.parents().skip(first).collect();
        let of_child = |unit: usize, child: usize| {
            let after = model
                .pieces
                .partition_point(|it| (it.unit, it.children.start) <= (first + unit, child));
            (model.pieces[after - 1].children.contains(&child)).then(|| spots[after - 1])
        };
        Self::new(job, |unit| spots[parents[unit]], of_child)
    }

    /// The job's `search`, over these pieces.
    pub fn search<'s>(&'s self, search: &Search<'s>) -> Search<'s> {
        (self.cut.as_ref()).map_or(*search, |cut| cut.search(search, Grain::Whole))
    }

    /// The units that a child is cut from.
    pub fn cut_units(&self) -> Vec<usize> {
        let pieces = self.cut.iter().flat_map(|cut| &cut.model.pieces);
        let mut units: Vec<_> = pieces
            .filter(|it| it.is_child())
            .map(|it| it.unit)
            .collect();
        units.dedup();
        units
    }
}
