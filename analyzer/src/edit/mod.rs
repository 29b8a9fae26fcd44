//! Tools that change source text and keep its layout. The lints' fixes are written with them.

mod bridge;
mod changes;
mod code;
mod editor;
mod imports;
mod layout;
mod lines;
pub(crate) mod options;

pub(crate) use changes::{Edit, Edits, apply, range};
pub(crate) use code::{Code, Extent};
pub(crate) use editor::{Editor, Mended};
pub(crate) use imports::group;
pub(crate) use layout::Layout;
