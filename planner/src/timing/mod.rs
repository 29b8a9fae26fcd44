//! How long a placement takes on known cards.
//!
//! Times are in whole nanoseconds, so that their sums do not depend on the order of the terms.

mod pace;

use std::collections::BTreeMap;

pub(crate) use self::pace::{Pace, Stage};
use self::pace::{Pass, Span};
use crate::estimate::{Call, Work};
use crate::job::Job;
use crate::search::{Search, Spot, account};
use crate::{Card, Engine, MaxMemory, Place, Usage, Workload};

/// With no workload, speed is estimated for a prompt of this many tokens.
const DEFAULT_PROMPT: usize = 512;
/// Unless a workload says otherwise, its time is that of its prompt and of this many new tokens.
const DEFAULT_REPLY: usize = 128;
/// What a kernel takes beyond its roofline time, and a copy between devices beyond that of its bytes, in seconds.
const LAUNCH: f64 = 3e-6;
const COPY: f64 = 10e-6;
/// What a launch costs its thread.
const QUEUEING: f64 = 5e-6;
/// The share of a layer's experts from which all are uploaded ahead of their calls.
const NEARLY_ALL: f64 = 0.9;
/// What a desktop's CPU reaches, and an NVMe disk.
pub(crate) const CPU_BANDWIDTH: f64 = 50e9;
pub(crate) const CPU_FLOPS: f64 = 0.5e12;
pub(crate) const DISK_BANDWIDTH: f64 = 2e9;

fn nanoseconds(seconds: f64) -> f64 {
    // A description may be of any size, and a time must stay finite.
    (seconds * 1e9).round().min(1e30)
}

/// What a device reaches, each second.
#[derive(Clone, Copy)]
struct Rates {
    bytes: f64,
    flops: f64,
    link: f64,
}

impl Rates {
    const CPU: Self = Self {
        bytes: CPU_BANDWIDTH,
        flops: CPU_FLOPS,
        link: f64::INFINITY,
    };

    fn of(card: &Card) -> Self {
        Self {
            bytes: card.bandwidth() * Card::BANDWIDTH_SHARE,
            flops: card.flops() * Card::ARITHMETIC_SHARE,
            link: card.link(),
        }
    }

    fn compute(self, call: &Call) -> f64 {
        let each =
            (call.kernels.iter()).map(|it| (it.bytes / self.bytes).max(it.flops / self.flops));
        nanoseconds(each.sum::<f64>() + call.launches * LAUNCH)
    }
}

/// A workload on some cards.
pub(crate) struct Timing<'a> {
    search: Search<'a>,
    budgets: &'a MaxMemory,
    pub workload: Workload,
    pub work: Work,
    chunks: f64,
    requests: f64,
    /// The time that a thread takes to launch the kernels of a prompt in chunks.
    queueing: f64,
}

impl<'a> Timing<'a> {
    /// For the pieces of `search`.
    pub fn new(job: &Job, search: &Search<'a>, budgets: &'a MaxMemory) -> Self {
        let (description, engine) = (job.model.description, job.options.settings.engine);
        let mut workload =
            (job.options.effective_workload()).unwrap_or(Workload::inference(1, DEFAULT_PROMPT));
        workload.chunk = workload.chunk.or(engine.and_then(Engine::chunk));
        let chunks = workload
            .chunk
            .map_or(1, |chunk| workload.length.div_ceil(chunk.max(1)))
            .max(1) as f64;
        let mut work = Work::default();
        let whole = description.parts.is_empty().then_some(description);
        let models = description.parts.iter().map(|(_, part)| part).chain(whole);
        for (model, pieces) in models.zip(search.model.parts()) {
            work.add(
                model,
                &search.model.pieces[pieces],
                workload,
                chunks,
                job.habits(model),
            );
        }
        let launches: f64 = work.prefill.iter().map(|call| call.launches).sum();
        let is_ahead = chunks > 1.0 && engine.is_none();
        Self {
            queueing: nanoseconds(if is_ahead {
                chunks * launches * QUEUEING
            } else {
                0.0
            }),
            search: *search,
            budgets,
            workload,
            work,
            chunks,
            requests: workload.requests() as f64,
        }
    }

    /// Whether there is work for several devices at a time.
    pub fn can_overlap(&self) -> bool {
        self.chunks * self.requests > 1.0
    }

