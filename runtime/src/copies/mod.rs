//! One storage is one value, on however many devices.
//!
//! Each copy of a tensor is entered here under the storage that it came from, so its views and clones are seen too.
//! Whenever a call begins or ends, a write in place to any of them is carried to the others. The table holds storages
//! weakly, but for the copies that it keeps for a while to be handed out again.

mod aliases;
mod carry;
mod doubts;
mod family;
mod handing;
mod host;
mod region;
mod replica;
mod stand_ins;
mod table;
mod traffic;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::thread::ThreadId;

use candle_core::{Device, Result, Tensor, Var};

pub(crate) use self::carry::send;
pub(crate) use self::doubts::{check_doubts, download_in_doubt};
use self::family::Asker;
pub(crate) use self::handing::hand_over;
use self::host::is_on_host;
pub(crate) use self::host::note_on_host;
pub(crate) use self::region::Region;
pub(crate) use self::replica::Role;
use self::replica::{Replica, Twin};
pub(crate) use self::stand_ins::{check_stand_ins, note_stand_in};
use self::table::{if_any, table};
use crate::hardware::is_same_stream;
use crate::internals::{
    Retained, Watch, check_assumptions, is_sole_owner, storage_address, stored_elements,
};
use crate::transfer::{copy_to, is_on};

/// Tells one loaded model from all others.
pub(crate) type ModelId = u64;

/// How long a copy that nothing else holds is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keep {
    /// Until this thread's pass ends.
    Pass(ThreadId),
    /// Until its model has made this many calls that did not ask for it.
    Calls(u64),
}

impl Keep {
    /// Without this limit, a generation loop inside one method would keep every step's copies.
    const PASS_CALLS: u64 = 64;

    pub fn for_pass() -> Self {
        Self::Pass(this_thread())
    }
}

/// What a copy is wanted for.
pub(crate) struct Request<'a> {
    pub device: &'a Device,
    pub role: Role,
    /// With none, the copy is no call's, and lives only as long as its holders.
    pub keep: Option<Keep>,
    pub model: Option<ModelId>,
    /// Where the value is, as in "the field `mask`".
    pub place: &'a dyn Fn() -> String,
    /// What more of the tensor's storage the copy must hold, so that other views can share it.
    pub widen: &'a dyn Fn(&Tensor) -> Option<Region>,
}

impl<'a> Request<'a> {
    /// For a copy that is handed over and not kept.
    pub fn to(device: &'a Device, place: &'a dyn Fn() -> String) -> Self {
        Self {
            device,
            role: Role::Argument,
            keep: None,
            model: None,
            place,
            widen: &|_| None,
        }
    }
}

fn this_thread() -> ThreadId {
    thread_local!(static ID: ThreadId = std::thread::current().id());
    ID.with(|id| *id)
}

fn asker(model: Option<ModelId>, can_fail: bool) -> Asker {
    Asker {
        thread: this_thread(),
        model,
        can_fail,
    }
}

/// What errors call a value.
pub(crate) fn name_of(tensor: &Tensor, place: &str) -> String {
    format!("{place} ({} {:?})", tensor.dtype().as_str(), tensor.shape())
}

/// A tensor on another device that is one value with this one: each sees the other's writes, and a gradient passes
/// back.
pub(crate) fn share(tensor: &Tensor, request: &Request) -> Result<Tensor> {
    check_assumptions()?;
    if tensor.elem_count() == 0 {
        return copy_to(tensor, request.device);
    }
    let original = original_of(tensor).unwrap_or_else(|| tensor.clone());
    if is_on(&original, request.device) {
        return Ok(original);
    }
    let watch = Watch::new(&original);
    let mut table = table();
    let family = table.family(watch);
    family.reconcile(asker(request.model, true))?;
    family.is_variable |= original.is_variable();
    let wider = (request.widen)(&original).filter(|_| !original.track_op());
    let suits = |replica: &Replica| {
        let is_wide_enough = |wider: &Region| {
            replica.region.axes.len() == 1 && {
                let (has, needs) = (replica.region.span(), wider.span());
                has.start <= needs.start && needs.end <= has.end
            }
        };
        is_same_stream(&replica.device, request.device) && wider.as_ref().is_none_or(is_wide_enough)
    };
    let known = (family.replicas.iter().enumerate())
        .filter(|(_, replica)| suits(replica))
        .find_map(|(at, replica)| Some((at, replica.view_for(&original)?)));
    let (at, copy) = match known {
        Some((at, copy)) => (at, copy?),
        None => {
            let name = name_of(&original, &(request.place)());
            let region = wider.unwrap_or_else(|| Region::of(original.layout()));
            let passed_on = (family.replicas.iter().rev())
                .find_map(|earlier| earlier.pass_on(&original, &region, request.device, &name));
            let (replica, copy) = passed_on
                .unwrap_or_else(|| Replica::make(&original, region, request.device, name))?;
            family.replicas.push(Replica {
                is_for_calls: true,
                ..replica
            });
            (family.replicas.len() - 1, copy)
        }
    };
    family.replicas[at].hand_out(
        Twin::new(copy.clone().into(), original.into(), request.role),
        request,
    );
    Ok(copy)
}

