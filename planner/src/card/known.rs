//! The cards of `data/cards.tsv`, and the ways in which people and drivers name them.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::Card;
use crate::pasted::pattern;

struct Known {
    card: Card,
    /// The gigabytes that it is sold with.
    sold: u64,
    /// The [`key`] of each of its names.
    keys: Vec<String>,
}

static KNOWN: LazyLock<Vec<Known>> = LazyLock::new(|| {
    let lines = include_str!("../../data/cards.tsv").lines();
    let rows = lines.filter(|line| !line.starts_with('#'));
    rows.map(|row| read(row).expect("the file is a constant"))
        .collect()
});

fn read(row: &str) -> Option<Known> {
    let cells: Vec<&str> = row.split('\t').collect();
    let [name, also, sold, memory, bandwidth, flops, pcie, cap] = cells[..] else {
        return None;
    };
    let number = |cell: &str| cell.parse::<f64>().ok();
    let (generation, lanes) = pcie.split_once('x')?;
    // Copies reach about 25 GB/s of the 31.5 of PCIe 4.0 x16, and each generation doubles the rate.
    let link = 25e9 * (number(generation)? - 4.0).exp2() * number(lanes)? / 16.0;
    let (bandwidth, flops) = (number(bandwidth)? * 1e9, number(flops)? * 1e12);
    let memory = memory.parse::<u64>().ok()? << 20;
    let mut card = Card::new(name, memory, bandwidth, flops, link).ok()?;
    card.compute_cap = Some(cap.replace('.', "").parse().ok()?);
    let names = [name].into_iter().chain(also.split_terminator(','));
    Some(Known {
        card,
        sold: sold.parse().ok()?,
        keys: names.map(|name| key(name).0).collect(),
    })
}

/// A name without its case, spaces, vendor, brand and memory size, and that size.
fn key(name: &str) -> (String, Option<u64>) {
    static SIZE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(\d{1,3}) ?g(?:i?b)?\b"));
    static FILLER: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"nvidia|geforce|tesla|rtx|generation|[\s_-]"));
    let name = name.to_lowercase();
    let size = SIZE.captures(&name).and_then(|it| it[1].parse().ok());
    let key = FILLER.replace_all(&SIZE.replace(&name, ""), "").into();
    (key, size)
}

/// The cards that a name can mean, with the usual one first.
fn called(name: &str) -> impl Iterator<Item = &'static Card> {
    let (key, size) = key(name);
    let fits = move |it: &&Known| it.keys.contains(&key) && size.is_none_or(|size| size == it.sold);
    KNOWN.iter().filter(fits).map(|known| &known.card)
}

fn without_vendor(name: &str) -> &str {
    name.trim_start_matches("NVIDIA ")
}

impl Card {
    pub(crate) fn named(name: &str) -> Option<Self> {
        called(name).next().cloned()
    }

    /// The known card that a driver gives this name, and this many bytes if it tells them. The size tells apart the
    /// cards that share a name, and those whose names nvidia-smi has cut short.
    #[doc(hidden)]
    pub fn reported(name: &str, memory: Option<u64>) -> Option<Self> {
        let distance = |card: &Self| memory.map_or(0, |bytes| bytes.abs_diff(card.memory));
        let Some(start) = name.strip_suffix("...").map(without_vendor) else {
            return called(name).min_by_key(|card| distance(card)).cloned();
        };
        let mut cards = KNOWN.iter().map(|known| &known.card).filter(|card| {
            let whole = without_vendor(&card.name);
            // Error correction takes a sixteenth of the memory of some cards.
            whole.starts_with(start)
                && whole.len() > without_vendor(name).len()
                && distance(card) <= card.memory / 10
        });
        // `GeForce ...` may as well be a card that the file lacks.
        let first = cards.next().filter(|_| start.contains(char::is_numeric))?;
        let is_alike = |card: &Self| {
            card.compute_cap == first.compute_cap
                && card.bandwidth.abs_diff(first.bandwidth) < first.bandwidth / 8
        };
        cards.all(is_alike).then(|| first.clone())
    }

    /// The text that means this card and states no figure, if it is a known one.
    pub(super) fn known_as(&self) -> Option<String> {
        let known = KNOWN.iter().find(|known| known.card == *self)?;
        Some(match called(&self.name).next() == Some(self) {
            true => self.name.clone(),
            false => format!("{} {}GB", self.name, known.sold),
        })
    }
}

/// The known cards whose names are most like this one.
pub(super) fn nearest(name: &str) -> Vec<String> {
    let (key, _) = key(name);
    let likeness = |known: &Known| {
        let each = known.keys.iter().map(|it| strsim::jaro_winkler(it, &key));
        each.fold(0.0, f64::max)
    };
    let mut cards: Vec<_> = KNOWN.iter().map(|it| (likeness(it), &it.card)).collect();
    cards.sort_by(|a, b| b.0.total_cmp(&a.0));
    let short =
        |(_, card): &(f64, &Card)| without_vendor(&card.to_string()).replace("GeForce ", "");
    cards.iter().take(4).map(short).collect()
}