    pub fn is_cut(&self) -> bool {
        self.search.model.is_cut()
    }

    fn rates(&self, device: Place) -> Rates {
        let card = device.gpu().and_then(|gpu| self.budgets.card(gpu));
        card.map_or(Rates::CPU, Rates::of)
    }

    /// The unit that hands this piece the hidden state. A child has none, since its result goes back to its parent.
    pub fn previous(&self, piece: usize) -> Option<usize> {
        let pieces = &self.search.model.pieces;
        let before = piece.checked_sub(1).filter(|_| !pieces[piece].is_child())?;
        Some(pieces[before].parent)
    }

    /// One piece by itself, with no room that keeps its experts. A GPU's card must be known.
    pub fn unit(&self, piece: usize, spot: Spot) -> Stage {
        self.piece(piece, spot, 1.0)
    }

    /// `missed` is the share of the chosen experts that their room does not hold.
    fn piece(&self, piece: usize, Spot { stored, executes }: Spot, missed: f64) -> Stage {
        let (model, rates) = (self.search.model, self.rates(executes));
        let source = match stored {
            _ if stored == executes => f64::INFINITY,
            Place::Disk => rates.link.min(DISK_BANDWIDTH),
            _ => rates.link,
        };
        let weights = model.own[piece].weights as f64;
        let pass = |call: &Call| {
            let compute = rates.compute(call);
            let span = |requests: f64| {
                if !model.is_sparse(piece) {
                    let upload = nanoseconds(weights / source);
                    return (Span::new(requests * compute, upload), upload);
                }
                let chosen = weights.min(requests * call.kernels[0].bytes);
                let upload = nanoseconds(missed * chosen / source);
                // An expert is uploaded once it is chosen, unless so many are that all go ahead.
                let total = match chosen > NEARLY_ALL * weights {
                    true => upload.max(requests * compute),
                    false => upload + requests * compute,
                };
                (Span { total, wait: 0.0 }, upload)
            };
            let (all, uploads) = span(self.requests);
            Pass {
                one: span(1.0).0,
                all,
                uploads,
                copy: match model.pieces[piece].is_child() {
                    true => 0.0,
                    false => nanoseconds(call.hidden / rates.link + COPY),
                },
            }
        };
        let stage = self.stage(piece, pass);
        let (unit, units) = (model.pieces[piece].unit, model.description.units.len());
        match model.pieces[piece].is_child() {
            true => stage,
            false => Stage {
                units: 1,
                neighbours: usize::from(unit > 0) + usize::from(unit + 1 < units),
                has_tied_head: unit + 1 == units && self.is_tied_head(piece),
                has_last_but_one: unit + 2 == units,
                ..stage
            },
        }
    }

    fn stage(&self, piece: usize, pass: impl Fn(&Call) -> Pass) -> Stage {
        Stage {
            prefill: pass(&self.work.prefill[piece]),
            decode: (self.work.decode[piece].as_ref()).map_or(Pass::default(), pass),
            ..Stage::default()
        }
    }

    /// A child's arguments and its result, over the link of one of the two devices.
    fn round_trips(&self, child: usize, device: Place) -> Stage {
        self.stage(child, |call| {
            let time = 2.0 * nanoseconds(call.hidden / self.rates(device).link + call.calls * COPY);
            Pass {
                one: Span::new(time, 0.0),
                all: Span::new(self.requests * time, 0.0),
                ..Pass::default()
            }
        })
    }

    /// For each device with offloaded experts, the share of them that its room does not hold. Every expert is taken to
    /// be as likely as any other.
    pub fn misses(&self, spots: &[Spot]) -> BTreeMap<Place, f64> {
        let rooms = self.search.rooms(spots);
        if rooms.iter().all(BTreeMap::is_empty) {
            return BTreeMap::new();
        }
        let mut devices = account(&self.search, self.budgets, spots);
        self.search.grow_rooms(spots, &mut devices);
        let missed = |usage: &Usage| {
            let all = rooms
                .iter()
                .filter_map(|it| Some(it.get(&usage.device)?.most as f64));
            (
                usage.device,
                (1.0 - usage.expert_room as f64 / all.sum::<f64>()).max(0.0),
            )
        };
        devices
            .iter()
            .filter(|it| it.expert_room > 0)
            .map(missed)
            .collect()
    }

