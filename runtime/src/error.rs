//! The error of loading.

use std::error::Error as StdError;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use shardable_checkpoint::TensorFault;
use shardable_planner::{Bytes, DoesNotFit, Place, PlanError, Remedy};

use crate::constructor::BoxedError;

/// Why a model could not be planned, loaded or saved.
///
/// Its message names the cause and the fix. A program gets the same facts from its methods:
///
/// ```no_run
/// use shardable::{ErrorKind, Loader, MaxMemory, Remedy};
/// # let construct = |vb: candle_nn::VarBuilder| candle_nn::linear(8, 8, vb);
///
/// let budgets: MaxMemory = "2x24GiB".parse()?;
/// let loader = Loader::open("my-model")?.max_memory(budgets.clone());
/// let model = match loader.load(construct) {
///     Err(error) if error.kind() == ErrorKind::DoesNotFit => {
///         let offload = error.remedies().iter().find(|remedy| matches!(remedy, Remedy::Offload { .. }));
///         let enough = offload.and_then(|remedy| remedy.budgets(&budgets)).ok_or(error)?;
///         loader.max_memory(enough).load(construct)?
///     }
///     other => other?,
/// };
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Error(Box<Cause>);

/// What sort of fault an [`Error`] tells of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file is missing or damaged, lacks what the model asks for, or cannot be written. [`Error::path`] names it, and
    /// [`Error::tensors`] lists what it lacks.
    Checkpoint,
    /// No plan fits the budgets. [`Error::does_not_fit`] says where and by how much, and what would be enough.
    DoesNotFit,
    /// The model's constructor failed. [`Error::find_cause`] gives its error.
    Constructor,
    /// A device ran out of memory during the load, though the plan fitted its budget. [`Error::place`],
    /// [`Error::unit`] and [`Error::budget`] say where.
    OutOfMemory,
    /// An operation of candle failed. [`Error::find_cause`] gives candle's error.
    Candle,
    /// The request cannot be met as it stands, such as a device map that cuts a unit. The message says why.
    Refused,
}

#[derive(Debug)]
enum Cause {
    Checkpoint {
        error: shardable_checkpoint::Error,
        /// What the constructor made of that fault, if it did not just pass it on.
        constructor: Option<BoxedError>,
    },
    Plan {
        error: PlanError,
        /// What other models keep from the budgets.
        reserved: Vec<(Place, u64)>,
    },
    Candle(candle_core::Error),
    Constructor(BoxedError),
    Unit {
        unit: String,
        place: Place,
        budget: Option<u64>,
        error: candle_core::Error,
    },
    Full(Place),
    NoBf16(Place, String),
    RefusedDevice(Place, String),
    RefusedFile(PathBuf, String),
    Refused(String),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// What sort of fault this is.
    pub fn kind(&self) -> ErrorKind {
        match &*self.0 {
            Cause::Plan { .. } if self.does_not_fit().is_some() => ErrorKind::DoesNotFit,
            Cause::Unit { .. } if self.is_out_of_memory() => ErrorKind::OutOfMemory,
            Cause::Full(_) => ErrorKind::OutOfMemory,
            Cause::Constructor(_) => ErrorKind::Constructor,
            _ if self.in_checkpoint().is_some() => ErrorKind::Checkpoint,
            Cause::Candle(_) | Cause::Unit { .. } => ErrorKind::Candle,
            _ => ErrorKind::Refused,
        }
    }

    /// If no plan fits the budgets: the device that lacks room, what it needs and what it has.
    pub fn does_not_fit(&self) -> Option<&DoesNotFit> {
        match &*self.0 {
            Cause::Plan { error, .. } => error.does_not_fit(),
            _ => None,
        }
    }

    /// If no plan fits the budgets, the bytes that the fullest device lacks.
    pub fn shortfall(&self) -> Option<u64> {
        self.does_not_fit().map(DoesNotFit::shortfall)
    }

    /// If no plan fits the budgets, the changes that would each be enough.
    pub fn remedies(&self) -> &[Remedy] {
        self.does_not_fit().map_or(&[], |facts| &facts.remedies)
    }

    /// If no plan fits the budgets, the bytes that models which are already loaded keep for their work on each device.
    pub fn reserved(&self) -> &[(Place, u64)] {
        match &*self.0 {
            Cause::Plan { reserved, .. } => reserved,
            _ => &[],
        }
    }

    /// The device that lacks room, that failed, or that cannot run the model.
    pub fn place(&self) -> Option<Place> {
        match &*self.0 {
            Cause::Unit { place, .. }
            | Cause::Full(place)
            | Cause::NoBf16(place, _)
            | Cause::RefusedDevice(place, _) => Some(*place),
            _ => self.does_not_fit().map(|facts| facts.device),
        }
    }

