//! A plan as text. Each fact has a line of its own, so that a change makes a small diff.

use std::fmt;

use super::speed::duration;
use super::{Placement, Plan};
use crate::{Bytes, Place, Usage};

const BAR_CELLS: u128 = 24;

/// Shows control characters as escapes, so that a name cannot break a line or drive a terminal.
pub(super) fn printable(text: &str) -> String {
    let mut out = String::new();
    for c in text.chars() {
        match c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') {
            true => out.extend(c.escape_default()),
            false => out.push(c),
        }
    }
    out
}

/// Consecutive elements of one stack that share a placement, or a single unit.
pub(super) struct Run<'a>(pub &'a [Placement]);

impl Run<'_> {
    pub fn label(&self) -> String {
        let (first, last) = (&self.0[0], &self.0[self.0.len() - 1]);
        printable(&match (&first.stack, &last.stack) {
            _ if first.name.is_empty() && self.0.len() == 1 => "(the whole model)".to_owned(),
            _ if self.0.len() == 1 => first.name.clone(),
            (Some((_, from)), Some((_, to)))
                if first.name.ends_with(&format!(".{from}")) && from != to =>
            {
                format!("{}-{to}", first.name)
            }
            _ => format!("{} to {}", first.name, last.name),
        })
    }

    pub fn weights(&self) -> u64 {
        self.0
            .iter()
            .map(|unit| unit.weights)
            .fold(0, u64::saturating_add)
    }

    /// The number of stack elements in it.
    pub fn layers(&self) -> usize {
        let indices = self.0.chunk_by(|a, b| a.stack == b.stack);
        indices.filter(|units| units[0].stack.is_some()).count()
    }
}

impl Plan {
    /// The runs of units that are stored on `place`.
    pub(super) fn runs_on(&self, place: Place) -> impl Iterator<Item = Run<'_>> {
        let continues = |a: &Placement, b: &Placement| {
            let next = match (&a.stack, &b.stack) {
                (Some((a, i)), Some((b, j))) => a == b && j.checked_sub(*i).is_some_and(|d| d <= 1),
                _ => false,
            };
            next && (a.stored, a.executes) == (b.stored, b.executes)
        };
        let runs = self.units.chunk_by(continues);
        runs.filter(move |run| run[0].stored == place).map(Run)
    }

    pub(super) fn title(&self) -> String {
        let counted = match self.workload {
            Some(workload) if self.profiled => format!("{workload} (from a profile)"),
            Some(workload) => format!("{workload} (estimated)"),
            None => "weights only".to_owned(),
        };
        format!("Plan: {}, {counted}", self.strategy)
    }

    /// What each of [`Usage::parts`] is called.
    pub(super) fn part_names(&self) -> [&'static str; 6] {
        let retained = match self.workload.is_some_and(|workload| workload.is_training()) {
            true => "saved activations",
            false => "cache",
        };
        [
            "weights",
            "buffers",
            "offload slots",
            retained,
            "activations",
            "gradients and optimizer",
        ]
    }

    fn write_device(&self, f: &mut fmt::Formatter<'_>, device: &Usage) -> fmt::Result {
        write!(f, "\n{:<6} ", device.device)?;
        if device.unlimited {
            writeln!(f, "{}", Bytes(device.peak))?;
        } else {
            let scaled = |bytes: u64, scale: u128| {
                let budget = u128::from(device.budget.max(1));
                (u128::from(bytes) * scale + budget / 2) / budget
            };
            let cells = |bytes| scaled(bytes, BAR_CELLS).min(BAR_CELLS) as usize;
            let (weights, peak) = (
                cells(device.weights),
                cells(device.peak.max(device.weights)),
            );
            writeln!(
                f,
                "{}{}{} {:>3}%  {} of {}",
                "█".repeat(weights),
                "▒".repeat(peak - weights),
                "·".repeat(BAR_CELLS as usize - peak),
                scaled(device.peak, 100),
                Bytes(device.peak),
                Bytes(device.budget),
            )?;
        }
        if device.peak != device.weights || device.headroom > 0 {
            let parts = self.part_names().into_iter().zip(device.parts());
            let parts: Vec<String> = (parts.chain([("headroom", device.headroom)]))
                .filter(|&(_, bytes)| bytes > 0)
                .map(|(name, bytes)| format!("{name} {}", Bytes(bytes)))
                .collect();
            writeln!(f, "       {}", parts.join(", "))?;
        }
        if let Some(time) = self.time_on(device.device) {
            let card = (time.card.as_deref()).map_or(String::new(), |card| printable(card) + ": ");
            match time.prefill_seconds > 0.0 {
                true => writeln!(
                    f,
                    "       {card}{} for the prompt, {} for each token",
                    duration(time.prefill_seconds),
                    duration(time.decode_seconds)
                )?,
                false => writeln!(f, "       {card}not used")?,
            }
        }
        for run in self.runs_on(device.device) {
            write!(f, "  {:<44} {:>11}", run.label(), Bytes(run.weights()))?;
            if run.layers() > 1 {
                write!(f, "  {} layers", run.layers())?;
            }
            if run.0.iter().any(|unit| unit.tied) {
                f.write_str("  tied")?;
            }
            match run.0[0].executes {
                executes if executes != device.device => writeln!(f, "  streamed to {executes}")?,
                _ => writeln!(f)?,
            }
        }
        Ok(())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.title())?;
        for device in &self.devices {
            self.write_device(f, device)?;
        }
        write!(
            f,
            "\nChanges of device in a forward pass: {}",
            self.crossings()
        )?;
        if let Some(speed) = self.speed() {
            write!(f, "\nEstimated speed: {speed}")?;
        }
        (self.speed_notes().iter().chain(&self.notes))
            .try_for_each(|note| write!(f, "\nNote: {}", printable(note)))
    }
}
