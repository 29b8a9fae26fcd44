//! A plan as text. Each fact has a line of its own, so that a change makes a small diff.

use std::fmt;

use super::speed::duration;
use super::{Placement, Plan};
use crate::{Bytes, Usage};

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

impl Plan {
    pub(super) fn title(&self) -> String {
        let counted = match self.workload {
            Some(workload) if self.profiled => format!("{workload} (from a profile)"),
            Some(workload) => format!("{workload} (estimated)"),
            None => "weights only".to_owned(),
        };
        format!("Plan: {}, {counted}", self.strategy)
    }

    /// What each of [`Usage::parts`] is called.
    pub(super) fn part_names(&self) -> [&'static str; 7] {
        let retained = match self.workload.is_some_and(|workload| workload.is_training()) {
            true => "saved activations",
            false => "cache",
        };
        [
            "weights",
            "buffers",
            "offload slots",
            "room for experts",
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
        for row in self.rows_on(device.device) {
            write!(
                f,
                "  {:<44} {:>11}",
                printable(&row.label),
                Bytes(row.weights)
            )?;
            if row.layers > 1 {
                write!(f, "  {} layers", row.layers)?;
            }
            if row.tied {
                f.write_str("  tied")?;
            }
            if row.is_cut {
                f.write_str("  less what is listed apart")?;
            }
            match row.executes {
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
        let calls_away =
            |unit: &&Placement| unit.apart.iter().any(|it| it.executes != unit.executes);
        if let count @ 1.. = self.units.iter().filter(calls_away).count() {
            write!(f, "\nLayers that call a child on another device: {count}")?;
        }
        if let Some(speed) = self.speed() {
            write!(f, "\nEstimated speed: {speed}")?;
        }
        (self.speed_notes().iter().chain(&self.notes))
            .try_for_each(|note| write!(f, "\nNote: {}", printable(note)))
    }
}
