//! Initialisation, errors, devices and contexts. Each GPU has its primary context and no other.

use std::ffi::{CStr, c_char};

use super::{Out, control, exports, put};
use crate::machine::{CURRENT, LAST_FAILURE, current_gpu};
use crate::report::MAX_GPUS;
use crate::status::{Result, Status, describe};

/// The GPU of a context or of a memory pool.
pub fn gpu_of(handle: usize) -> Option<usize> {
    handle.checked_sub(1).filter(|&gpu| gpu < MAX_GPUS)
}

/// The attributes of an A100, but for the compute capability and the bus.
fn attribute(attribute: u32, compute_cap: i32, bus: i32) -> i32 {
    match attribute {
        1..=3 => 1024,   // threads in a block, and its first two dimensions
        4 => 64,         // its third dimension
        5 => i32::MAX,   // a grid's first dimension
        6 | 7 => 65_535, // its others
        8 => 49_152,     // shared memory of a block
        10 => 32,        // warp size
        16 => 108,       // multiprocessors
        33 => bus,
        41 => 1, // unified addressing
        75 => compute_cap / 10,
        76 => compute_cap % 10,
        97 => 166_912, // shared memory of a block, on request
        115 => 1,      // memory pools
        _ => 0,
    }
}

fn put_text(out: Out<*const c_char>, text: Option<&'static CStr>) -> Result {
    put(out, text.map_or(std::ptr::null(), CStr::as_ptr))?;
    text.map(drop).ok_or(Status::InvalidValue)
}

exports! {
    fn cuInit(machine, flags: u32) {
        control::report_at_exit();
        match (flags, machine.session.report.count) {
            (1.., _) => Err(Status::InvalidValue),
            (_, 0) => Err(Status::NoDevice),
            _ => Ok(()),
        }
    }

    fn cuDriverGetVersion(_, version: Out<i32>) {
        put(version, 12_080)
    }

    fn cuGetErrorName(_, code: u32, name: Out<*const c_char>) {
        put_text(name, describe(code).map(|(name, _)| name))
    }

    /// This text is all of a failure that reaches a program's error, so it names a kernel that failed.
    fn cuGetErrorString(_, code: u32, text: Out<*const c_char>) {
        let failure = LAST_FAILURE.get().filter(|(status, _)| *status as u32 == code);
        let usual = describe(code).map(|(_, text)| text);
        put_text(text, failure.map(|(_, reason)| reason).or(usual))
    }

    fn cuDeviceGetCount(machine, count: Out<i32>) {
        put(count, machine.session.report.count as i32)
    }

    fn cuDeviceGet(machine, device: Out<i32>, ordinal: i32) {
        put(device, machine.device(ordinal)? as i32)
    }

    fn cuDeviceGetName(machine, name: *mut u8, capacity: i32, device: i32) {
        let gpu = machine.device(device)?;
        let card = machine.session.setup.speed(gpu).map(|speed| speed.card.clone());
        let mut text = card.unwrap_or(format!("Virtual GPU {gpu}")).into_bytes();
        if name.is_null() || capacity < 1 {
            return Err(Status::InvalidValue);
        }
        text.truncate(capacity as usize - 1);
        text.push(0);
        // SAFETY: the caller has room for `capacity` bytes, and the text is no longer.
        unsafe { name.copy_from(text.as_ptr(), text.len()) };
        Ok(())
    }

    fn cuDeviceGetUuid(machine, uuid: Out<[u8; 16]>, device: i32) {
        put(uuid, (machine.device(device)? as u128 + 1).to_be_bytes())
    }

    fn cuDeviceGetUuid_v2(machine, uuid: Out<[u8; 16]>, device: i32) {
        put(uuid, (machine.device(device)? as u128 + 1).to_be_bytes())
    }

    fn cuDeviceGetAttribute(machine, value: Out<i32>, which: u32, device: i32) {
        let (setup, gpu) = (&machine.session.setup, machine.device(device)?);
        put(value, attribute(which, setup.compute_cap(gpu) as i32, setup.bus(gpu) as i32))
    }

    fn cuDeviceTotalMem_v2(machine, bytes: Out<usize>, device: i32) {
        let gpu = machine.device(device)?;
        put(bytes, machine.usage(gpu).capacity as usize)
    }

    fn cuDevicePrimaryCtxRetain(machine, context: Out<usize>, device: i32) {
        put(context, machine.device(device)? + 1)
    }

    /// A device may outlive the test whose machine had it.
    fn cuDevicePrimaryCtxRelease_v2(_, _device: i32) {
        Ok(())
    }

    fn cuCtxDestroy_v2(_, _context: usize) {
        Err(Status::InvalidContext)
    }

    fn cuCtxGetCurrent(_, context: Out<usize>) {
        put(context, CURRENT.get().map_or(0, |gpu| gpu + 1))
    }

    fn cuCtxSetCurrent(_, context: usize) {
        CURRENT.set(match context {
            0 => None,
            _ => Some(gpu_of(context).ok_or(Status::InvalidContext)?),
        });
        Ok(())
    }

    fn cuCtxGetDevice(_, device: Out<i32>) {
        put(device, current_gpu()? as i32)
    }

    fn cuCtxSetFlags(_, _flags: u32) {
        current_gpu().map(drop)
    }

    fn cuCtxSynchronize(machine) {
        let gpu = machine.queue(0)?.gpu;
        machine.drain("all the work", gpu, |_| true);
        machine.note_synchronization(gpu);
        Ok(())
    }

    fn cuProfilerStart(_) {
        Ok(())
    }

    fn cuProfilerStop(_) {
        Ok(())
    }
}