    /// Chunks overlap past only some types of head, which a description does not tell apart.
    fn is_tied_head(&self, unit: usize) -> bool {
        let model = self.search.model;
        self.chunks == 1.0
            && self.search.engine.is_none()
            && model.unit(unit).stack.is_none()
            && (model.shared.iter()).any(|tie| tie.held.weights > 0 && tie.holders.contains(&unit))
    }

    /// What a stage adds to the time, in a plan whose stages overlap or in one whose stages take turns.
    pub fn pace(&self, stage: &Stage, overlaps: bool) -> Pace {
        let Stage {
            prefill, decode, ..
        } = stage;
        let copies = (stage.neighbours - 2 * stage.joins) as f64;
        let prompts = self.chunks * (prefill.all.total + self.requests * copies * prefill.copy);
        let tokens = decode.all.total - decode.all.wait + self.requests * copies * decode.copy;
        if !overlaps {
            return Pace {
                first_chunk: prompts,
                other_chunks: 0.0,
                token: tokens,
                round: decode.uploads,
            };
        }
        let first_chunk = prefill.one.total + copies * prefill.copy;
        Pace {
            first_chunk,
            other_chunks: prompts - first_chunk,
            token: decode.one.total - decode.one.wait + copies * decode.copy,
            round: tokens.max(decode.uploads),
        }
    }

    /// The new tokens whose time counts.
    pub fn reply(&self) -> f64 {
        match self.work.generates && !self.workload.is_training() {
            true => self.workload.reply.unwrap_or(DEFAULT_REPLY) as f64,
            false => 0.0,
        }
    }

    /// The time to read the prompts. One thread launches the kernels of all a prompt's chunks, and the GPUs cannot be
    /// ahead of it.
    pub fn prefill(&self, pace: Pace) -> f64 {
        pace.prefill().max(self.queueing)
    }

    /// The time of the workload: its prompts and their replies.
    pub fn total(&self, pace: Pace) -> f64 {
        self.prefill(pace) + self.reply() * pace.decode()
    }

    /// What each device executes.
    pub fn stages(&self, spots: &[Spot]) -> BTreeMap<Place, Stage> {
        let runner = self.search.runner_of_offloaded(spots);
        let (mut stages, mut previous) = (BTreeMap::<Place, Stage>::new(), None);
        let (pieces, misses) = (&self.search.model.pieces, self.misses(spots));
        for (index, (piece, mut spot)) in pieces.iter().zip(spots.iter().copied()).enumerate() {
            if spot.stored.gpu().is_none() {
                spot.executes = runner.unwrap_or(spot.executes);
            }
            let mut add = |device: Place, more: Stage| {
                let stage = stages.entry(device).or_default();
                *stage = stage.and(&more);
            };
            let missed = misses.get(&spot.executes).copied().unwrap_or(1.0);
            let mut stage = self.piece(index, spot, missed);
            let ends = [spots[piece.parent].executes, spot.executes];
            if !piece.is_child() {
                stage.joins = usize::from(previous.replace(spot.executes) == Some(spot.executes));
            } else if ends[0] != ends[1] {
                let gpus = ends.into_iter().filter(|end| end.gpu().is_some());
                gpus.for_each(|gpu| add(gpu, self.round_trips(index, gpu)));
            }
            add(spot.executes, stage);
        }
        stages
    }

    /// Whether the devices of this placement work at the same time.
    pub fn overlaps(&self, spots: &[Spot]) -> bool {
        self.can_overlap()
            && !waits_for_cpu(spots)
            && (self.search.model.pieces.iter().zip(spots))
                .all(|(piece, spot)| spot.executes == spots[piece.parent].executes)
            && self.stages(spots).values().all(Stage::is_one_run)
    }

    pub fn of(&self, spots: &[Spot]) -> Pace {
        let (stages, overlaps) = (self.stages(spots), self.overlaps(spots));
        let paces = stages.values().map(|stage| self.pace(stage, overlaps));
        paces.fold(Pace::default(), Pace::and)
    }
}

/// Whether the CPU computes on a GPU's result, which blocks the thread that would hand out the next chunk.
pub(crate) fn waits_for_cpu(spots: &[Spot]) -> bool {
    let is_on_cpu = |spot: &&Spot| spot.executes == Place::Cpu;
    spots
        .iter()
        .skip_while(is_on_cpu)
        .any(|spot| is_on_cpu(&spot))
}
