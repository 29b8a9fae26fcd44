//! Streams and events. Work is always complete, so they only establish order and virtual time.

use super::{Out, exports, put};
use crate::machine::{Machine, Object};
use crate::order::{Clock, Kind};
use crate::protocol::WAITS_ARE_IGNORED;
use crate::status::{Result, Status};

fn recorded(machine: &Machine, event: usize) -> Result<Clock> {
    match machine.objects.get(&event) {
        Some((_, Object::Event(clock))) => Ok(clock.clone()),
        _ => Err(Status::InvalidHandle),
    }
}

/// Returns the stream's GPU.
fn finish_stream(machine: &mut Machine, stream: usize) -> Result<usize> {
    let stream = machine.queue(stream)?;
    machine.drain("a stream", stream.gpu, |other| other == stream);
    Ok(stream.gpu)
}

/// Returns the event's GPU.
fn finish_event(machine: &mut Machine, event: usize) -> Result<usize> {
    let clock = recorded(machine, event)?;
    machine.order.finish(&clock);
    let gpu = machine.objects[&event].0;
    machine.block("an event", gpu, clock.end);
    Ok(gpu)
}

fn stream_with(flags: u32) -> Object {
    Object::Stream(if flags & 1 == 0 {
        Kind::Blocking
    } else {
        Kind::NonBlocking
    })
}

exports! {
    fn cuStreamCreate(machine, stream: Out<usize>, flags: u32) {
        put(stream, machine.create(stream_with(flags))?)
    }

    fn cuStreamCreateWithPriority(machine, stream: Out<usize>, flags: u32, _priority: i32) {
        put(stream, machine.create(stream_with(flags))?)
    }

    fn cuStreamDestroy_v2(machine, stream: usize) {
        machine.destroy(stream).map(drop)
    }

    fn cuStreamSynchronize(machine, stream: usize) {
        finish_stream(machine, stream).map(|gpu| machine.note_synchronization(gpu))
    }

    fn cuStreamQuery(machine, stream: usize) {
        let asked = machine.stream(stream)?;
        if !machine.has_ended(machine.order.end_of(asked)) {
            return Err(Status::NotReady);
        }
        finish_stream(machine, stream).map(drop)
    }

    /// The event may belong to another GPU.
    fn cuStreamWaitEvent(machine, stream: usize, event: usize, _flags: u32) {
        let (stream, clock) = (machine.stream(stream)?, recorded(machine, event)?);
        machine.time_call();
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
        machine.time_call();
        match machine.objects.get_mut(&event) {
            Some((gpu, Object::Event(clock))) if *gpu == stream.gpu => {
                *clock = machine.order.record(stream);
                if machine.session.setup.is_timed() {
                    clock.end = clock.end.max(machine.turns.time());
                }
                Ok(())
            }
            _ => Err(Status::InvalidHandle),
        }
    }

    fn cuEventSynchronize(machine, event: usize) {
        finish_event(machine, event).map(|gpu| machine.note_synchronization(gpu))
    }

    fn cuEventQuery(machine, event: usize) {
        if !machine.has_ended(recorded(machine, event)?.end) {
            return Err(Status::NotReady);
        }
        finish_event(machine, event).map(drop)
    }

    fn cuEventElapsedTime(machine, milliseconds: Out<f32>, start: usize, end: usize) {
        let (start, end) = (recorded(machine, start)?.end, recorded(machine, end)?.end);
        let nanoseconds = if machine.session.setup.is_timed() { end as f64 - start as f64 } else { 0. };
        put(milliseconds, (nanoseconds / 1e6) as f32)
    }
}
