//! Allocation, memory pools and copies.

use super::device::gpu_of;
use super::peers::are_peers;
use super::{Out, exports, put};
use crate::machine::{LEGACY_STREAM, Machine, PER_THREAD_STREAM, current_gpu};
use crate::order::{Access, Stream};
use crate::protocol::{
    COPY_DELIVERS_ZEROS, COPY_FAILS, PEER_ACCESS_DELIVERS_ZEROS, PROBE_RETURNS_ZERO,
};
use crate::report::Copies;
use crate::status::{Result, Status};
use crate::time::Cost;

const RELEASE_THRESHOLD: u32 = 4;
const RESERVED_NOW: u32 = 5;
const RESERVED_PEAK: u32 = 6;
const USED_NOW: u32 = 7;
const USED_PEAK: u32 = 8;

unsafe extern "C" {
    safe fn calloc(count: usize, size: usize) -> *mut u8;
    fn free(pointer: *mut u8);
}

fn count(copies: &mut Copies, length: usize) {
    copies.count += 1;
    copies.bytes += length as u64;
}

/// Checks one end of a copy, which must be on the GPU of its stream.
fn claim(
    machine: &mut Machine,
    stream: Stream,
    address: u64,
    length: usize,
    access: Access,
) -> Result {
    machine.check("a copy", stream.gpu, address, length)?;
    machine.touch("a copy", stream, address, access);
    Ok(())
}

/// Runs `copy` on a stream, unless there is nothing to copy.
fn enqueue(
    machine: &mut Machine,
    stream: usize,
    length: usize,
    copy: impl FnOnce(&mut Machine, Stream) -> Result,
) -> Result {
    let stream = machine.queue(stream)?;
    if length == 0 {
        Ok(())
    } else {
        copy(machine, stream)
    }
}

/// # Safety
/// `from` must be readable for `length` bytes.
unsafe fn upload(
    machine: &mut Machine,
    to: u64,
    from: *const u8,
    length: usize,
    stream: usize,
) -> Result {
    enqueue(machine, stream, length, |machine, stream| {
        claim(machine, stream, to, length, Access::Write)?;
        // SAFETY: the caller's promise.
        let input = unsafe { std::slice::from_raw_parts(from, length) };
        machine.execute("a copy", |memory| memory.write(to, input))?;
        count(&mut machine.usage(stream.gpu).uploads, length);
        machine.time_copy(stream, [None, Some(stream.gpu)], length, false);
        machine.note_upload(stream, input);
        Ok(())
    })
}

/// # Safety
/// `to` must be writable for `length` bytes.
unsafe fn download(
    machine: &mut Machine,
    to: *mut u8,
    from: u64,
    length: usize,
    stream: usize,
) -> Result {
    enqueue(machine, stream, length, |machine, stream| {
        claim(machine, stream, from, length, Access::Read)?;
        // SAFETY: the caller's promise. The bytes are initialised before they are borrowed.
        let output = unsafe {
            to.write_bytes(0, length);
            std::slice::from_raw_parts_mut(to, length)
        };
        machine.execute("a copy", |memory| memory.read(from, output))?;
        count(&mut machine.usage(stream.gpu).downloads, length);
        machine.time_copy(stream, [Some(stream.gpu), None], length, false);
        // A copy to pageable memory returns only when it is complete.
        machine.drain("a download", stream.gpu, |other| other == stream);
        machine.usage(stream.gpu).waits += 1;
        Ok(())
    })
}

fn copy_within(machine: &mut Machine, to: u64, from: u64, length: usize, stream: usize) -> Result {
    enqueue(machine, stream, length, |machine, stream| {
        claim(machine, stream, from, length, Access::Read)?;
        claim(machine, stream, to, length, Access::Write)?;
        machine.time_kernel("a copy", stream, Cost::of_bytes(2 * length));
        machine.execute("a copy", |memory| memory.copy(from, to, length))
    })
}

