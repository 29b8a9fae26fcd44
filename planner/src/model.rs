//! A description reduced to the numbers that the search needs.

use std::ops::Range;

use crate::holdings::{Held, Holdings, Shared};
use crate::piece::{Piece, Room};
use crate::{Child, Description, Engine, Unit};

/// The search places [pieces](Piece), and calls them units where it need not tell the two apart.
pub(crate) struct Model<'a> {
    pub description: &'a Description,
    pub pieces: Vec<Piece>,
    /// For each piece, the tensors that it alone holds.
    pub own: Vec<Held>,
    pub shared: Vec<Shared>,
    /// For each piece, whether its weights can be streamed.
    pub streamable: Vec<bool>,
    /// For each piece, what it takes as offloaded experts.
    pub rooms: Vec<Room>,
    /// The runs of pieces that may not be cut. A child is a run by itself.
    pub runs: Vec<Vec<usize>>,
    /// For each piece, the first that a chain of inseparable neighbours, bonds or trainable ties binds it to.
    pub bound_to: Vec<usize>,
    /// Like `bound_to`, but every tied weight binds its holders, trainable or not.
    pub tied_to: Vec<usize>,
}

impl<'a> Model<'a> {
    pub fn new(
        description: &'a Description,
        holdings: &Holdings,
        engine: Option<Engine>,
        pieces: Vec<Piece>,
    ) -> Self {
        let inseparable = engine.map(|engine| engine.inseparable(description));
        let units = &description.units;
        let (own, shared) = holdings.of_pieces(&pieces);

        let is_resident = |piece: &Piece| match piece.is_child() {
            true => units[piece.unit].children[piece.children.start].resident,
            false => units[piece.unit].resident,
        };
        let mut streamable: Vec<bool> = (pieces.iter().zip(&own))
            .map(|(piece, own)| !is_resident(piece) && own.weights > 0 && own.trainable == 0)
            .collect();
        let ties = || shared.iter().filter(|shared| shared.held.weights > 0);
        for &holder in ties().flat_map(|tie| &tie.holders) {
            streamable[holder] = false;
        }

        let (mut runs, mut open): (Vec<Vec<usize>>, _) = (Vec::new(), None);
        let mut sets = Sets((0..pieces.len()).collect());
        for (index, piece) in pieces.iter().enumerate() {
            let is_glued = units[piece.unit].glued
                || inseparable.as_ref().is_some_and(|units| units[piece.unit]);
            match open.and_then(|run: usize| runs.get_mut(run)) {
                _ if piece.is_child() => runs.push(vec![index]),
                Some(run) if is_glued => {
                    run.push(index);
                    sets.join(&[run[0], index]);
                }
                _ => {
                    open = Some(runs.len());
                    runs.push(vec![index]);
                }
            }
        }
        (ties().filter(|tie| tie.held.trainable > 0)).for_each(|tie| sets.join(&tie.holders));
        for bond in &description.bonds {
            let piece = |&unit: &usize| pieces.partition_point(|piece| piece.unit < unit);
            sets.join(&Vec::from_iter(bond.iter().map(piece)));
        }
        let bound_to = sets.firsts();
        ties().for_each(|tie| sets.join(&tie.holders));
        let tied_to = sets.firsts();
        Self {
            description,
            rooms: pieces
                .iter()
                .map(|it| holdings.room(description, it))
                .collect(),
            pieces,
            own,
            shared,
            streamable,
            runs,
            bound_to,
            tied_to,
        }
    }

    pub fn len(&self) -> usize {
        self.own.len()
    }

    pub fn is_cut(&self) -> bool {
        self.len() > self.description.units.len()
    }

    /// The unit that a piece is, or is cut from.
    pub fn unit(&self, piece: usize) -> &'a Unit {
        &self.description.units[self.pieces[piece].unit]
    }

    pub fn children(&self, piece: usize) -> &'a [Child] {
        &self.unit(piece).children[self.pieces[piece].children.clone()]
    }

    /// The first piece of each unit.
    pub fn parents(&self) -> impl Iterator<Item = usize> {
        (0..self.len()).filter(|&piece| !self.pieces[piece].is_child())
    }

    /// The pieces of each of the models that are planned together, or of the only one.
    pub fn parts(&self) -> Vec<Range<usize>> {
        let (mut starts, mut units) = (vec![0], 0);
        for (_, part) in self.description.parts.iter().rev().skip(1).rev() {
            units += part.units.len();
            starts.push(self.pieces.partition_point(|piece| piece.unit < units));
        }
        starts.push(self.len());
        starts.windows(2).map(|pair| pair[0]..pair[1]).collect()
    }

    pub fn name(&self, piece: usize) -> &'a str {
        let child = self.children(piece).first();
        child.map_or(&self.unit(piece).name, |child| &child.name)
    }

    /// Whether a piece has any weight, tied or its own.
    pub fn has_weights(&self, piece: usize) -> bool {
        let mut ties = self.shared.iter().filter(|it| it.held.weights > 0);
        self.own[piece].weights > 0 || ties.any(|tie| tie.holders.contains(&piece))
    }

    pub fn is_sparse(&self, piece: usize) -> bool {
        self.rooms[piece].least > 0
    }

    /// The bytes that go through a slot if the piece streams.
    pub fn slot(&self, piece: usize) -> u64 {
        match self.is_sparse(piece) {
            true => 0,
            false => self.own[piece].weights,
        }
    }

    pub fn can_wait_on_disk(&self, piece: usize) -> bool {
        self.streamable[piece] && !self.children(piece).first().is_some_and(|it| it.in_memory)
    }

    pub fn has_trainable(&self) -> bool {
        let shared = self.shared.iter().map(|shared| &shared.held);
        self.own.iter().chain(shared).any(|held| held.trainable > 0)
    }
}

/// Disjoint sets, each named by its first member.
struct Sets(Vec<usize>);

impl Sets {
    fn first(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    fn join(&mut self, members: &[usize]) {
        for pair in members.windows(2) {
            let (a, b) = (self.first(pair[0]), self.first(pair[1]));
            self.0[a.max(b)] = a.min(b);
        }
    }

    fn firsts(&mut self) -> Vec<usize> {
        (0..self.0.len()).map(|member| self.first(member)).collect()
    }
}