    /// The budget of that device in bytes, if it lacks room or a unit could not be loaded on it.
    pub fn budget(&self) -> Option<u64> {
        match &*self.0 {
            Cause::Unit { budget, .. } => *budget,
            _ => self.does_not_fit().map(|facts| facts.has),
        }
    }

    /// The unit that could not be loaded, by its name in the plan.
    pub fn unit(&self) -> Option<&str> {
        match &*self.0 {
            Cause::Unit { unit, .. } => Some(unit),
            _ => None,
        }
    }

    /// The file or folder at fault.
    pub fn path(&self) -> Option<&Path> {
        if let Cause::RefusedFile(path, _) = &*self.0 {
            return Some(path);
        }
        let of_candle = || {
            self.causes().find_map(|cause| match cause.downcast_ref()? {
                candle_core::Error::WithPath { path, .. } => Some(path.as_path()),
                _ => None,
            })
        };
        (self.in_checkpoint().map(|error| error.path())).or_else(of_candle)
    }

    /// The tensors that the model asks for and that the checkpoint lacks, or holds in another shape.
    pub fn tensors(&self) -> &[TensorFault] {
        self.in_checkpoint().map_or(&[], |error| error.tensors())
    }

    /// Whether the load was refused because a GPU cannot compute in bf16. Another [dtype](crate::Loader::dtype) may do.
    pub fn lacks_bf16(&self) -> bool {
        matches!(*self.0, Cause::NoBf16(..))
    }

    /// The innermost cause that has this type, such as the constructor's own error or `candle_core::Error`.
    ///
    /// It looks through the contexts of `anyhow`, and through candle's contexts, paths and backtraces.
    pub fn find_cause<E: StdError + 'static>(&self) -> Option<&E> {
        self.causes().filter_map(|it| it.downcast_ref()).last()
    }

    fn in_checkpoint(&self) -> Option<&shardable_checkpoint::Error> {
        self.find_cause()
    }

    /// The error that this one holds, whose text is part of its own.
    fn inner(&self) -> Option<&(dyn StdError + 'static)> {
        match &*self.0 {
            Cause::Checkpoint { error, .. } => Some(error),
            Cause::Plan { error, .. } => Some(error),
            Cause::Candle(error) | Cause::Unit { error, .. } => Some(error),
            Cause::Constructor(error) => Some(&**error),
            _ => None,
        }
    }

    fn causes(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        let of_constructor = match &*self.0 {
            Cause::Checkpoint { constructor, .. } => constructor.as_deref(),
            _ => None,
        };
        let all = self.inner().into_iter();
        all.chain(of_constructor.map(|it| it as _)).flat_map(causes)
    }

    /// Whether a GPU or the host refused an allocation.
    pub(crate) fn is_out_of_memory(&self) -> bool {
        self.causes().any(|cause| match cause.downcast_ref() {
            Some(candle_core::Error::Io(error)) => error.kind() == io::ErrorKind::OutOfMemory,
            Some(error) => crate::hardware::is_out_of_memory(error),
            None => false,
        })
    }

    fn new(cause: Cause) -> Self {
        Self(Box::new(cause))
    }

    pub(crate) fn refused(reason: impl Into<String>) -> Self {
        Self::new(Cause::Refused(reason.into()))
    }

    /// `reason` names the device itself.
    pub(crate) fn refused_device(place: Place, reason: String) -> Self {
        Self::new(Cause::RefusedDevice(place, reason))
    }

    /// The message has the path, and then `reason`.
    pub(crate) fn refused_file(path: &Path, reason: impl fmt::Display) -> Self {
        Self::new(Cause::RefusedFile(path.into(), reason.to_string()))
    }

    /// A GPU had no room even before the load.
    pub(crate) fn full(place: Place) -> Self {
        Self::new(Cause::Full(place))
    }

    pub(crate) fn no_bf16(place: Place, reason: String) -> Self {
        Self::new(Cause::NoBf16(place, reason))
    }

    /// `reserved` is what other models keep from the budgets.
    pub(crate) fn of_plan(error: PlanError, mut reserved: Vec<(Place, u64)>) -> Self {
        if error.does_not_fit().is_none() {
            reserved.clear();
        }
        Self::new(Cause::Plan { error, reserved })
    }

    /// Adds a remedy, if no plan fits the budgets.
    pub(crate) fn with_remedy(mut self, remedy: Remedy) -> Self {
        if let Cause::Plan { error, .. } = &mut *self.0
            && let Some(mut facts) = error.does_not_fit().cloned()
        {
            facts.remedies.push(remedy);
            *error = facts.into();
        }
        self
    }

    pub(crate) fn constructor(error: BoxedError) -> Self {
        Self::new(Cause::Constructor(error))
    }

    /// The checkpoint lacks tensors, for which the constructor has given an error of its own.
    pub(crate) fn mismatch(error: shardable_checkpoint::Error, constructor: BoxedError) -> Self {
        let constructor = Some(constructor);
        Self::new(Cause::Checkpoint { error, constructor })
    }

    pub(crate) fn of_unit(
        unit: String,
        place: Place,
        budget: Option<u64>,
        error: candle_core::Error,
    ) -> Self {
        Self::new(Cause::Unit {
            unit,
            place,
            budget,
            error,
        })
    }
}