fn fill(machine: &mut Machine, to: u64, byte: u8, length: usize, stream: usize) -> Result {
    enqueue(machine, stream, length, |machine, stream| {
        claim(machine, stream, to, length, Access::Write)?;
        machine.time_kernel("a fill", stream, Cost::of_bytes(length));
        machine.execute("a fill", |memory| memory.fill(to, length, byte))
    })
}

exports! {
    fn cuMemGetInfo_v2(machine, available: Out<usize>, total: Out<usize>) {
        let gpu = current_gpu()?;
        let is_faulty = machine.session.faults.contains(&(PROBE_RETURNS_ZERO, gpu, gpu));
        let usage = if is_faulty { Default::default() } else { *machine.usage(gpu) };
        put(available, (usage.capacity - usage.live) as usize)?;
        put(total, usage.capacity as usize)
    }

    fn cuMemAlloc_v2(machine, address: Out<u64>, size: usize) {
        let stream = machine.queue(LEGACY_STREAM)?;
        if size == 0 {
            return Err(Status::InvalidValue);
        }
        put(address, machine.allocate(stream.gpu, None, size as u64)?)
    }

    fn cuMemAllocAsync(machine, address: Out<u64>, size: usize, stream: usize) {
        let stream = machine.queue(stream)?;
        if size == 0 {
            return put(address, 0);
        }
        put(address, machine.allocate(stream.gpu, Some(stream), size as u64)?)
    }

    fn cuMemFree_v2(machine, address: u64) {
        machine.free(address, Some(current_gpu()?), None)
    }

    /// cudarc frees on the implicit stream of whichever context is current, and the real driver
    /// accepts that. Only a stream that was made for another GPU shows a mistake.
    fn cuMemFreeAsync(machine, address: u64, handle: usize) {
        let stream = machine.stream(handle).map_err(|status| {
            let reason = "a free on a thread that has not used a GPU, or on an invalid stream";
            machine.refuse(status, reason)
        })?;
        machine.free(address, (handle > PER_THREAD_STREAM).then_some(stream.gpu), Some(stream))
    }

    fn cuMemHostAlloc(machine, pointer: Out<*mut u8>, size: usize, _flags: u32) {
        current_gpu()?;
        let memory = calloc(size.max(1), 1);
        if memory.is_null() {
            return Err(Status::OutOfMemory);
        }
        machine.pinned.add(memory.addr(), size);
        put(pointer, memory)
    }

    fn cuMemFreeHost(machine, pointer: *mut u8) {
        machine.pinned.remove(pointer.addr());
        // SAFETY: the caller got the pointer from `cuMemHostAlloc`.
        unsafe { free(pointer) };
        Ok(())
    }

    fn cuDeviceGetDefaultMemPool(machine, pool: Out<usize>, device: i32) {
        put(pool, machine.device(device)? + 1)
    }

    fn cuDeviceGetMemPool(machine, pool: Out<usize>, device: i32) {
        put(pool, machine.device(device)? + 1)
    }

    /// A pool holds no memory beyond what is in use, so the reserved figures equal the used ones.
    fn cuMemPoolGetAttribute(machine, pool: usize, attribute: u32, value: Out<u64>) {
        let pool = &machine.session.pools[gpu_of(pool).ok_or(Status::InvalidValue)?];
        match attribute {
            RELEASE_THRESHOLD => put(value, pool.release_threshold),
            RESERVED_NOW | USED_NOW => put(value, pool.used),
            RESERVED_PEAK | USED_PEAK => put(value, pool.peak),
            _ => Err(Status::NotSupported),
        }
    }

    /// A high-water mark can only be set to zero, which lowers it to the bytes in use.
    fn cuMemPoolSetAttribute(machine, pool: usize, attribute: u32, value: *const u64) {
        let gpu = gpu_of(pool).filter(|_| !value.is_null()).ok_or(Status::InvalidValue)?;
        let pool = &mut machine.session.pools[gpu];
        match attribute {
            1..=3 => {} // policies for reusing freed memory
            // SAFETY: this attribute is 64-bit.
            RELEASE_THRESHOLD => pool.release_threshold = unsafe { value.read() },
            // SAFETY: so are these two.
            RESERVED_PEAK | USED_PEAK if unsafe { value.read() } == 0 => pool.peak = pool.used,
            _ => return Err(Status::InvalidValue),
        }
        Ok(())
    }

    fn cuMemPoolTrimTo(machine, pool: usize, _keep: usize) {
        machine.check_early_frees(gpu_of(pool).ok_or(Status::InvalidValue)?, None);
        Ok(())
    }

    fn cuMemcpyHtoDAsync_v2(machine, to: u64, from: *const u8, length: usize, stream: usize) {
        // SAFETY: the driver's contract.
        unsafe { upload(machine, to, from, length, stream) }
    }

    fn cuMemcpyHtoD_v2(machine, to: u64, from: *const u8, length: usize) {
        // SAFETY: the driver's contract.
        unsafe { upload(machine, to, from, length, LEGACY_STREAM) }
    }

    fn cuMemcpyDtoHAsync_v2(machine, to: *mut u8, from: u64, length: usize, stream: usize) {
        // SAFETY: the driver's contract.
        unsafe { download(machine, to, from, length, stream) }
    }

    fn cuMemcpyDtoH_v2(machine, to: *mut u8, from: u64, length: usize) {
        // SAFETY: the driver's contract.
        unsafe { download(machine, to, from, length, LEGACY_STREAM) }
    }

    fn cuMemcpyDtoDAsync_v2(machine, to: u64, from: u64, length: usize, stream: usize) {
        copy_within(machine, to, from, length, stream)
    }

    fn cuMemcpyDtoD_v2(machine, to: u64, from: u64, length: usize) {
        copy_within(machine, to, from, length, LEGACY_STREAM)
    }

    fn cuMemsetD8Async(machine, to: u64, byte: u8, length: usize, stream: usize) {
        fill(machine, to, byte, length, stream)
    }

    fn cuMemsetD8_v2(machine, to: u64, byte: u8, length: usize) {
        fill(machine, to, byte, length, LEGACY_STREAM)
    }

    fn cuMemcpyPeerAsync(
        machine, to: u64, to_context: usize, from: u64, from_context: usize, length: usize,
        stream: usize,
    ) {
        let source = gpu_of(from_context).ok_or(Status::InvalidContext)?;
        let target = gpu_of(to_context).ok_or(Status::InvalidContext)?;
        enqueue(machine, stream, length, |machine, stream| {
            machine.check("a copy", source, from, length)?;
            machine.check("a copy", target, to, length)?;
            if machine.session.faults.contains(&(COPY_FAILS, source, target)) {
                return Err(Status::PeerAccessUnsupported);
            }
            machine.touch("a copy", stream, from, Access::Read);
            machine.touch("a copy", stream, to, Access::Write);
            let are_peers = are_peers(machine, source, target);
            let has_fault = |kind| machine.session.faults.contains(&(kind, source, target));
            if has_fault(COPY_DELIVERS_ZEROS) || are_peers && has_fault(PEER_ACCESS_DELIVERS_ZEROS) {
                machine.execute("a copy", |memory| memory.fill(to, length, 0))?;
            } else {
                machine.execute("a copy", |memory| memory.copy(from, to, length))?;
            }
            if source == target {
                machine.time_kernel("a copy", stream, Cost::of_bytes(2 * length));
            } else {
                machine.time_copy(stream, [Some(source), Some(target)], length, are_peers);
                count(&mut machine.session.report.links[source][target], length);
            }
            if are_peers {
                count(&mut machine.session.report.over_peer_access, length);
            }
            Ok(())
        })
    }
}
