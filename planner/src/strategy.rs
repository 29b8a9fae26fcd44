//! The choices of how to spread a model and its tied weights.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{PlanError, Result, refuse};

/// How to spread a model over the GPUs. The names but `Fastest` are accelerate's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Strategy {
    /// The same as `Balanced`.
    #[default]
    Auto,
    /// Minimises the fullest GPU's share of its budget, then evens out the others.
    Balanced,
    /// Puts as little as possible on the first GPU, and balances the others.
    #[serde(rename = "balanced_low_0")]
    BalancedLow0,
    /// Fills each GPU before it uses the next.
    Sequential,
    /// Minimises the estimated time of the workload's prompt and [reply](crate::Workload::reply). Each GPU's
    /// [card](crate::Card) must be known.
    Fastest,
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Balanced => "balanced",
            Self::BalancedLow0 => "balanced_low_0",
            Self::Sequential => "sequential",
            Self::Fastest => "fastest",
        })
    }
}

impl FromStr for Strategy {
    type Err = PlanError;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase().replace('-', "_");
        let all = [
            Self::Auto,
            Self::Balanced,
            Self::BalancedLow0,
            Self::Sequential,
            Self::Fastest,
        ];
        match all
            .into_iter()
            .find(|strategy| strategy.to_string() == name)
        {
            Some(strategy) => Ok(strategy),
            None => refuse!(
                "`{text}` is not a strategy; use auto, balanced, balanced_low_0, sequential or fastest"
            ),
        }
    }
}

/// How many copies of a tied weight there may be. A trainable weight is copied only if a device map parts its users.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ties {
    /// Whichever gives the better plan.
    #[default]
    Best,
    /// One, with all its users on its device unless a device map parts them. transformers needs this.
    OneCopy,
    /// One on each device whose run of units uses it. vLLM needs this.
    Copied,
}
