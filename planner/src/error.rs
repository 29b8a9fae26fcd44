//! The one error of this crate.

/// Why there is no plan, or why an input to the planner was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct PlanError {
    message: String,
    shortfall: Option<u64>,
}

impl PlanError {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            shortfall: None,
        }
    }

    pub(crate) fn no_fit(shortfall: u64, message: String) -> Self {
        Self {
            message,
            shortfall: Some(shortfall),
        }
    }

    /// If the model does not fit, the bytes that the fullest device lacks. `None` for bad input.
    pub fn shortfall(&self) -> Option<u64> {
        self.shortfall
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
