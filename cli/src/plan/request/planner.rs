//! The budgets, the workload and the planner that a request's options stand for.

use anyhow::{Result, bail};
use shardable_planner::{Description, MaxMemory, Optimizer, Planner, Profile, Workload};

use super::{Largest, OptimizerName, Request};
use crate::plan::format::Format;
use crate::plan::model;

impl Request {
    pub(super) fn budgets(&self) -> Result<MaxMemory> {
        Ok(match (&self.gpus, &self.max_memory) {
            (None, None) => {
                bail!("no budget is given; pass --gpus 4x24GiB, or --max-memory 0=24GiB,cpu=64GiB")
            }
            (Some(gpus), Some(others)) => {
                let (first, second): (MaxMemory, MaxMemory) = (gpus.parse()?, others.parse()?);
                let are_typed = first.cards().or(second.cards()).is_none();
                match first.and(second) {
                    // Sizes with no device go on from the last GPU.
                    Err(twice) if are_typed => {
                        format!("{gpus},{others}").parse().map_err(|_| twice)?
                    }
                    both => both?,
                }
            }
            (Some(text), None) | (None, Some(text)) => text.parse()?,
        })
    }

    /// The planner, and the answer to `--largest`.
    pub(super) fn planner<'a>(
        &self,
        description: &'a Description,
        budgets: MaxMemory,
    ) -> Result<(Planner<'a>, Option<String>)> {
        let mut planner = Planner::new(description, budgets)
            .strategy(self.strategy.unwrap_or_default())
            .headroom(self.headroom.unwrap_or(0.0))
            .compute_on_cpu(self.compute_on_cpu)
            .whole_layers(self.whole_layers)
            .results_in_place(self.results_in_place)
            .remote_gpus(self.rpc.len())
            .full_cache(self.full_cache);
        if let Some(engine) = self.format.and_then(Format::engine) {
            planner = planner.engine(engine);
        }
        planner = match (&self.device_map, &self.layers) {
            (Some(_), Some(_)) => bail!("give either `device-map` or `layers`, not both"),
            (Some(path), None) => planner.device_map(model::read(path, str::parse)?),
            (None, Some(layers)) => planner.device_map(layers.parse()?),
            (None, None) => planner,
        };
        let profile = self
            .profile
            .as_ref()
            .map(|path| model::read(path, Profile::from_json));
        let profile = profile.transpose()?;
        let measured = profile.as_ref().and_then(Profile::largest_workload);
        let Some(workload) = self.workload(measured)? else {
            return Ok((planner, None));
        };
        planner = profile
            .into_iter()
            .fold(planner, Planner::profile)
            .workload(workload);
        let (mut batch, mut length) = (workload.batch(), workload.length());
        // When nothing fits, planning for 1 explains why.
        let finding = match self.largest {
            Some(Largest::Batch) => {
                batch = planner.largest_batch()?.max(1);
                Some(format!(
                    "Largest batch that fits at length {length}: {batch}"
                ))
            }
            Some(Largest::Context) => {
                length = planner.longest_context()?.max(1);
                let is_limit = description.context_limit() == Some(length);
                let why = if is_limit {
                    "\nThat is the model's own limit."
                } else {
                    ""
                };
                Some(format!(
                    "Longest context that fits at batch {batch}: {length}{why}"
                ))
            }
            None => None,
        };
        Ok((planner.workload(workload.resized(batch, length)), finding))
    }

    /// The workload asked for. What is not given is taken from the `measured` one.
    pub(super) fn workload(&self, measured: Option<Workload>) -> Result<Option<Workload>> {
        let trains = self.train
            || self.optimizer.is_some()
            || self.recompute
            || self.in_blocks
            || self.lora_rank.is_some();
        // These engines always fuse attention, and choose a length if they are given none.
        let is_server = matches!(self.format, Some(Format::Vllm | Format::LlamaCpp));
        let has_kind = trains || self.all_logits || (self.fused_attention && !is_server);
        let length = (self.length.or(measured.map(|workload| workload.length())))
            .or((self.largest == Some(Largest::Context)).then_some(1));
        let Some(length) = length else {
            if has_kind
                || (self.full_cache && !is_server)
                || self
                    .batch
                    .or(self.in_chunks)
                    .or(self.at_once)
                    .or(self.reply)
                    .is_some()
                || self.largest.is_some()
            {
                bail!("a workload needs the length of its sequences, as in --length 2048");
            }
            return Ok(None);
        };
        let batch = self
            .batch
            .or(measured.map(|workload| workload.batch()))
            .unwrap_or(1);
        let mut workload = match (measured, self.optimizer) {
            (Some(measured), _) if !has_kind => measured.resized(batch, length),
            (_, Some(OptimizerName::Sgd)) => Workload::training(batch, length, Optimizer::Sgd),
            _ if trains => Workload::training(batch, length, Optimizer::AdamW),
            _ => Workload::inference(batch, length),
        };
        if self.all_logits {
            workload = workload.all_logits();
        }
        if self.fused_attention {
            workload = workload.fused_attention();
        }
        if self.in_blocks {
            workload = workload.in_blocks();
        }
        if self.recompute {
            workload = workload.recompute();
        }
        workload = self
            .in_chunks
            .into_iter()
            .fold(workload, Workload::in_chunks);
        workload = self.reply.into_iter().fold(workload, Workload::reply);
        Ok(Some(
            self.at_once.into_iter().fold(workload, Workload::at_once),
        ))
    }
}
