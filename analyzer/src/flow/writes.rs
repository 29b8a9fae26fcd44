//! Writes in place that the runtime has yet to carry to the copies on other devices.
//!
//! It carries them at each routed call, and after each statement of a `#[shardable]` method that may write. Until then
//! any tensor on another device may be a stale copy.

use super::{Event, Flow, Val};
use crate::ids::Src;
use crate::ir::Span;

impl Flow<'_, '_> {
    pub(super) fn note_write(&mut self, written: Src, span: Span) {
        self.tell(Event::WritesInto(written), span);
        let earlier = self.slots[self.uncarried].clone();
        self.slots[self.uncarried] = self.both(&earlier, &Val::Tensor(written));
    }

    pub(super) fn carry_writes(&mut self) {
        self.slots.set(self.uncarried, Val::Never);
    }

    pub(super) fn note_read(&mut self, read: &[Src], span: Span) {
        if let Some(written) = self.slots[self.uncarried].source()
            && read
                .iter()
                .any(|read| !self.sources.agree(&[written, *read]))
        {
            self.tell(Event::ReadsStale, span);
        }
    }
}
