//! Runs the constructor once for each device, and makes one model of the runs.

use std::collections::HashMap;
use std::sync::Arc;

use candle_core::Var;
use shardable_planner::Place;

use super::build::{Failure, Job, Run, Shared};
use super::runs::{self, Runs};
use super::sketch::{Difference, Sketch};
use super::{graft, settle, variables};
use crate::Shardable;
use crate::constructor::Construct;
use crate::error::{Error, Result};
use crate::hardware::SameDraws;
use crate::offload::Pager;
use crate::survey::{Hold, Inventory, Survey};

pub(super) struct Assembled<M> {
    pub model: Box<M>,
    pub variables: Vec<(String, Var)>,
}

/// A way to run the constructor. The first that fits the budgets and succeeds is taken.
#[derive(Clone, Copy)]
struct Way {
    /// One run for each device. If not, there is one on the CPU, and what it makes is moved afterwards.
    is_per_device: bool,
    /// Whether every weight is on `vb.device()`, which a constructor needs if it combines weights with its own tables.
    /// If not, the weights of other devices stay off that device, and so does whatever is computed from them.
    is_together: bool,
}

const WAYS: [Way; 4] = [
    Way {
        is_per_device: true,
        is_together: false,
    },
    Way {
        is_per_device: true,
        is_together: true,
    },
    Way {
        is_per_device: false,
        is_together: false,
    },
    Way {
        is_per_device: false,
        is_together: true,
    },
];

pub(super) fn assemble<M: Shardable>(
    job: &Arc<Job>,
    construct: &Construct<'_, M>,
) -> Result<Assembled<M>> {
    let Job {
        survey, placement, ..
    } = &**job;
    // A run on the CPU will not do if the model hides tensors from walks, since those could not be moved afterwards.
    let hides = hides(survey);
    let is_possible = |way: &&Way| {
        if way.is_per_device {
            hides || way.fits(job)
        } else {
            !hides
        }
    };
    let mut ways = WAYS;
    // If the constructor only stores its weights, those of other devices are never read and cost no memory. So the way
    // with all on `vb.device()`, which suits more constructors, is tried first.
    if survey
        .claims()
        .all(|claim| matches!(claim.hold, Hold::Direct | Hold::HiddenTie))
    {
        ways.swap(0, 1);
    }
    let count = if placement.devices().len() > 1 {
        ways.len()
    } else {
        1
    };
    let (mut load_error, mut constructor_error) = (None, None);
    let mut unsteady: Option<String> = None;
    for way in ways[..count].iter().filter(is_possible) {
        if way.is_per_device && unsteady.is_some() {
            continue;
        }
        match way.attempt(job, construct) {
            Ok(assembled) if way.is_per_device => return Ok(assembled),
            Ok(assembled) => {
                let reason = unsteady.map_or(
                    "it fails on a GPU, or makes more there than the budgets allow".into(),
                    |name| format!("it must run only once: `{name}` differs from run to run"),
                );
                crate::log::warn(format_args!(
                    "shardable ran the model's constructor with the CPU as `vb.device()`, since {reason}. A choice \
                     that it makes by the device's kind is the CPU's"
                ));
                return Ok(assembled);
            }
            Err(Failure::Unsteady(name)) => unsteady = Some(name),
            Err(Failure::Load(error)) => load_error = load_error.or(Some(error)),
            Err(Failure::Constructor(error)) => {
                constructor_error = constructor_error.or(Some(error))
            }
        }
    }
    let refusal = unsteady.map(|name| {
        Error::refused(format!(
            "the constructor must run once for each device, and gives `{name}` another value each time: draw or count \
             what it depends on before the load, and pass that to the constructor"
        ))
    });
    let error = load_error
        .or(refusal)
        .or(constructor_error.map(Error::constructor));
    Err(error.expect("some way is always possible"))
}

impl Way {
    /// Whether each GPU has room for the tensors that its run makes for other devices' units, and later drops.
    fn fits(self, job: &Job) -> bool {
        let Job {
            survey, placement, ..
        } = job;
        let mut gpus = placement
            .plan
            .devices()
            .iter()
            .filter(|usage| matches!(usage.device, Place::Gpu(_)) && !usage.unlimited);
        placement.devices().len() <= 1
            || gpus.all(|usage| {
                let (own, others): (Vec<_>, Vec<_>) = survey
                    .units
                    .iter()
                    .enumerate()
                    .partition(|(index, _)| placement.run_of(*index) == usage.device);
                let mut tables: HashMap<_, _> = others
                    .iter()
                    .flat_map(|(_, unit)| &unit.buffers)
                    .map(|buffer| (&buffer.key, buffer.bytes))
                    .collect();
                for buffer in own.iter().flat_map(|(_, unit)| &unit.buffers) {
                    tables.remove(&buffer.key);
                }
                let borrowed = others.iter().filter(|_| self.is_together);
                let claims = borrowed.clone().flat_map(|(_, unit)| &unit.claims);
                let computed: u64 = claims
                    .filter(|claim| claim.hold == Hold::Computed)
                    .map(|claim| claim.bytes)
                    .sum();
                let converting = borrowed
                    .chain(&own)
                    .map(|(_, unit)| unit.converting)
                    .max()
                    .unwrap_or(0);
                let passing = tables.into_values().sum::<u64>() + computed + converting;
                own.is_empty()
                    || usage.weights + usage.buffers + usage.slots + passing <= usage.budget
            })
    }

