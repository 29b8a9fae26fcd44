//! What the table is told as calls, passes and models begin and end.

use candle_core::{Result, Tensor};

use super::doubts::{self, check_doubts};
use super::family::Asker;
use super::models::{ModelId, forget_model, has_models};
use super::replica::Replica;
use super::request::{Keep, this_thread};
use super::stand_ins;
use super::table::{catch_up, if_any, table};
use crate::internals::storage_address;

/// Notes that a call is given a tensor that is on its device already, and may be a copy.
pub(crate) fn note_use(tensor: &Tensor) {
    if_any(|table| {
        if let Some(replica) = table.replicas_mut().find(|it| it.has_twin(tensor)) {
            replica.user = Some(this_thread());
        }
    });
    if are_arguments_kept() {
        note_reach(Some(tensor));
    }
}

/// Whether a copy that was made for an earlier call is still held, by a layer or by a result.
pub(crate) fn are_arguments_kept() -> bool {
    let is_kept = |it: &Replica| it.is_for_calls && it.user.is_none() && it.is_kept();
    if_any(|table| table.replicas().any(is_kept)) == Some(true)
}

/// Notes that the callee which is about to run can read a tensor, or with none, any tensor.
pub(crate) fn note_reach(tensor: Option<&Tensor>) {
    let address = tensor.map(storage_address);
    for replica in table().replicas_mut() {
        if address.is_none_or(|address| address == replica.watch.address()) {
            replica.reader = Some(this_thread());
        }
    }
}

/// Notes that another tensor takes this one's place in some state.
pub(crate) fn note_replaced(tensor: &Tensor) {
    if_any(|table| {
        let mut twins = table.replicas_mut().flat_map(|replica| &mut replica.twins);
        if let Some(twin) = twins.find(|twin| twin.copy.id() == tensor.id()) {
            twin.places = twin.places.saturating_sub(1);
        }
    });
}

/// Makes all copies equal, before a call.
pub(crate) fn begin_call(model: Option<ModelId>) -> Result<()> {
    if_any(|table| {
        let asker = Asker::call_of(model);
        table.families().for_each(|family| family.age(asker));
        table.reconcile(asker)
    })
    .unwrap_or(Ok(()))
    .and(check_doubts())
}

/// Carries what a call wrote.
pub(crate) fn end_call(model: Option<ModelId>) -> Result<()> {
    if_any(|table| {
        let outcome = table.reconcile(Asker::call_of(model));
        table.end_use_by(this_thread());
        outcome
    })
    .unwrap_or(Ok(()))
    .and(check_doubts())
}

/// Carries the last writes of this thread's pass, and drops what was kept for it.
pub(crate) fn end_pass() {
    if_any(|table| {
        drop(table.reconcile(Asker::quiet()));
        let thread = this_thread();
        table.families().for_each(|family| family.end_pass(thread));
        table.end_use_by(thread);
        table.tidy();
    });
    stand_ins::count_holders();
    doubts::end_pass();
}

/// Lets go of all that was kept for a model. Copies that outlive it stay equal.
pub(crate) fn end_model(model: ModelId) {
    forget_model();
    catch_up();
    if_any(|table| {
        for replica in table
            .replicas_mut()
            .filter(|it| it.model.is_none_or(|own| own == model))
        {
            (replica.model, replica.strider) = (None, None);
            replica.hold = replica.hold.take().filter(|_| has_models());
            if !matches!(replica.keep, Some(Keep::Pass(_))) {
                replica.keep = None;
                replica.twins.clear();
            }
        }
        table.tidy();
    });
    stand_ins::count_holders();
    doubts::end_pass();
}