/// Whether nothing else has a tensor's values: no clone, no view, and no original or copy that is still held.
pub(crate) fn is_alone(tensor: &Tensor) -> bool {
    is_sole_owner(tensor) && !has_relatives(tensor)
}

/// Whether a tensor is a copy, or has one that is still held.
pub(crate) fn has_relatives(tensor: &Tensor) -> bool {
    if_any(|table| table.has_relatives(storage_address(tensor))) == Some(true)
}

/// Like [`share`], for a tensor that the result will replace. If nothing else holds it, it simply moves, and a variable
/// stays one.
pub(crate) fn relocate(tensor: &Tensor, request: &Request) -> Result<Tensor> {
    match is_alone(tensor) {
        true if tensor.is_variable() => {
            Ok(Var::from_tensor(&copy_to(&tensor.detach(), request.device)?)?.into_inner())
        }
        true => copy_to(tensor, request.device),
        false => share(tensor, request),
    }
}

/// Makes one value of a tensor in some state and the copy that [`send`] made to take its place. The watches began when
/// they were equal. With no `copy`, only views of that are left.
pub(crate) fn link_sent(
    original: Retained,
    copy: Option<Retained>,
    watches: [Watch; 2],
    request: &Request,
) {
    let [watch, copys_watch] = watches;
    let (region, name) = (
        Region::of(original.layout()),
        name_of(&original, &(request.place)()),
    );
    let mut replica = Replica::new(copys_watch, region, request.device, name);
    if let Some(copy) = copy {
        replica.hand_out(Twin::new(copy, original, request.role), request);
    }
    table().link(watch, replica);
}

/// Makes one value of a tensor and a copy of it that was made in another way. They must be equal now.
pub(crate) fn link(original: &Tensor, copy: &Tensor, place: &str) {
    if original.elem_count() > 0 {
        let (watch, name) = (Watch::new(copy), name_of(original, place));
        table().link(
            Watch::new(original),
            Replica::of(original, copy.layout(), copy.device(), watch, name),
        );
    }
}

/// Makes one value of two storages that a load has filled alike. With `overwrite`, the copy is first given the
/// original's values.
pub(crate) fn link_storages(
    original: Watch,
    copy: Watch,
    region: Region,
    name: String,
    overwrite: bool,
) {
    if let Some(device) = copy.hold().map(|storage| storage.read().device()) {
        let replica = Replica {
            is_stale: overwrite,
            ..Replica::new(copy, region, &device, name)
        };
        table().link(original, replica);
    }
}

/// Gives all of one tensor's storage the values of another's, which is as large, on any device.
pub(crate) fn overwrite(target: &Tensor, source: &Tensor) -> Result<()> {
    let Some(region) = stored_elements(source)
        .filter(|count| *count > 0)
        .map(|count| Region::run(0..count))
    else {
        return Ok(());
    };
    let values = carry::gather(&source.storage_and_layout().0, &region)?;
    Watch::new(target)
        .write(|storage, _| carry::scatter(&values, storage, &region))
        .map(drop)
}

/// The bytes that a copy of a tensor takes, with what is left of its gaps.
pub(crate) fn size_of_copy(tensor: &Tensor) -> u64 {
    let elements = match tensor.elem_count() {
        0 => 0,
        _ => Region::of(tensor.layout()).span_in(region::COPY).len(),
    };
    (elements * tensor.dtype().size_in_bytes()) as u64
}

