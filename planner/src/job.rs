//! The steps from a planner's options to a plan.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use crate::demand::Demand;
use crate::engine::llama_cpp;
use crate::error::{Result, refuse};
use crate::estimate::Habits;
use crate::grain::{Cut, Grain};
use crate::holdings::Holdings;
use crate::map::Pins;
use crate::model::Model;
use crate::names::Names;
use crate::piece::Piece;
use crate::search::{Search, SpillOrder, least};
use crate::{Description, Engine, MaxMemory, Place, Planner, Unit, Workload};

/// What still fits at this size is taken to have no bound.
const ENDLESS: usize = 1 << 30;

/// A planner's inputs, checked and indexed.
pub(crate) struct Job<'a> {
    pub options: &'a Planner<'a>,
    /// Its units, and the children that a device map pins.
    pub model: Model<'a>,
    /// The pin of each of those.
    places: Vec<Option<Place>>,
    pub holdings: Holdings,
    pub names: Names<'a>,
    pub pins: Pins,
    /// The pieces of each grain, once they are needed.
    pub cuts: [OnceCell<Option<Cut<'a>>>; Grain::COUNT],
}

impl<'a> Job<'a> {
    pub fn new(options: &'a Planner<'a>) -> Result<Self> {
        if !(0.0..1.0).contains(&options.headroom_share()) {
            refuse!(
                "a headroom of {} is not a share of a budget; use 0 to below 1",
                options.headroom_share()
            );
        }
        if let Some(engine) = options.settings.engine {
            engine.check_model(options.description)?;
        }
        let (description, engine) = (options.description, options.settings.engine);
        description.validate()?;
        let holdings = Holdings::new(description);
        let mut model = Model::new(
            description,
            &holdings,
            engine,
            Piece::all(description, |_, _| None::<()>),
        );
        let names = Names::new(options.description);
        let mut pins = Pins::new(&options.settings.map, &model, &names, engine)?;
        for (unit, required) in required_pins(options).into_iter().enumerate() {
            pins.places[unit] = required.or(pins.places[unit]);
        }
        let pieces = Piece::all(description, |unit, child| pins.of_child(unit, child));
        if pieces.len() > model.len() {
            model = Model::new(description, &holdings, engine, pieces);
        }
        let places = pins.of_pieces(&model.pieces);
        for (unit, &pin) in places.iter().enumerate() {
            if let Some(gpu @ Place::Gpu(_)) = pin.filter(|&pin| options.budgets.get(pin).is_none())
            {
                let gpus: Vec<_> = options
                    .budgets
                    .gpus()
                    .map(|(gpu, _)| gpu.to_string())
                    .collect();
                let gpus = match gpus.is_empty() {
                    true => "there is no GPU".to_owned(),
                    false => format!("the GPUs are {}", gpus.join(", ")),
                };
                refuse!(
                    "the device map puts `{}` on {gpu}, but {gpus}",
                    model.name(unit)
                );
            }
        }
        Ok(Self {
            options,
            model,
            places,
            holdings,
            names,
            pins,
            cuts: Default::default(),
        })
    }

    pub fn demand(&self, workload: Option<Workload>) -> Result<Demand> {
        let options = self.options;
        workload.map_or(Ok(()), |workload| workload.check(options.settings.engine))?;
        let description = options.description;
        if let (Some(Engine::LlamaCpp), Some(file), Some(workload)) =
            (options.settings.engine, &description.gguf, workload)
        {
            let settings = &options.settings;
            if settings.profile.is_some() {
                refuse!(
                    "a profile measures a model of candle, and llama.cpp runs its own; leave it out"
                );
            }
            let first_gpu = llama_cpp::FirstGpu::new(&options.budgets, settings.remote_gpus);
            let (needs, buffers) =
                llama_cpp::needs(description, file, workload, settings.full_cache, first_gpu)?;
            return Ok(Demand::of(&self.model, needs, Some(buffers)));
        }
        // Other engines have their own rules, and one GPU has nowhere to return from.
        let returns_results = !options.settings.results_in_place
            && options.settings.engine.is_none()
            && options.budgets.gpus().count() > 1;
        Demand::new(
            &self.model,
            workload,
            options.settings.profile.as_ref(),
            returns_results,
            |model| self.habits(model),
        )
    }

    pub fn habits(&self, model: &Description) -> Habits {
        let settings = &self.options.settings;
        let is_frugal =
            !settings.full_cache && (model.follows_config() || settings.engine.is_some());
        let habits = Habits {
            trims_windows: is_frugal,
            compresses: is_frugal,
            tokens_per_call: None,
        };
        (settings.engine).map_or(habits, |engine| engine.habits(habits))
    }

