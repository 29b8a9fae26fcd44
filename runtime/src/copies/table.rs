//! The process's one table of storages that have copies.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::thread::ThreadId;

use candle_core::{Result, Tensor};

use super::family::{Asker, Family};
use super::replica::Replica;
use crate::internals::{Watch, storage_address};
use crate::sync::lock;

/// By the address of the original, which a watch keeps from being reused.
pub(super) struct Table(BTreeMap<usize, Family>);

static TABLE: Mutex<Table> = Mutex::new(Table(BTreeMap::new()));

/// Spares a model that has no copies the lock.
static IS_IN_USE: AtomicBool = AtomicBool::new(false);

pub(super) struct Guard(MutexGuard<'static, Table>);

pub(super) fn table() -> Guard {
    Guard(lock(&TABLE))
}

/// Works on the table, unless it is empty.
pub(super) fn if_any<T>(work: impl FnOnce(&mut Table) -> T) -> Option<T> {
    IS_IN_USE
        .load(Ordering::Acquire)
        .then(|| work(&mut table()))
}

/// Whether a tensor is a copy, or has one that is still held.
pub(crate) fn has_relatives(tensor: &Tensor) -> bool {
    if_any(|table| table.has_relatives(storage_address(tensor))) == Some(true)
}

/// Makes the copies equal as far as that can be done. The next call reports the rest.
pub(crate) fn catch_up() {
    drop(if_any(|table| table.reconcile(Asker::quiet())));
}

impl Table {
    pub fn families(&mut self) -> impl Iterator<Item = &mut Family> {
        self.0.values_mut()
    }

    pub fn replicas(&self) -> impl Iterator<Item = &Replica> {
        self.0.values().flat_map(|family| &family.replicas)
    }

    pub fn copies_of(&self, address: usize) -> &[Replica] {
        self.0.get(&address).map_or(&[], |family| &family.replicas)
    }

    pub fn replicas_mut(&mut self) -> impl Iterator<Item = &mut Replica> {
        self.families().flat_map(|family| &mut family.replicas)
    }

    /// Notes that a thread's call no longer has the copies that it was given.
    pub fn end_use_by(&mut self, thread: ThreadId) {
        for replica in self.replicas_mut() {
            replica.user.take_if(|user| *user == thread);
            replica.reader.take_if(|reader| *reader == thread);
        }
    }

    /// The storage that this one is a copy of.
    fn parent_of(&self, address: usize) -> Option<usize> {
        let has_it = |family: &Family| {
            family
                .replicas
                .iter()
                .any(|it| it.watch.address() == address)
        };
        self.0
            .iter()
            .find(|(_, family)| has_it(family))
            .map(|(parent, _)| *parent)
    }

    /// A storage, the one that it is a copy of, and so on.
    fn ancestry(&self, address: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(address), |child| self.parent_of(*child))
    }

    /// New watches on all that a storage is a copy of.
    pub fn watch_ancestors(&self, address: usize) -> Vec<Watch> {
        (self.ancestry(address).skip(1))
            .filter_map(|ancestor| self.0[&ancestor].original.hold())
            .map(|storage| Watch::of(&storage))
            .collect()
    }

    /// Whether a storage has an original, or a copy that something holds.
    pub fn has_relatives(&self, address: usize) -> bool {
        let has_copy = |family: &Family| family.replicas.iter().any(Replica::is_held);
        self.0.get(&address).is_some_and(has_copy) || self.parent_of(address).is_some()
    }

    /// The family of a storage, which may be new.
    pub fn family(&mut self, original: Watch) -> &mut Family {
        let (address, parent) = (original.address(), self.parent_of(original.address()));
        self.0
            .entry(address)
            .or_insert_with(|| Family::new(original, parent))
    }

    /// Enters a copy, unless that would close a circle.
    pub fn link(&mut self, original: Watch, replica: Replica) {
        let (address, copy) = (original.address(), replica.watch.address());
        if self.parent_of(copy).is_some() || self.ancestry(address).any(|it| it == copy) {
            return;
        }
        let is_stale = replica.is_stale || original.is_written();
        let family = self.family(original);
        // The new copy has the writes that the others still lack.
        family.note_write_to_original();
        family.is_variable |= replica.has_graph;
        family.replicas.push(Replica {
            is_stale,
            ..replica
        });
        family.tidy();
    }

    /// Makes every copy equal to its original.
    pub fn reconcile(&mut self, asker: Asker) -> Result<()> {
        let mut outcome = Ok(());
        // Each round carries a write one step along a chain of copies of copies.
        for _ in 0..=self
            .0
            .values()
            .filter(|family| family.parent.is_some())
            .count()
        {
            let mut has_carried = false;
            for family in self.families() {
                match family.reconcile(asker) {
                    Ok(carried) => has_carried |= carried,
                    Err(error) => outcome = outcome.and(Err(error)),
                }
            }
            if !has_carried {
                break;
            }
        }
        self.tidy();
        outcome
    }

    pub fn tidy(&mut self) {
        loop {
            let chained = self.0.values().filter_map(|family| family.parent);
            let parents: Vec<_> = chained
                .filter(|parent| self.0.contains_key(parent))
                .collect();
            let before = self.0.len();
            self.0.retain(|_, family| {
                family.parent = family.parent.filter(|parent| parents.contains(parent));
                family.tidy()
            });
            // A family that ends may have been all that another was kept for.
            if parents.is_empty() || self.0.len() == before {
                return;
            }
        }
    }
}

impl Deref for Guard {
    type Target = Table;

    fn deref(&self) -> &Table {
        &self.0
    }
}

impl DerefMut for Guard {
    fn deref_mut(&mut self) -> &mut Table {
        &mut self.0
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        IS_IN_USE.store(!self.0.0.is_empty(), Ordering::Release);
    }
}
