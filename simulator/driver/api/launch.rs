//! Modules and kernel launches.

use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;

use super::{Out, exports, put};
use crate::kernels::{self, Launch, Work, cost};
use crate::machine::{Kernel, Machine, Object, current_gpu};
use crate::order::Access;
use crate::protocol::DRIVER_IS_TOO_OLD;
use crate::ptx::Module;
use crate::session::fresh_id;
use crate::status::{Result, Status};
use crate::trap::trap;

/// candle leaves its bf16 kernels out of a build for a lower capability.
const FIRST_WITH_BF16: u32 = 80;

/// # Safety
/// `pointer` must be null, or lead to a nul byte.
unsafe fn text(pointer: *const c_char) -> Result<String> {
    if pointer.is_null() {
        return Err(Status::InvalidValue);
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(pointer) }
        .to_string_lossy()
        .into_owned())
}

/// PTX is compiled as it is loaded, for its own generation or a later one, by a driver that knows its version.
fn compile(machine: &Machine, gpu: usize) -> Result {
    let session = &machine.session;
    if session.faults.contains(&(DRIVER_IS_TOO_OLD, gpu, gpu)) {
        return Err(Status::UnsupportedPtxVersion);
    }
    let is_new_enough = session.setup.compute_cap(gpu) >= session.setup.kernels_cap();
    is_new_enough.then_some(()).ok_or(Status::InvalidPtx)
}

fn load(machine: &mut Machine, module: Out<usize>, ptx: &str) -> Result {
    compile(machine, current_gpu()?)?;
    put(
        module,
        machine.create(Object::Module(Module::parse(ptx), Default::default()))?,
    )
}

fn is_launchable(grid: [u32; 3], block: [u32; 3]) -> bool {
    let within = |sizes: [u32; 3], limits: [u32; 3]| {
        sizes
            .iter()
            .zip(limits)
            .all(|(size, limit)| (1..=limit).contains(size))
    };
    within(grid, [i32::MAX as u32, 65_535, 65_535])
        && within(block, [1024, 1024, 64])
        && block.iter().product::<u32>() <= 1024
}

const NOT_IMPLEMENTED: &str = "is a kernel that virtual GPUs cannot compute: they know only those that \
                               candle launches. Use another operation, or run without computing";

/// candle copies with kernels too (`cat`, `slice_set`, `contiguous`, `ones`, casts between
/// integers), so small buffers keep their bytes through those even when the GPUs do not compute.
fn moves_small_values(machine: &mut Machine, kernel: &Kernel, pointers: &[(u64, Access)]) -> bool {
    let (Some(routine), [.., (from, _), (to, _)]) = (&kernel.routine, pointers) else {
        return false;
    };
    let memory = &mut machine.memory;
    match routine.work {
        Work::Arithmetic => false,
        Work::Fill => memory.keeps(*to),
        Work::Copy => memory.keeps(*to) && !(memory.is_zero(*from) && memory.is_zero(*to)),
    }
}

exports! {
    fn cuModuleLoadData(machine, module: Out<usize>, image: *const c_char) {
        // SAFETY: PTX ends with a nul byte, and a binary image has one in its header.
        load(machine, module, &unsafe { text(image) }?)
    }

    fn cuModuleLoad(machine, module: Out<usize>, path: *const c_char) {
        // SAFETY: the driver's contract.
        let image = std::fs::read(unsafe { text(path) }?).or(Err(Status::FileNotFound))?;
        load(machine, module, &String::from_utf8_lossy(&image))
    }

    fn cuModuleUnload(machine, module: usize) {
        if let Object::Module(_, functions) = machine.destroy(module)? {
            functions.values().try_for_each(|&function| machine.destroy(function).map(drop))?;
        }
        Ok(())
    }

    fn cuModuleGetFunction(machine, function: Out<usize>, module: usize, name: *const c_char) {
        // SAFETY: the driver's contract.
        let name = unsafe { text(name) }?;
        // A module may have been loaded under another test's setup.
        compile(machine, machine.objects.get(&module).ok_or(Status::InvalidHandle)?.0)?;
        let Some((gpu, Object::Module(module, functions))) = machine.objects.get_mut(&module) else {
            return Err(Status::InvalidHandle);
        };
        if module.is_candles && name.contains("bf16") && machine.session.setup.kernels_cap() < FIRST_WITH_BF16 {
            return Err(Status::NotFound);
        }
        if let Some(&handle) = functions.get(&name) {
            return put(function, handle);
        }
        let signature = module.signature(&name).ok_or(Status::NotFound)?;
        let (gpu, handle) = (*gpu, fresh_id());
        functions.insert(name.clone(), handle);
        let routine = module.is_candles.then(|| kernels::find(&name)).flatten();
        let kernel = Arc::new(Kernel { name, signature, routine });
        machine.objects.insert(handle, (gpu, Object::Function(kernel)));
        put(function, handle)
    }

    fn cuFuncSetAttribute(machine, function: usize, _attribute: u32, _value: i32) {
        machine.objects.get(&function).map(drop).ok_or(Status::InvalidHandle)
    }

    fn cuLaunchKernel(
        machine, function: usize, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32,
        block_y: u32, block_z: u32, _shared_bytes: u32, stream: usize,
        arguments: *const *const c_void, _extra: *const c_void,
    ) {
        let Some((gpu, Object::Function(kernel))) = machine.objects.get(&function) else {
            return Err(Status::InvalidHandle);
        };
        let (gpu, kernel) = (*gpu, Arc::clone(kernel));
        if !is_launchable([grid_x, grid_y, grid_z], [block_x, block_y, block_z]) {
            return Err(Status::InvalidValue);
        }
        // The arguments may come packed in `extra` instead, and are then not checked.
        let signature = if arguments.is_null() { &[][..] } else { &kernel.signature };
        // SAFETY: the driver's contract: there is a pointer to each of the kernel's arguments.
        let mut launch = unsafe { Launch::new(arguments, signature.len(), [grid_x, grid_y, grid_z]) };
        let pointers = signature.iter().enumerate().filter_map(|(index, &access)| {
            access.map(|access| (launch.argument::<u64>(index), access))
        });
        let pointers: Vec<_> = pointers.collect();
        let sizes = [grid_x, grid_y, grid_z, block_x, block_y, block_z].map(u64::from);
        let threads = sizes.into_iter().fold(1, u64::saturating_mul);
        machine.launch(&kernel.name, gpu, stream, &pointers, |memory| match kernel.routine {
            Some(_) => cost::of_candles(memory, &kernel.name, &launch, threads, &pointers),
            None => cost::traffic(memory, &pointers, u64::MAX),
        })?;
        if !machine.memory.computes() && !moves_small_values(machine, &kernel, &pointers) {
            return Ok(());
        }
        machine.execute(&kernel.name, |memory| match &kernel.routine {
            Some(routine) => routine.run(memory, &mut launch),
            None => trap(Status::NotSupported, NOT_IMPLEMENTED),
        })
    }
}
