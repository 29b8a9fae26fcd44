//! Keeps a map for transformers from cutting across the joins that the lint finds in the model's code.

use std::collections::BTreeSet;

use anyhow::Result;
use shardable_planner::{Description, Plan, Unit};
use shardable_python::hazards::{self, Group, Hazard, Model};

use super::notes::{Kind, Notes};
use super::python::Python;

/// A plan is lopsided if its fullest GPU has more than this share of what all the GPUs hold.
const MOST: f64 = 0.75;
/// The user is told if avoiding the joins makes the fullest GPU this many times as full.
const UNEVEN: f64 = 1.25;
/// A cut outside the layers is not worth the risk of an unseen join, to part less than this share of the model.
const SMALL: f64 = 0.01;
const BRIDGE: &str = "call `shard_lint.bridge(model)` before you run the model";

pub struct Joins {
    class: String,
    /// `None` if the model's code could not be followed.
    hazards: Option<Vec<Hazard>>,
}

impl Joins {
    pub fn of(description: &Description, python: &Python) -> Self {
        let inner = python
            .models
            .iter()
            .map(|it| (&*it.name, &it.class, &it.file));
        let models = std::iter::once(("", &python.class, &python.file)).chain(inner);
        let models = models.map(|(name, class, file)| Model {
            name: name.into(),
            class: class.clone(),
            file: file.clone().unwrap_or_default(),
        });
        let units = description.units().iter().map(|it| &*it.name);
        Self {
            class: python.class.clone(),
            hazards: hazards::find(
                &Vec::from_iter(models),
                &Vec::from_iter(units),
                &python.libraries,
            ),
        }
    }

    /// The description with as many bonds as `plan` can honour. The joins that its plan still cuts across are remarked.
    pub fn avoid(
        &self,
        description: &Description,
        plan: impl Fn(&Description) -> Result<Plan>,
        remarks: &mut Notes,
    ) -> Result<Description> {
        let with = |groups: &[&Group]| {
            description
                .clone()
                .with_bonds(groups.iter().copied().cloned().collect())
        };
        let mut best = plan(description)?;
        // A few large units can make any plan lopsided, and so can the strategy or the budgets.
        let even = fullest(&best);
        let limit = MOST.max(even.midpoint(1.0));
        let hazards = self.hazards.as_deref().unwrap_or_default();
        let small = small_neighbours(description.units());

        let all = hazards
            .iter()
            .flat_map(|it| &it.groups)
            .chain(&small)
            .collect();
        let least = hazards.iter().map(|it| &it.least);
        let one_by_one = least
            .chain(hazards.iter().map(|it| &it.groups))
            .chain([&small]);
        let mut kept: Vec<&Group> = Vec::new();
        for (turn, more) in std::iter::once(all)
            .chain(one_by_one.map(Vec::from_iter))
            .enumerate()
        {
            let mut wanted = kept.clone();
            wanted.extend(more.into_iter().filter(|it| !kept.contains(it)));
            if wanted.len() > kept.len()
                && let Some(plan) = plan(&with(&wanted)).ok().filter(|it| fullest(it) <= limit)
            {
                (best, kept) = (plan, wanted);
                if turn == 0 {
                    break;
                }
            }
        }
        remarks.add(Kind::Warning, self.remarks(&best));
        if fullest(&best) > even * UNEVEN {
            let uneven = format!(
                "to keep its joins together, one GPU gets {:.0}% of the model; if you {BRIDGE}, \
                 --bridged brings that down to {:.0}%",
                100.0 * fullest(&best),
                100.0 * even
            );
            remarks.add(Kind::Warning, [uneven]);
        }
        Ok(with(&kept))
    }

    fn remarks(&self, plan: &Plan) -> Vec<String> {
        // accelerate runs what is offloaded on the map's first GPU.
        let first = plan.units().iter().find_map(|unit| unit.stored.gpu());
        let gpus: Vec<_> = plan
            .units()
            .iter()
            .map(|unit| unit.stored.gpu().or(first))
            .collect();
        if gpus.iter().all(|gpu| *gpu == first) {
            return Vec::new();
        }
        let Some(hazards) = &self.hazards else {
            let class = &self.class;
            return vec![format!(
                "the code of `{class}` could not be followed, so the map may cut across a join; {BRIDGE}"
            )];
        };
        let is_cut = |group: &Group| group.iter().any(|&unit| gpus[unit] != gpus[group[0]]);
        let (mut lines, mut unread) = (BTreeSet::new(), BTreeSet::new());
        for hazard in hazards.iter().filter(|it| it.groups.iter().any(is_cut)) {
            match &hazard.unread {
                Some(child) => unread.insert(format!("`{child}`")),
                None => lines.insert(format!("{}:{}", hazard.file.display(), hazard.line)),
            };
        }
        let joins = listed(lines).map(|lines| {
            format!("the model cannot be spread without cutting a join, so it may fail at {lines}; {BRIDGE}")
        });
        let unread = listed(unread).map(|children| {
            format!("the code of {children} could not be read, so the map may cut across a join there; {BRIDGE}")
        });
        joins.into_iter().chain(unread).collect()
    }
}

/// The share of the GPUs' load that the fullest one has.
fn fullest(plan: &Plan) -> f64 {
    let gpus = plan.devices().iter().filter(|it| it.device.gpu().is_some());
    let (most, all) = gpus.fold((0, 0), |(most, all), it| (it.peak.max(most), all + it.peak));
    most as f64 / all.max(1) as f64
}

/// Each pair of neighbours outside the stacks of which one is small.
fn small_neighbours(units: &[Unit]) -> Vec<Group> {
    let bytes = |unit: &Unit| unit.tensors.iter().map(|it| it.bytes as f64).sum::<f64>();
    let small = SMALL * units.iter().map(bytes).sum::<f64>();
    let is_pair = |pair: &&[usize]| {
        pair.iter().all(|&at| units[at].stack.is_none())
            && pair.iter().any(|&at| bytes(&units[at]) < small)
    };
    // A unit that holds nothing goes with the one before it anyway.
    let holders = Vec::from_iter((0..units.len()).filter(|&at| !units[at].tensors.is_empty()));
    holders.windows(2).filter(is_pair).map(Vec::from).collect()
}

/// The first few.
fn listed(items: BTreeSet<String>) -> Option<String> {
    const SHOWN: usize = 3;
    let shown = Vec::from_iter(items.iter().take(SHOWN).map(String::as_str)).join(", ");
    match items.len() {
        0 => None,
        1..=SHOWN => Some(shown),
        count => Some(format!("{shown} and {} more", count - SHOWN)),
    }
}