/// An error and all that it holds, outermost first. `source` alone would stop at candle's wrappers.
pub(crate) fn causes<'e>(
    error: &'e (dyn StdError + 'static),
) -> impl Iterator<Item = &'e (dyn StdError + 'static)> {
    use candle_core::Error::{Context, Io, WithBacktrace, WithPath, WrappedContext};
    std::iter::successors(Some(error), |&error| match error.downcast_ref() {
        Some(Context { inner, .. } | WithPath { inner, .. } | WithBacktrace { inner, .. }) => {
            Some(&**inner as _)
        }
        Some(WrappedContext { wrapped, .. }) => Some(&**wrapped as _),
        Some(Io(error)) => Some(error.get_ref().map_or(error as _, |inner| inner as _)),
        _ => error.source(),
    })
}

/// A fault in a file, for code that returns candle's error. [`Error::path`] finds it there.
pub(crate) fn file_fault(error: shardable_checkpoint::Error) -> candle_core::Error {
    io::Error::other(error).into()
}

/// An error's text, followed by that of each of its sources.
pub(crate) fn with_sources(error: &dyn StdError) -> String {
    let sources = std::iter::successors(error.source(), |&cause| cause.source());
    sources.fold(error.to_string(), |all, cause| format!("{all}: {cause}"))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const FAILED: &str = "the model's constructor failed";
        match &*self.0 {
            Cause::Checkpoint { error, constructor } => match constructor {
                Some(own) => write!(f, "{error}\n{FAILED}: {}", with_sources(&**own)),
                None => write!(f, "{error}"),
            },
            Cause::Plan { error, reserved } if reserved.is_empty() => write!(f, "{error}"),
            Cause::Plan { error, reserved } => {
                let each = reserved.iter();
                let each = each.map(|(place, bytes)| format!("{} on {place}", Bytes(*bytes)));
                write!(
                    f,
                    "{error}\nModels that are already loaded keep room for their work: {}. Drop one, give it a \
                     smaller workload, or plan them together",
                    Vec::from_iter(each).join(", ")
                )
            }
            Cause::Candle(error) => write!(f, "{error}"),
            Cause::Constructor(error) => write!(f, "{FAILED}: {error}"),
            Cause::Unit {
                unit,
                place,
                budget,
                ..
            } if self.is_out_of_memory() => write!(
                f,
                "{place} ran out of memory while loading `{unit}`, within its budget of {}; what was loaded has been \
                 freed. Lower that budget in `max_memory` to what is really free, or allow offload with `cpu=` or \
                 `disk=`",
                budget.map_or("all its memory".into(), |bytes| Bytes(bytes).to_string())
            ),
            Cause::Unit {
                unit, place, error, ..
            } => write!(f, "could not load `{unit}` on {place}: {error}"),
            Cause::Full(place) => write!(
                f,
                "{place} ran out of memory before any weight was read: stop what fills it, or leave it out of \
                 `max_memory`"
            ),
            Cause::RefusedFile(path, reason) => write!(f, "{}: {reason}", path.display()),
            Cause::NoBf16(_, reason) | Cause::RefusedDevice(_, reason) | Cause::Refused(reason) => {
                f.write_str(reason)
            }
        }
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.inner()?.source()
    }
}

impl From<shardable_checkpoint::Error> for Error {
    fn from(error: shardable_checkpoint::Error) -> Self {
        let constructor = None;
        Self::new(Cause::Checkpoint { error, constructor })
    }
}

impl From<PlanError> for Error {
    fn from(error: PlanError) -> Self {
        Self::of_plan(error, Vec::new())
    }
}

impl From<candle_core::Error> for Error {
    fn from(error: candle_core::Error) -> Self {
        Self::new(Cause::Candle(error))
    }
}

/// So that `?` works in functions that return candle's `Result`. That keeps only the text, with all its causes.
impl From<Error> for candle_core::Error {
    fn from(error: Error) -> Self {
        Self::wrap(with_sources(&error))
    }
}
