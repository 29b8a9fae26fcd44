//! Infers the smallest safe `_no_split_modules` for each model, and checks the list that the model declares.
//!
//! Each module imports only those before it: `survey`, `infer`, `find`, `report`.

mod find;
mod infer;
mod report;
mod survey;

pub(crate) use self::survey::{Model, Survey};
