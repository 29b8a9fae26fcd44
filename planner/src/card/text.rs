//! A card as text: a name, and perhaps figures in brackets.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::{Card, known};
use crate::error::{PlanError, Result, refuse};
use crate::parse_size;
use crate::pasted::pattern;

impl Card {
    /// How to state the figures of a card.
    pub(crate) const FIGURES: &str =
        "(memory 24GiB bandwidth 900GB/s arithmetic 80TFLOPS link 25GB/s)";

    pub(crate) fn unknown(name: &str) -> PlanError {
        PlanError::invalid(format!(
            "`{name}` is not a known card; the nearest are {}. For another card, give its size alone, as in \
             `24GiB`, or all four of its figures, as in `{name} {}`",
            known::nearest(name).join(", "),
            Self::FIGURES
        ))
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = self.known_as() {
            return f.write_str(&name);
        }
        let memory = match self.memory % (1 << 20) {
            0 => format!("{}MiB", self.memory >> 20),
            _ => format!("{}B", self.memory),
        };
        write!(
            f,
            "{} (memory {memory} bandwidth {}GB/s arithmetic {}TFLOPS link {}GB/s",
            self.name,
            self.bandwidth as f64 / 1e3,
            self.flops as f64 / 1e6,
            self.link as f64 / 1e3
        )?;
        if let Some(cap) = self.compute_cap {
            write!(f, " capability {}.{}", cap / 10, cap % 10)?;
        }
        f.write_str(")")
    }
}

/// The figures in the brackets.
#[derive(Default)]
struct Stated {
    memory: Option<u64>,
    bandwidth: Option<f64>,
    flops: Option<f64>,
    link: Option<f64>,
    compute_cap: Option<u32>,
}

impl Stated {
    fn new(text: &str) -> Result<Self> {
        static FIGURE: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r"(?i)^\s*([a-z]+)\s+([\d.]+)\s*([KMGT]i?B/s|TFLOPS|[KMGT]i?B?\b|B\b)?")
        });
        let (mut stated, mut rest) = (Self::default(), text.trim());
        while !rest.is_empty() {
            let unclear = || {
                PlanError::invalid(format!(
                    "`{rest}` is not a figure of a card; write them as in `{}`, with `capability 8.6` if you like",
                    Card::FIGURES
                ))
            };
            let found = FIGURE.captures(rest).ok_or_else(unclear)?;
            let (what, digits) = (found[1].to_lowercase(), &found[2]);
            let unit = found.get(3).map_or("", |unit| unit.as_str()).to_lowercase();
            let number: f64 = digits.parse().map_err(|_| unclear())?;
            let size = |unit: &str| parse_size(&format!("{digits}{unit}"));
            let is_repeated = match (what.as_str(), unit.as_str(), unit.strip_suffix("/s")) {
                ("memory", unit, None) => stated.memory.replace(size(unit)?).is_some(),
                ("bandwidth", _, Some(unit)) => {
                    stated.bandwidth.replace(size(unit)? as f64).is_some()
                }
                ("link", _, Some(unit)) => stated.link.replace(size(unit)? as f64).is_some(),
                ("arithmetic", "tflops", _) => stated.flops.replace(number * 1e12).is_some(),
                ("capability", "", _) if (1.0..50.0).contains(&number) => {
                    let cap = (number * 10.0).round() as u32;
                    stated.compute_cap.replace(cap).is_some()
                }
                _ => return Err(unclear()),
            };
            if is_repeated {
                refuse!("`({text})` states the {what} twice; give it once");
            }
            rest = rest[found[0].len()..].trim_start();
        }
        Ok(stated)
    }

    /// The card, if every figure is stated or is that of a `known` one.
    fn card(&self, name: &str, known: Option<&Card>) -> Option<Result<Card>> {
        let card = Card::new(
            known.map_or(name, Card::name),
            self.memory.or(known.map(Card::memory))?,
            self.bandwidth.or(known.map(Card::bandwidth))?,
            self.flops.or(known.map(Card::flops))?,
            self.link.or(known.map(Card::link))?,
        );
        let compute_cap = self.compute_cap.or(known.and_then(Card::compute_cap));
        Some(card.map(|card| Card {
            compute_cap,
            ..card
        }))
    }
}

impl FromStr for Card {
    type Err = PlanError;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let (name, figures) = match text.strip_suffix(')').and_then(|it| it.rsplit_once('(')) {
            Some((name, figures)) => (name.trim(), figures),
            None if text.contains(['(', ')']) => refuse!(
                "the brackets of `{text}` are not a pair at its end; write a card's figures with no commas, \
                 as in `{}`",
                Self::FIGURES
            ),
            None => (text, ""),
        };
        let stated = Stated::new(figures)?;
        let card =
            (stated.card(name, None)).or_else(|| stated.card(name, Self::named(name).as_ref()));
        card.unwrap_or_else(|| Err(Self::unknown(name)))
    }
}
