//! Runs the constructor once for each device, and makes one model of the runs.

use std::collections::HashMap;
use std::sync::Arc;

use candle_core::Var;
use candle_nn::VarBuilder;
use shardable_planner::Place;

use super::build::{Failure, Job, Run, Shared};
use super::{graft, settle, variables};
use crate::Shardable;
use crate::call::model::Mirror;
use crate::error::{Error, Result};
use crate::offload::Pager;
use crate::survey::Hold;

pub(super) struct Assembled<M> {
    pub model: Box<M>,
    pub variables: Vec<(String, Var)>,
    pub mirrors: Vec<Mirror>,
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
    construct: &dyn Fn(VarBuilder<'static>) -> candle_core::Result<M>,
) -> Result<Assembled<M>> {
    let Job {
        survey, placement, ..
    } = &**job;
    // A run on the CPU will not do if the model hides tensors from walks, since those could not be moved afterwards.
    let hides = survey.keeps_builder
        || !survey.followers.is_empty()
        || survey
            .units
            .iter()
            .any(|unit| !unit.part.identities.is_empty());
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
    let mut claims = survey.units.iter().flat_map(|unit| &unit.claims);
    if claims.all(|claim| matches!(claim.hold, Hold::Direct | Hold::HiddenTie)) {
        ways.swap(0, 1);
    }
    let count = if placement.devices().len() > 1 {
        ways.len()
    } else {
        1
    };
    let (mut load_error, mut constructor_error) = (None, None);
    for way in ways[..count].iter().filter(is_possible) {
        match way.attempt(job, construct) {
            Ok(assembled) => return Ok(assembled),
            Err(Failure::Load(error)) => load_error = load_error.or(Some(error)),
            Err(Failure::Constructor(error)) => {
                constructor_error = constructor_error.or(Some(error))
            }
        }
    }
    let error = load_error.or(constructor_error.map(Error::constructor));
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
                    .partition(|(index, _)| placement.place(*index) == usage.device);
                let mut tables: HashMap<_, _> = others
                    .iter()
                    .flat_map(|(_, unit)| &unit.buffers)
                    .map(|(key, bytes)| (key, bytes))
                    .collect();
                for (key, _) in own.iter().flat_map(|(_, unit)| &unit.buffers) {
                    tables.remove(key);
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
        construct: &dyn Fn(VarBuilder<'static>) -> candle_core::Result<M>,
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
        let first = placement.place(0);
        let mut model = Box::new(run(first)?);
        for (place, _) in placement
            .devices()
            .filter(|(place, _)| self.is_per_device && *place != first)
        {
            let mut donor = run(place)?;
            graft::graft(&mut *model, &mut donor, job, place).map_err(Error::from)?;
        }
        let variables = variables::in_use(&model, survey, shared.take_variables())?;
        let mirrors = settle::settle(&mut model, survey, placement, &variables)?;
        lenders
            .iter()
            .try_for_each(|(place, lender)| self.keep_borrowed(*place, lender))?;
        if !self.is_per_device {
            crate::log::warn(
                "shardable ran the model's constructor with the CPU as `vb.device()`, since it fails on a GPU, \
                 or makes more there than the budgets allow: a choice that it makes by the device's kind is the CPU's",
            );
        }
        Ok(Assembled {
            model,
            variables,
            mirrors,
        })
    }

    /// Reads in the weights of other devices that the model still holds, since a part may hide one that the survey gave
    /// to another unit. Fails if such a weight would be on the CPU while its holder is on a GPU.
    fn keep_borrowed(self, place: Place, lender: &Pager) -> std::result::Result<(), Failure> {
        match lender.any_held()? {
            Some(name) if !self.is_together && place != Place::Cpu => {
                Err(Failure::Constructor(candle_core::Error::Msg(format!(
                    "a part on {place} hides `{name}`, which the plan keeps elsewhere: \
                     hold it in a field that is `Shardable`"
                ))))
            }
            _ => Ok(lender.keep_held()?),
        }
    }
}