/// The tensor that this very one was handed out for.
pub(crate) fn original_of(tensor: &Tensor) -> Option<Tensor> {
    if_any(|table| {
        let mut twins = table.replicas().flat_map(|replica| &replica.twins);
        twins
            .find(|twin| twin.copy.id() == tensor.id())
            .map(|twin| twin.original.clone())
    })?
}

/// Notes that a call is given a tensor that is on its device already, and may be a copy.
pub(crate) fn note_use(tensor: &Tensor) {
    if_any(|table| {
        let has_it = |replica: &&mut Replica| {
            replica
                .twins
                .iter()
                .any(|twin| twin.copy.id() == tensor.id())
        };
        if let Some(replica) = table.replicas_mut().find(has_it) {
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
        let asker = asker(model, true);
        table.families().for_each(|family| family.age(asker));
        table.reconcile(asker)
    })
    .unwrap_or(Ok(()))
    .and(check_doubts())
}

/// Carries what a call wrote.
pub(crate) fn end_call(model: Option<ModelId>) -> Result<()> {
    if_any(|table| {
        let outcome = table.reconcile(asker(model, true));
        table.end_use_by(this_thread());
        outcome
    })
    .unwrap_or(Ok(()))
    .and(check_doubts())
}

/// Makes the copies equal as far as that can be done. The next call reports the rest.
pub(crate) fn catch_up() {
    drop(if_any(|table| table.reconcile(asker(None, false))));
}

/// Carries the last writes of this thread's pass, and drops what was kept for it.
pub(crate) fn end_pass() {
    if_any(|table| {
        drop(table.reconcile(asker(None, false)));
        let thread = this_thread();
        table.families().for_each(|family| family.end_pass(thread));
        table.end_use_by(thread);
        table.tidy();
    });
    stand_ins::count_holders();
    doubts::end_pass();
}

static LOADED: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn begin_model() -> ModelId {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    LOADED.fetch_add(1, Ordering::Relaxed);
    COUNT.fetch_add(1, Ordering::Relaxed)
}

fn has_models() -> bool {
    LOADED.load(Ordering::Relaxed) > 0
}

/// Lets go of all that was kept for a model. Copies that outlive it stay equal.
pub(crate) fn end_model(model: ModelId) {
    LOADED.fetch_sub(1, Ordering::Relaxed);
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

/// What `to_device(&Device::Cpu)` gives on one GPU, for a tensor that a plan may have put on the CPU.
pub(crate) fn download(tensor: &Tensor) -> Result<Tensor> {
    catch_up();
    let copy = match tensor.device().is_cpu() {
        true if is_on_host(tensor) => tensor.clone(),
        true => tensor.copy()?,
        false => copy_to(tensor, &Device::Cpu)?,
    };
    note_on_host(&copy);
    Ok(copy)
}

/// Moves a tensor to a device, safely. Use it in place of `to_device` outside a `#[shardable]` impl.
///
/// candle's own copy between two GPUs is a race: the target does not wait for it. This one is in order
/// with the work of both GPUs, and so is its gradient. It also copies only the elements that a view
/// covers, and goes through the host where a [`Loader`](crate::Loader) found the direct link faulty.
/// Your own handle of a GPU and a loaded model's have different streams, so a tensor is copied between those too.
///
/// On one GPU it gives the tensor itself. So between GPUs too, a write in place to either reaches the other, by the
/// model's next call. Inside a model that computes on the CPU too, so does one across a move to or from a layer there.
/// Call `copy` first for a value of its own.
///
/// ```
/// # use candle_core::{Result, Tensor};
/// fn error(output: &Tensor, target: &Tensor) -> Result<Tensor> {
///     output - shardable::transfer(target, output.device())?
/// }
/// ```
pub fn transfer(tensor: &Tensor, device: &Device) -> Result<Tensor> {
    let has_cpu = tensor.device().is_cpu() || device.is_cpu();
    let is_mixed = has_cpu && crate::call::cpu_stands_for_gpu();
    let is_upload = is_mixed && is_on_host(tensor);
    if is_on(tensor, device) {
        return if is_upload {
            tensor.copy()
        } else {
            Ok(tensor.clone())
        };
    }
    catch_up();
    if is_upload || has_cpu && !is_mixed {
        return copy_to(tensor, device);
    }
    hand_over(tensor, device, None, "a bridged tensor")
}
