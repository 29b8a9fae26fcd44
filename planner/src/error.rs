//! The one error of this crate.

use crate::DoesNotFit;

/// Why there is no plan, or why an input to the planner was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct PlanError(Cause);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
enum Cause {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    DoesNotFit(Box<DoesNotFit>),
}

impl PlanError {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self(Cause::Invalid(message.into()))
    }

    /// If the model does not fit: the device that lacks room, and the changes that would be enough. `None` for bad
    /// input.
    pub fn does_not_fit(&self) -> Option<&DoesNotFit> {
        match &self.0 {
            Cause::DoesNotFit(facts) => Some(facts),
            Cause::Invalid(_) => None,
        }
    }

    /// If the model does not fit, the bytes that the fullest device lacks. `None` for bad input.
    pub fn shortfall(&self) -> Option<u64> {
        self.does_not_fit().map(DoesNotFit::shortfall)
    }
}

impl From<DoesNotFit> for PlanError {
    fn from(facts: DoesNotFit) -> Self {
        Self(Cause::DoesNotFit(Box::new(facts)))
    }
}

pub(crate) type Result<T, E = PlanError> = std::result::Result<T, E>;

/// Returns a [`PlanError`] for bad input.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::PlanError::invalid(format!($($message)*)))
    };
}
pub(crate) use refuse;
