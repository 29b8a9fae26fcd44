//! Groups what a device stores into a few rows, for text and pictures.

use super::{Placement, Plan};
use crate::Place;

/// Consecutive elements of one stack that share a placement, or the same child of each, or a single thing.
pub(super) struct Row {
    pub label: String,
    pub weights: u64,
    /// The number of stack elements in it.
    pub layers: usize,
    pub tied: bool,
    /// Some of these units have children that other rows list.
    pub is_cut: bool,
    pub executes: Place,
}

impl Row {
    fn of_units(run: &[Placement]) -> Self {
        let (first, last) = (&run[0], &run[run.len() - 1]);
        let layers = run.chunk_by(|a, b| a.stack == b.stack);
        Self {
            label: match (&first.stack, &last.stack) {
                _ if first.name.is_empty() && run.len() == 1 => "(the whole model)".to_owned(),
                _ if run.len() == 1 => first.name.clone(),
                (Some((_, from)), Some((_, to)))
                    if first.name.ends_with(&format!(".{from}")) && from != to =>
                {
                    format!("{}-{to}", first.name)
                }
                _ => format!("{} to {}", first.name, last.name),
            },
            weights: (run.iter().map(Placement::kept_weights)).fold(0, u64::saturating_add),
            layers: layers.filter(|units| units[0].stack.is_some()).count(),
            tied: run.iter().any(|unit| unit.tied),
            is_cut: run.iter().any(|unit| !unit.apart.is_empty()),
            executes: first.executes,
        }
    }
}

/// The same child of consecutive layers.
struct Children<'a> {
    first: &'a Placement,
    /// Its name before and after the layer's number, and that number in the first layer.
    around: Option<(&'a str, &'a str, usize)>,
    layers: usize,
    weights: u64,
}

impl<'a> Children<'a> {
    fn new(unit: &Placement, child: &'a Placement) -> Self {
        let around = unit.stack.as_ref().and_then(|&(_, layer)| {
            let (name, number) = (&child.name, layer.to_string());
            let at = format!(".{name}.").find(&format!(".{number}."))?;
            Some((&name[..at], &name[at + number.len()..], layer))
        });
        Self {
            first: child,
            around,
            layers: 1,
            weights: child.weights,
        }
    }

    fn is_followed_by(&self, next: &Self) -> bool {
        let wanted = (self.around).and_then(|(before, after, layer)| {
            Some((before, after, layer.checked_add(self.layers)?))
        });
        wanted.is_some()
            && wanted == next.around
            && (self.first.experts, self.first.executes)
                == (next.first.experts, next.first.executes)
    }

    fn row(self) -> Row {
        let name = match self.around {
            Some((before, after, first)) if self.layers > 1 => {
                format!("{before}{first}-{}{after}", first + (self.layers - 1))
            }
            _ => self.first.name.clone(),
        };
        Row {
            label: match self.first.experts {
                Some((first, last)) if first == last => format!("{name}.{first}"),
                Some((first, last)) => format!("{name}.{first}-{last}"),
                None => name,
            },
            weights: self.weights,
            layers: self.layers,
            tied: false,
            is_cut: false,
            executes: self.first.executes,
        }
    }
}

impl Plan {
    /// The units that are stored on `place`, and then the children.
    pub(super) fn rows_on(&self, place: Place) -> impl Iterator<Item = Row> {
        let continues = |a: &Placement, b: &Placement| {
            let next = match (&a.stack, &b.stack) {
                (Some((a, i)), Some((b, j))) => a == b && j.checked_sub(*i).is_some_and(|d| d <= 1),
                _ => false,
            };
            next && a.spot() == b.spot()
        };
        let mut children: Vec<Children> = Vec::new();
        for unit in &self.units {
            for child in unit.apart.iter().filter(|child| child.stored == place) {
                let next = Children::new(unit, child);
                match children.iter_mut().rfind(|run| run.is_followed_by(&next)) {
                    Some(run) => {
                        run.layers += 1;
                        run.weights = run.weights.saturating_add(next.weights);
                    }
                    None => children.push(next),
                }
            }
        }
        let runs = self.units.chunk_by(continues);
        (runs
            .filter(move |run| run[0].stored == place)
            .map(Row::of_units))
        .chain(children.into_iter().map(Children::row))
    }
}
