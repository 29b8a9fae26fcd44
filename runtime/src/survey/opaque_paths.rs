//! Guesses which unit hides a weight, from the weight's name and the units' paths.
//!
//! The guess decides where the weight is counted. A wrong one changes no value, since each unit is built with its own
//! weights.

use super::{Request, SurveyedUnit};

/// The units that may hide weights.
pub(super) struct OpaquePaths(Vec<Candidate>);

struct Candidate {
    unit: usize,
    path: String,
    /// It shows no weight, and none is named after it. Nothing tells what its weights are called.
    is_nameless: bool,
}

impl OpaquePaths {
    pub fn of(units: &[SurveyedUnit], requests: &[Request]) -> Self {
        let opaque = units
            .iter()
            .enumerate()
            .filter(|(_, unit)| unit.part.is_opaque);
        let candidate = |(index, unit): (usize, &SurveyedUnit)| Candidate {
            unit: index,
            path: unit.part.path.clone(),
            is_nameless: unit.claims.is_empty()
                && !(requests.iter()).any(|request| contains(&request.name, &unit.part.path)),
        };
        Self(opaque.map(candidate).collect())
    }

    /// The units most likely to hide the weight `name`. The best is one whose path is in the name, as `blocks.3` is in
    /// `model.blocks.3.up`. Otherwise they are the `nearest` and the nameless units, narrowed to those with the name's
    /// index (3 in `h.3.up`) if any has it.
    pub fn likeliest(&self, name: &str, nearest: Vec<usize>) -> Vec<usize> {
        let named = self.0.iter().filter(|each| contains(name, &each.path));
        if let Some(found) = named.max_by_key(|each| each.path.len()) {
            return vec![found.unit];
        }
        let possible =
            (self.0.iter()).filter(|each| each.is_nameless || nearest.contains(&each.unit));
        let (alike, others): (Vec<_>, Vec<_>) =
            possible.partition(|each| number(&each.path) == number(name));
        let found = if alike.is_empty() { others } else { alike };
        found.iter().map(|each| each.unit).collect()
    }
}

/// Whether the words of `path` are among those of `name`, in a row, and both have the same first place in a list.
fn contains(name: &str, path: &str) -> bool {
    name.contains(path)
        && format!(".{name}.").contains(&format!(".{path}."))
        && number(path) == number(name)
}

fn number(dotted: &str) -> Option<usize> {
    dotted.split('.').find_map(|word| word.parse().ok())
}
