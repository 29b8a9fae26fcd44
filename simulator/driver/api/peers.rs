//! Peer access. A copy between two GPUs takes their own link only if one may reach both the other's context and its
//! memory pool. Otherwise the driver sends it through the host.

use super::device::gpu_of;
use super::{Out, exports, put};
use crate::machine::{Machine, current_gpu};
use crate::protocol::NO_PEER_ACCESS;
use crate::status::Status;

/// A `CUmemAccessDesc`.
#[repr(C)]
struct PoolAccess {
    kind: u32,
    gpu: i32,
    flags: u32,
}

fn can_access(machine: &Machine, gpu: usize, peer: usize) -> bool {
    let is_barred = |first, second| {
        machine
            .session
            .faults
            .contains(&(NO_PEER_ACCESS, first, second))
    };
    gpu != peer && !is_barred(gpu, peer) && !is_barred(peer, gpu)
}

pub fn are_peers(machine: &Machine, one: usize, other: usize) -> bool {
    let session = &machine.session;
    let reaches =
        |pair| session.context_access.contains(&pair) && session.pool_access.contains(&pair);
    reaches((one, other)) || reaches((other, one))
}

exports! {
    fn cuDeviceCanAccessPeer(machine, can: Out<i32>, device: i32, peer: i32) {
        put(can, can_access(machine, machine.device(device)?, machine.device(peer)?).into())
    }

    fn cuCtxEnablePeerAccess(machine, context: usize, _flags: u32) {
        let (gpu, peer) = (current_gpu()?, gpu_of(context).ok_or(Status::InvalidContext)?);
        if !can_access(machine, gpu, peer) {
            return Err(Status::PeerAccessUnsupported);
        }
        machine.session.context_access.insert((gpu, peer)).then_some(()).ok_or(Status::PeerAccessAlreadyEnabled)
    }

    fn cuCtxDisablePeerAccess(machine, context: usize) {
        let pair = (current_gpu()?, gpu_of(context).ok_or(Status::InvalidContext)?);
        machine.session.context_access.remove(&pair).then_some(()).ok_or(Status::PeerAccessNotEnabled)
    }

    fn cuMemPoolSetAccess(machine, pool: usize, access: Option<&PoolAccess>, count: usize) {
        let access = access.filter(|access| count == 1 && access.kind == 1).ok_or(Status::NotSupported)?;
        let (gpu, owner) = (machine.device(access.gpu)?, gpu_of(pool).ok_or(Status::InvalidValue)?);
        if !can_access(machine, gpu, owner) {
            return Err(Status::InvalidDevice);
        }
        match access.flags {
            0 => machine.session.pool_access.remove(&(gpu, owner)),
            _ => machine.session.pool_access.insert((gpu, owner)),
        };
        Ok(())
    }
}
