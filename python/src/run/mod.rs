//! Follows `forward` with each tensor reduced to its source, and notes where two sources meet.
//!
//! Each module imports only those before it:
//!
//! 1. `outcome`, `arguments`, `frame` and `nodes` have the data of a pass, and `state` has `Run`, which holds them.
//! 2. `built`, `placement` and `joins` say where each module is, and note where two devices meet.
//! 3. `unseen`, `collections`, `expressions`, `statements`, `functions`, `calls`, `modules`, `library` and `builtins`
//!    evaluate code. They are methods of `Run`, which call one another.
//! 4. `entries` starts a pass, and `meetings` reports a pass of a model that was really built.

mod arguments;
mod built;
mod builtins;
mod calls;
mod collections;
mod entries;
mod expressions;
mod frame;
mod functions;
mod joins;
mod library;
pub(crate) mod meetings;
mod modules;
mod nodes;
mod outcome;
mod placement;
mod state;
mod statements;
mod unseen;

pub(crate) use self::entries::{ENTRIES, forward};
pub(crate) use self::outcome::{Found, Outcome};
pub(crate) use self::state::{Built, Cuts};
