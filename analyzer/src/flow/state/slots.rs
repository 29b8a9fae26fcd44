//! The variables of every running function.
//!
//! Each branch of the code starts from a copy of them all, and changes few. So they are kept in pages, which copies
//! share until one is written.

use std::ops::{Index, IndexMut};
use std::rc::Rc;

use crate::flow::Val;

const PAGE: usize = 16;

#[derive(Clone, Default)]
pub(in crate::flow) struct Slots {
    /// What lies past `len` is `Never`.
    pages: Vec<Rc<[Val; PAGE]>>,
    len: usize,
}

impl Slots {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, slot: usize) -> Option<&Val> {
        (slot < self.len).then(|| &self[slot])
    }

    pub fn iter(&self) -> impl Iterator<Item = &Val> {
        let all = self.pages.iter().flat_map(|page| page.iter());
        all.take(self.len)
    }

    /// Drops the slots from `len` on, or adds empty ones up to it.
    pub fn resize(&mut self, len: usize) {
        let pages = len.div_ceil(PAGE);
        for slot in len..self.len.min(pages * PAGE) {
            self.set(slot, Val::Never);
        }
        self.pages
            .resize_with(pages, || Rc::new([const { Val::Never }; PAGE]));
        self.len = len;
    }

    /// Puts a value in a slot of its own, and gives that slot.
    pub fn push(&mut self, value: Val) -> usize {
        self.resize(self.len + 1);
        self.set(self.len - 1, value);
        self.len - 1
    }

    /// Assigns, and leaves the page shared if that changes nothing.
    pub fn set(&mut self, slot: usize, value: Val) {
        if self[slot] != value {
            self[slot] = value;
        }
    }

    /// The slots that both have, with different values.
    pub fn differences(&self, other: &Self) -> Vec<usize> {
        let pages = self.pages.iter().zip(&other.pages).enumerate();
        pages
            .filter(|(_, (own, others))| !Rc::ptr_eq(own, others))
            .flat_map(|(page, _)| page * PAGE..(page + 1) * PAGE)
            .filter(|slot| *slot < self.len.min(other.len) && self[*slot] != other[*slot])
            .collect()
    }
}

impl Index<usize> for Slots {
    type Output = Val;

    fn index(&self, slot: usize) -> &Val {
        &self.pages[slot / PAGE][slot % PAGE]
    }
}

impl IndexMut<usize> for Slots {
    fn index_mut(&mut self, slot: usize) -> &mut Val {
        &mut Rc::make_mut(&mut self.pages[slot / PAGE])[slot % PAGE]
    }
}
