//! One storage is one value, on however many devices.
//!
//! Each copy of a tensor is entered here under the storage that it came from, so its views and clones are seen too.
//! Whenever a call begins or ends, a write in place to any of them is carried to the others. The table holds storages
//! weakly, but for the copies that it keeps for a while to be handed out again.
//!
//! The modules are in layers, and each imports only those before it. None knows of `crate::call`.
//!
//! 1. Terms: `models`, `region`, `request`, `carry`.
//! 2. The table: `replica`, `traffic`, `family`, `table`, `aliases`.
//! 3. Checks: `stand_ins`, `doubts`.
//! 4. What the rest of the runtime asks for: `sharing`, `handing`, `linking`, `calls`.

mod aliases;
mod calls;
mod carry;
mod doubts;
mod family;
mod handing;
mod linking;
mod models;
mod region;
mod replica;
mod request;
mod sharing;
mod stand_ins;
mod table;
mod traffic;

pub(crate) use self::calls::{
    are_arguments_kept, begin_call, end_call, end_model, end_pass, note_reach, note_replaced,
    note_use,
};
pub(crate) use self::carry::{overwrite, send};
pub(crate) use self::doubts::{check_doubts, download_in_doubt};
pub(crate) use self::handing::hand_over;
pub(crate) use self::linking::{link, link_sent, link_storages};
pub(crate) use self::models::{ModelId, begin_model};
pub(crate) use self::region::{Region, size_of_copy};
pub(crate) use self::request::{Keep, Request, Role, name_of};
pub(crate) use self::sharing::{is_alone, original_of, relocate, share};
pub(crate) use self::stand_ins::{check_stand_ins, note_stand_in};
pub(crate) use self::table::{catch_up, has_relatives};
