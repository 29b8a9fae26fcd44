//! Budgets as people type them or paste them.

use std::str::FromStr;
use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::Value;

use super::{MAX_GPUS, MaxMemory};
use crate::error::{PlanError, Result, refuse};
use crate::json::Object;
use crate::pasted::{self, pattern};
use crate::{Bytes, Card, ListedGpus, Place, nvidia_smi, parse_size};

impl MaxMemory {
    /// Adds a device that is given as a size, a card, or `card@size`.
    fn add_text(&mut self, place: Place, text: &str) -> Result<()> {
        let (bytes, card) = size_and_card(text)?;
        match (place, card) {
            (Place::Gpu(gpu), Some(card)) => drop(self.kinds.insert(gpu, Ok(card))),
            (_, Some(card)) => {
                refuse!("{place} is given the card `{card}`; give it a size, as in `64GiB`")
            }
            (_, None) => {}
        }
        self.add(place, bytes)
    }

    fn from_nvidia_smi(cards: &[nvidia_smi::Listed]) -> Result<Self> {
        let buses = cards.iter().map(|card| (card.number, card.bus.clone()));
        let mut budgets = Self::of_cards(Some(&ListedGpus(buses.collect())));
        for card in cards {
            let name = card.name.as_deref();
            let known = name.and_then(|name| Card::reported(name, card.total));
            let bytes = match (card.bytes, &known, name) {
                (Some(bytes), ..) => bytes,
                (_, Some(known), _) => known.budget(),
                (_, None, name) => refuse!(
                    "{}. Or give what `{}` prints",
                    Card::unknown(name.unwrap_or_default()),
                    nvidia_smi::QUERY
                ),
            };
            budgets.add(Place::Gpu(card.number), bytes)?;
            let kind = name.map(|name| (card.number, known.ok_or_else(|| name.into())));
            budgets.kinds.extend(kind);
        }
        Ok(budgets)
    }

    fn from_json(text: &str) -> Result<Self> {
        let mut budgets = Self::new();
        for (place, size) in pasted::dict::<Object<Value>>("max_memory", text)?.0 {
            match (&size, size.as_u64()) {
                (_, Some(bytes)) => budgets.add(place.parse()?, bytes)?,
                (Value::String(text), _) => budgets.add_text(place.parse()?, text)?,
                _ => refuse!("the budget of `{place}` is {size}; write a size or whole bytes"),
            }
        }
        Ok(budgets)
    }

    fn from_list(text: &str) -> Result<Self> {
        let (mut budgets, mut next_gpu) = (Self::new(), 0);
        refuse_decimal_comma(text)?;
        // Lines part the devices only of what looks like a list, so that an error shows any other text whole.
        let is_list = text.trim_start().starts_with(|c: char| c.is_ascii_digit())
            || text.contains('=')
            || text
                .split([',', '\n'])
                .any(|entry| size_and_card(entry).is_ok());
        for entry in (text.split(|c| c == ',' || (c == '\n' && is_list)))
            .filter(|entry| !entry.trim().is_empty())
        {
            if let Some((place, size)) = entry.split_once('=') {
                budgets.add_text(place.parse()?, size)?;
                continue;
            }
            let (count, size) = counted(entry);
            let Ok(count @ 1..=MAX_GPUS) = count.trim().parse() else {
                refuse!(
                    "`{entry}` needs a number of GPUs from 1 to {MAX_GPUS}, as in `4x24GiB`, \
                     or a device, as in `0=24GiB`"
                );
            };
            for ordinal in next_gpu..next_gpu + count {
                budgets.add_text(Place::Gpu(ordinal), size)?;
            }
            next_gpu += count;
        }
        Ok(budgets)
    }
}

/// The two sides of `4x24GiB`. The `X` of `RTX` parts nothing.
fn counted(entry: &str) -> (&str, &str) {
    let parts = entry.split_once(['x', 'X', '×']);
    let is_count = |(count, _): &(&str, &str)| !count.contains(char::is_alphabetic);
    parts.filter(is_count).unwrap_or(("1", entry))
}

fn size_and_card(text: &str) -> Result<(u64, Option<Card>)> {
    static MODEL_NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\d{4}(?:$|[^\d._])"));
    static TI: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)^\d{4}\s*ti$"));
    let text = text.trim();
    if let Some((name, size)) = text.split_once('@') {
        let (card, bytes): (Card, _) = (name.parse()?, parse_size(size)?);
        // People write the size that a card is sold as, which may be a little more than it shows.
        if bytes > card.memory() + card.memory() / 8 {
            refuse!(
                "the budget in `{text}` is above the card's {}; lower it, or if yours has more, write \
                 `{name} (memory {size})`",
                Bytes(card.memory())
            );
        }
        return Ok((bytes, Some(card)));
    }
    // `3050 Ti` is a card, though it would read as so many tebibytes.
    let no_size = match parse_size(text) {
        Ok(bytes) if !TI.is_match(text) => return Ok((bytes, None)),
        size => size.err(),
    };
    let is_name = text.starts_with(char::is_alphabetic) || text.contains('(');
    match (text.parse::<Card>(), no_size) {
        (Ok(card), _) => Ok((card.budget(), Some(card))),
        (Err(no_card), Some(no_size)) if !is_name => match MODEL_NUMBER.is_match(text) {
            true => refuse!("{no_size}. And {no_card}"),
            false => Err(no_size),
        },
        (Err(no_card), _) => Err(no_card),
    }
}

/// `cpu=0,5TB` would read as no host memory and a GPU of 5 TB. Only a lone `0`, an unused GPU, may have no unit.
fn refuse_decimal_comma(text: &str) -> Result<()> {
    let entries: Vec<&str> = text.split(',').collect();
    for pair in entries.windows(2) {
        let (whole, fraction) = (pair[0].trim_start(), pair[1].trim_end());
        let is_digit = |c: char| c.is_ascii_digit();
        let (_, last) = counted(whole.rsplit(['=', '@', '\n']).next().unwrap_or(whole));
        if whole != "0"
            && whole.ends_with(is_digit)
            && !last.contains(char::is_alphabetic)
            && Card::named(last).is_none()
            && fraction.starts_with(is_digit)
            && parse_size(fraction).is_ok()
            && fraction != "0"
        {
            refuse!(
                "`{whole},{fraction}` has a comma in a number, but commas part the devices; \
                 write `{whole}.{fraction}`, or give `{whole}` a unit"
            );
        }
    }
    Ok(())
}

impl FromStr for MaxMemory {
    type Err = PlanError;

    /// Reads `0=24GiB,1=16GB,cpu=64GiB,disk=1TB`, `4x24GiB`, `2xRTX 4090,RTX 3060@8GiB`, accelerate's `max_memory` as
    /// JSON or as a Python dict, or what nvidia-smi prints.
    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let budgets = match nvidia_smi::cards(text)? {
            Some(cards) => Self::from_nvidia_smi(&cards)?,
            None if pasted::is_dict(text) => Self::from_json(text)?,
            None => Self::from_list(text)?,
        };
        if budgets.bytes.is_empty() {
            refuse!("no budget is given; write `4x24GiB` or `0=24GiB,cpu=64GiB`");
        }
        Ok(budgets)
    }
}
