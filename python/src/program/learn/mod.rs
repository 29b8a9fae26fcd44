//! Learns a class's children, parameters and buffers from its `__init__`. Both arms of every branch count.
//!
//! Nothing here has to be complete: an attribute of which too little is learnt is reported when `forward` uses it.
//!
//! Each module imports only those before it:
//!
//! 1. `given` and `learner` have the arguments of a call, and the state.
//! 2. `statements`, `expressions`, `calls` and `library` are the methods of `Learner`, which call one another.
//! 3. `instances` starts a learner for a class, and keeps the result. A learner asks it for each child that it meets.

mod calls;
mod expressions;
mod given;
mod instances;
mod learner;
mod library;
mod statements;
