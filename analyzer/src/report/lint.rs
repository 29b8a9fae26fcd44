//! What a lint is called, and how much it matters.

use super::{Finding, Location, Subject};

/// One rule.
#[derive(Debug)]
#[non_exhaustive]
pub struct Lint {
    /// Its stable name.
    pub name: &'static str,
    /// Its default level. Lints that guard against a plan changing a model's values have `Deny`.
    pub level: Level,
    /// What it finds, in one line.
    pub summary: &'static str,
    /// Why that matters and how to mend it, in Markdown.
    pub explanation: &'static str,
}

/// What a finding does to a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// It is not shown.
    Allow,
    /// It is shown.
    Warn,
    /// It is shown, and the run fails.
    Deny,
}

impl Level {
    /// The word for it in Cargo.toml.
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Warn => "warn",
            Self::Deny => "deny",
        }
    }
}

impl Lint {
    /// A finding about the code at `location`, with no label and no help yet.
    pub fn finding(&'static self, location: Location, message: String) -> Finding {
        Finding {
            lint: self,
            message,
            location,
            label: String::new(),
            related: Vec::new(),
            cut: None,
            help: String::new(),
            subject: Subject::Code,
        }
    }
}
