//! What runs around each routed call.
//!
//! The modules are in layers, and each imports only those before it. Generated code reaches them through
//! `crate::dispatch`.
//!
//! 1. Parts that know no model: `mismatch`, `outputs`, `cells`, `on_host`, `deferred`, `chunks`, `line`.
//! 2. Loaded models and their units: `model`, `registry`, `tape`, `views`.
//! 3. What a method learns as it starts: `apart`, `surroundings`, `inputs`.
//! 4. The state of a thread's pass, and the methods and bridges in it: `pass`, `results`, `frame`, `bridge`.
//! 5. One call: `tenant`, `callee`, `routed`.
//! 6. Its arguments: `mover`, `loans`, `argument`.

mod apart;
mod argument;
mod bridge;
mod callee;
mod cells;
mod chunks;
mod deferred;
mod frame;
mod inputs;
pub(crate) mod line;
mod loans;
mod mismatch;
pub(crate) mod model;
mod mover;
mod on_host;
mod outputs;
mod pass;
pub(crate) mod registry;
mod results;
mod routed;
mod surroundings;
pub(crate) mod tape;
mod tenant;
mod views;

pub(crate) use self::apart::Finder;
pub use self::argument::Argument;
pub use self::bridge::{Bridge, Target, transfer};
pub use self::callee::{Callee, device_of, device_of_opaque};
pub(crate) use self::cells::has_own_state;
pub use self::chunks::in_chunks;
pub use self::frame::{Entry, Frame, State};
pub use self::loans::Loans;
pub use self::mover::Mover;
pub use self::pass::{after_statement, drawn};
pub(crate) use self::pass::{defer, is_in_pass};
pub use self::routed::Call;
pub(crate) use self::tenant::settle_stored;
