//! Streams and events. Work is always complete, so they only establish order.

use super::{Out, exports, put};
use crate::machine::{Machine, Object};
use crate::order::Clock;
use crate::protocol::WAITS_ARE_IGNORED;
use crate::status::{Result, Status};

fn recorded(machine: &Machine, event: usize) -> Result<Clock> {
    match machine.objects.get(&event) {
        Some((_, Object::Event(clock))) => Ok(clock.clone()),
        _ => Err(Status::InvalidHandle),
    }
}

fn finish_stream(machine: &mut Machine, stream: usize) -> Result {
    let stream = machine.queue(stream)?;
    machine.order.drain(|other| other == stream);
    Ok(())
}

fn finish_event(machine: &mut Machine, event: usize) -> Result {
    let clock = recorded(machine, event)?;
    machine.order.finish(&clock);
    Ok(())
}

exports! {
    fn cuStreamCreate(machine, stream: Out<usize>, _flags: u32) {
        put(stream, machine.create(Object::Stream)?)
    }

    fn cuStreamCreateWithPriority(machine, stream: Out<usize>, _flags: u32, _priority: i32) {
        put(stream, machine.create(Object::Stream)?)
    }

    fn cuStreamDestroy_v2(machine, stream: usize) {
        machine.destroy(stream).map(drop)
    }

    fn cuStreamSynchronize(machine, stream: usize) {
        finish_stream(machine, stream).inspect(|()| machine.release_free_memory())
    }

    fn cuStreamQuery(machine, stream: usize) {
        finish_stream(machine, stream)
    }

    /// The event may belong to another GPU.
    fn cuStreamWaitEvent(machine, stream: usize, event: usize, _flags: u32) {
        let (stream, clock) = (machine.stream(stream)?, recorded(machine, event)?);
        if !machine.session.faults.contains(&(WAITS_ARE_IGNORED, stream.gpu, stream.gpu)) {
            machine.order.wait(stream, &clock);
        }
        Ok(())
    }

    fn cuStreamIsCapturing(machine, stream: usize, status: Out<u32>) {
        machine.stream(stream)?;
        put(status, 0)
    }

    fn cuStreamBeginCapture_v2(_, _stream: usize, _mode: u32) {
        Err(Status::NotSupported)
    }

    fn cuEventCreate(machine, event: Out<usize>, _flags: u32) {
        put(event, machine.create(Object::Event(Clock::default()))?)
    }

    fn cuEventDestroy_v2(machine, event: usize) {
        machine.destroy(event).map(drop)
    }

    /// The event and the stream must belong to one GPU.
    fn cuEventRecord(machine, event: usize, stream: usize) {
        let stream = machine.stream(stream)?;
        match machine.objects.get_mut(&event) {
            Some((gpu, Object::Event(clock))) if *gpu == stream.gpu => {
                *clock = machine.order.record(stream);
                Ok(())
            }
            _ => Err(Status::InvalidHandle),
        }
    }

    fn cuEventSynchronize(machine, event: usize) {
        finish_event(machine, event).inspect(|()| machine.release_free_memory())
    }

    fn cuEventQuery(machine, event: usize) {
        finish_event(machine, event)
    }

    fn cuEventElapsedTime(machine, milliseconds: Out<f32>, start: usize, end: usize) {
        recorded(machine, start).and(recorded(machine, end))?;
        put(milliseconds, 0.0)
    }
}