    pub fn search<'s>(&'s self, demand: &'s Demand) -> Search<'s> {
        let options = self.options;
        let workload = options.effective_workload();
        let headroom = options.headroom_share();
        Search {
            model: &self.model,
            demand,
            pins: &self.places,
            strategy: options.settings.strategy,
            ties: options
                .settings
                .engine
                .map_or(options.settings.ties, Engine::ties),
            headroom,
            weights_only: workload.is_none() && headroom == 0.0,
            compute_on_cpu: options.settings.compute_on_cpu
                || options.settings.engine == Some(Engine::LlamaCpp),
            engine: options.settings.engine,
            memo: None,
            spill_order: SpillOrder::FromEnd,
            grain: Grain::Whole,
            away: &[],
            room_limits: &options.room_limits,
            training: workload.is_some_and(|w| w.is_training()) || self.model.has_trainable(),
        }
    }

    pub fn largest_batch(&self) -> Result<usize> {
        self.largest("batch", None, |workload, batch| {
            workload.resized(batch, workload.length)
        })
    }

    pub fn longest_context(&self) -> Result<usize> {
        let limit = self.model.description.context_limit();
        self.largest("context", limit, |workload, length| {
            workload.resized(workload.batch, length)
        })
    }

    /// The context for an engine that is given none: the longest that leaves every layer on a GPU, within the model's
    /// limit. Below 4,096 tokens layers leave the GPUs instead, as they do under llama.cpp's `--fit`.
    pub fn default_context(&self) -> usize {
        const SHORTEST: usize = 4096;
        let step = llama_cpp::CONTEXT_STEP;
        let limit = self
            .model
            .description
            .context_limit()
            .unwrap_or(SHORTEST)
            .min(ENDLESS);
        let budgets = &self.options.budgets;
        // Many of vLLM's models keep the embedding and the head on every rank, and a checkpoint does not tell which.
        let may_copy_ends =
            self.options.settings.engine == Some(Engine::Vllm) && budgets.gpus().count() > 1;
        let ends = (self.model.description.units.iter())
            .filter(|unit| may_copy_ends && unit.stack.is_none());
        let copies: BTreeMap<_, _> = ends
            .flat_map(Unit::weights)
            .map(|it| (&it.key, it.bytes))
            .collect();
        let copies: u64 = copies.into_values().sum();
        let less_copies = |gpus: MaxMemory, (gpu, bytes): (usize, u64)| {
            gpus.gpu(gpu, bytes.saturating_sub(copies))
        };
        let gpus = budgets.gpus().fold(MaxMemory::new(), less_copies);
        let length = |steps: u64| limit.min(steps as usize * step);
        let overflows = |steps| {
            let demand = self.demand(Some(
                Workload::inference(1, length(steps)).fused_attention(),
            ));
            !demand.is_ok_and(|demand| {
                let search = self.search(&demand);
                search.fits(&gpus) && (gpus == *budgets || search.fits(budgets))
            })
        };
        let (shortest, most) = ((SHORTEST / step) as u64, limit.div_ceil(step) as u64);
        length(least(shortest + 1..most.max(shortest) + 1, overflows) - 1)
    }

    /// The largest size to which `resize` can take the workload with the model still fitting.
    fn largest(
        &self,
        what: &str,
        limit: Option<usize>,
        resize: impl Fn(Workload, usize) -> Workload,
    ) -> Result<usize> {
        let Some(workload) = self.options.effective_workload() else {
            refuse!("the largest batch and the longest context depend on a workload; give one");
        };
        self.demand(Some(workload))?;
        let overflows = |size| {
            let demand = self.demand(Some(resize(workload, size as usize)));
            !demand.is_ok_and(|demand| self.fits(&self.search(&demand), &self.options.budgets))
        };
        let most = limit.unwrap_or(ENDLESS).min(ENDLESS) as u64;
        match least(1..most + 1, overflows) as usize - 1 {
            ENDLESS => refuse!(
                "nothing in these budgets limits the {what}; plan for the size that you need"
            ),
            size => Ok(size),
        }
    }
}

/// Where the engine puts each unit whatever a device map says.
fn required_pins(options: &Planner) -> Vec<Option<Place>> {
    let on_cpu = options
        .settings
        .engine
        .map(|engine| engine.on_cpu(options.description));
    let mut pins: Vec<_> = on_cpu
        .into_iter()
        .flatten()
        .map(|it| it.then_some(Place::Cpu))
        .collect();
    pins.resize(options.description.units.len(), None);
    pins
}
