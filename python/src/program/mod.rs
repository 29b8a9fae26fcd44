//! What each name in a module means, and what each class holds. A module is read when one of its names is first needed.
//!
//! Each module imports only those before it:
//!
//! 1. `items` declares the types.
//! 2. `bindings` adds a file to the program.
//! 3. `imports`, `names` and `classes` resolve names. Their methods call one another, since a name may be imported, and
//!    may be a class whose bases are names.
//! 4. `members` and `auto` say what an attribute may hold.
//! 5. `learn` follows `__init__`, to find a class's attributes.
//! 6. `parts` says what accelerate makes of those.

mod auto;
mod bindings;
mod classes;
mod imports;
mod items;
mod learn;
mod members;
mod names;
mod parts;

pub(crate) use self::items::{Attribute, Class, Code, Function, Member, Module, Program, Symbol};
pub(crate) use self::members::{COMPUTED, elements};