    fn attempt<M: Shardable>(
        self,
        job: &Arc<Job>,
        construct: &Construct<'_, M>,
    ) -> std::result::Result<Assembled<M>, Failure> {
        let Job {
            survey, placement, ..
        } = &**job;
        let shared = Arc::new(Shared::default());
        let mut lenders = Vec::new();
        let mut run = |place: Place| {
            let run = if self.is_per_device {
                Run::on_device(job, &shared, place, self.is_together)?
            } else {
                Run::on_host(job, &shared, self.is_together)
            };
            let (model, lender) = run.build(construct)?;
            lenders.extend(lender.map(|lender| (place, lender)));
            Ok::<_, Failure>(model)
        };
        let first = placement.run_of(0);
        let others: Vec<_> = placement
            .runs()
            .into_iter()
            .filter(|place| self.is_per_device && *place != first)
            .collect();
        let mut model = if others.is_empty() {
            Box::new(run(first)?)
        } else {
            // Beside a run on the CPU, which cannot be seeded, they would only hide that the constructor draws.
            let are_all_gpus = !placement.runs().contains(&Place::Cpu);
            let draws = SameDraws::on(
                placement
                    .devices()
                    .map(|(_, device)| device)
                    .filter(|device| are_all_gpus && device.is_cuda()),
            );
            let model = put_together(job, first, &others, &mut |place| {
                draws.begin_run(placement.device_at(place))?;
                run(place)
            });
            draws.finish(placement.device(0))?;
            model?
        };
        shared.link_ties(job);
        let variables = variables::in_use(&model, survey, shared.take_variables())?;
        settle::settle(&mut model, survey, placement)?;
        lenders
            .iter()
            .try_for_each(|(place, lender)| self.keep_borrowed(*place, lender))?;
        Ok(Assembled { model, variables })
    }

    /// Reads in the weights of other devices that the model still holds, since a part may hide one that the survey gave
    /// to another unit. Fails if such a weight would be on the CPU while its holder is on a GPU.
    fn keep_borrowed(self, place: Place, lender: &Pager) -> std::result::Result<(), Failure> {
        match lender.any_held()? {
            Some(name) if !self.is_together && place != Place::Cpu => {
                Err(Failure::Constructor(Box::from(format!(
                    "a part on {place} hides `{name}`, which the plan keeps elsewhere: \
                     hold it in a field that is `Shardable`"
                ))))
            }
            _ => Ok(lender.keep_held()?),
        }
    }
}

/// Whether the model may hold tensors that no walk reaches.
fn hides(survey: &Survey) -> bool {
    survey.keeps_builder
        || !survey.followers.is_empty()
        || survey
            .units
            .iter()
            .any(|unit| !unit.part.identities.is_empty())
}

/// Takes each unit from the run for its own device.
fn put_together<M: Shardable>(
    job: &Job,
    first: Place,
    others: &[Place],
    run: &mut dyn FnMut(Place) -> std::result::Result<M, Failure>,
) -> std::result::Result<Box<M>, Failure> {
    let survey = &job.survey;
    let mut listed = None;
    let mut sketched = |place| {
        let model = run(place)?;
        let mut inventory = Inventory::of(&model);
        let clones = inventory.take_listed_clones();
        listed.get_or_insert(clones);
        Ok::<_, Failure>((model, Sketch::of(&inventory, survey)?, inventory))
    };
    let (model, expected, inventory) = sketched(first)?;
    let (mut model, mut runs) = (Box::new(model), Runs::new(inventory, survey));
    for &place in others {
        let (mut donor, sketch, mut inventory) = sketched(place)?;
        if expected.difference(&sketch) != Difference::None {
            // If a second run on this device agrees, the constructor has only asked where it runs.
            drop((donor, inventory));
            let again;
            (donor, again, inventory) = sketched(place)?;
            match sketch.difference(&again) {
                Difference::None => {}
                Difference::Tables => runs.impose_tables(&inventory)?,
                Difference::Other(name) => return Err(Failure::Unsteady(name)),
            }
        }
        runs.add(inventory);
        graft::graft(&mut *model, &mut donor, job, place)?;
    }
    runs.unite(&mut *model, hides(survey))?;
    runs::relist(&mut *model, &listed.unwrap_or_default())?;
    Ok(model)
}
