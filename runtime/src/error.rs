//! The error of loading.

use std::fmt;

use shardable_planner::{Place, PlanError};

/// Why a model could not be planned or loaded.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Cause>);

/// What sort of fault an [`Error`] tells of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file is missing or damaged, lacks what the model asks for, or cannot be written.
    Checkpoint,
    /// No plan fits the budgets. [`Error::shortfall`] says by how much.
    DoesNotFit,
    /// The model's constructor failed.
    Constructor,
    /// A device ran out of memory during the load, though the plan fitted its budget.
    OutOfMemory,
    /// An operation of candle failed.
    Candle,
    /// The request cannot be met as it stands, such as a device map that cuts a unit. The message says why.
    Refused,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Checkpoint(shardable_checkpoint::Error),
    #[error(transparent)]
    Plan(PlanError),
    #[error(
        "{error}\nModels that are already loaded keep room for their work: {reserved}. Drop one, give it a smaller \
         workload, or plan them together"
    )]
    Crowded { error: PlanError, reserved: String },
    #[error(transparent)]
    Candle(candle_core::Error),
    #[error("the model's constructor failed: {0}")]
    Constructor(candle_core::Error),
    #[error(transparent)]
    Own(OwnError),
    #[error("could not load `{unit}` on {place}: {error}")]
    Unit {
        unit: String,
        place: Place,
        error: candle_core::Error,
    },
    #[error(
        "{place} ran out of memory while loading `{unit}`, within its budget of {budget}; what was loaded has been \
         freed. Lower that budget in `max_memory` to what is really free, or allow offload with `cpu=` or `disk=`"
    )]
    OutOfMemory {
        unit: String,
        place: Place,
        budget: String,
    },
    #[error("{0}")]
    Full(String),
    #[error("{0}")]
    NoBf16(String),
    #[error("{0}")]
    Refused(String),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// What sort of fault this is.
    pub fn kind(&self) -> ErrorKind {
        match &*self.0 {
            _ if self.shortfall().is_some() => ErrorKind::DoesNotFit,
            Cause::Checkpoint(_) => ErrorKind::Checkpoint,
            Cause::Constructor(_) | Cause::Own(_) => ErrorKind::Constructor,
            Cause::OutOfMemory { .. } | Cause::Full(_) => ErrorKind::OutOfMemory,
            Cause::Candle(_) | Cause::Unit { .. } => ErrorKind::Candle,
            Cause::Plan(_) | Cause::Crowded { .. } | Cause::NoBf16(_) | Cause::Refused(_) => {
                ErrorKind::Refused
            }
        }
    }

    /// If no plan fits the budgets, the bytes that the fullest device lacks.
    pub fn shortfall(&self) -> Option<u64> {
        match &*self.0 {
            Cause::Plan(error) | Cause::Crowded { error, .. } => error.shortfall(),
            _ => None,
        }
    }

    pub(crate) fn refused(reason: impl Into<String>) -> Self {
        Self(Box::new(Cause::Refused(reason.into())))
    }

    /// A GPU had no room even before the load.
    pub(crate) fn full(reason: String) -> Self {
        Self(Box::new(Cause::Full(reason)))
    }

    pub(crate) fn no_bf16(reason: String) -> Self {
        Self(Box::new(Cause::NoBf16(reason)))
    }

    pub(crate) fn is_no_bf16(&self) -> bool {
        matches!(*self.0, Cause::NoBf16(_))
    }

    /// `reserved` is what other models keep from the budgets.
    pub(crate) fn of_plan(error: PlanError, reserved: Option<String>) -> Self {
        match reserved.filter(|_| error.shortfall().is_some()) {
            Some(reserved) => Self(Box::new(Cause::Crowded { error, reserved })),
            None => error.into(),
        }
    }

    pub(crate) fn constructor(error: candle_core::Error) -> Self {
        Self(Box::new(match error {
            candle_core::Error::WrappedContext { wrapped, context } => match wrapped.downcast() {
                Ok(own) => Cause::Own(*own),
                Err(wrapped) => {
                    Cause::Constructor(candle_core::Error::WrappedContext { wrapped, context })
                }
            },
            error => Cause::Constructor(error),
        }))
    }

    pub(crate) fn of_unit(
        unit: String,
        place: Place,
        budget: String,
        error: candle_core::Error,
    ) -> Self {
        // candle passes on the driver's errors as text.
        let is_out_of_memory = error
            .to_string()
            .to_lowercase()
            .replace('_', " ")
            .contains("out of memory");
        Self(Box::new(if is_out_of_memory {
            Cause::OutOfMemory {
                unit,
                place,
                budget,
            }
        } else {
            Cause::Unit { unit, place, error }
        }))
    }
}

impl From<shardable_checkpoint::Error> for Error {
    fn from(error: shardable_checkpoint::Error) -> Self {
        Self(Box::new(Cause::Checkpoint(error)))
    }
}

impl From<PlanError> for Error {
    fn from(error: PlanError) -> Self {
        Self(Box::new(Cause::Plan(error)))
    }
}

impl From<candle_core::Error> for Error {
    fn from(error: candle_core::Error) -> Self {
        Self(Box::new(Cause::Candle(error)))
    }
}

/// So that `?` works in functions that return candle's `Result`.
impl From<Error> for candle_core::Error {
    fn from(error: Error) -> Self {
        match *error.0 {
            // candle's error keeps only the text, so that must tell the causes too.
            Cause::Own(own) => Self::msg(format_args!("{own:?}")),
            _ => Self::wrap(error),
        }
    }
}

/// The error of a constructor that does not return candle's.
pub(crate) struct OwnError(pub Box<dyn std::error::Error + Send + Sync>);

impl OwnError {
    /// Puts it in an error of candle, from which [`Error::constructor`] takes it again.
    pub fn carried(self) -> candle_core::Error {
        candle_core::Error::WrappedContext {
            wrapped: Box::new(self),
            context: String::new(),
        }
    }
}

impl std::error::Error for OwnError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source()
    }
}

impl fmt::Display for OwnError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the model's constructor failed: {}", self.0)
    }
}

/// The text with all its causes. candle shows this for a carried error, and the dry run looks for a missing weight in
/// it.
impl fmt::Debug for OwnError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")?;
        std::iter::successors(self.0.source(), |cause| cause.source())
            .try_for_each(|cause| write!(f, ": {cause}"))
    }
}
