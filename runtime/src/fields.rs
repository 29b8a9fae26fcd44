//! The walks over a derived struct, all driven by one list of its fields.
//!
//! A crate of models derives `Shardable` hundreds of times, and the compiler's time goes with the
//! generated code. So a derive writes one call for each field, and a [`Fields`] turns that call into a
//! visit, a copy, the disposal of a copy, or a count.

use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Deref;

use crate::Shardable;
use crate::traits::Census;
use crate::visit::{Follow, Role, Slot, Visitor};

/// A type's `Clone::clone`, if it has one.
type Cloning<T> = Option<fn(&T) -> T>;

/// Receives the fields of one `S`.
pub struct Fields<'w, S> {
    /// Readable, except in a census. Writable in [`Task::VisitMut`], and owned in [`Task::Discard`].
    this: *const S,
    task: Task<'w, S>,
}

enum Task<'w, S> {
    Visit(&'w mut dyn Visitor),
    VisitMut(&'w mut dyn Visitor),
    Census(&'w mut Census),
    Duplicate(&'w mut Duplicate<S>),
    /// It is told whether the fields were listed.
    Discard(&'w mut bool),
}

type Destructor = unsafe fn(*mut u8);

struct Duplicate<S> {
    value: MaybeUninit<S>,
    /// The offset of each field that is written, and how to drop it.
    written: Vec<(usize, Destructor)>,
    /// Whether the fields were listed, and each so far could be copied.
    is_whole: bool,
    clone: Cloning<S>,
}

impl<S: Shardable> Fields<'_, S> {
    /// Shows each field to the visitor.
    pub fn visit(this: &S, visitor: &mut dyn Visitor) {
        S::__fields(&mut Fields {
            this,
            task: Task::Visit(visitor),
        });
    }

    /// Lets the visitor change each field.
    pub fn visit_mut(this: &mut S, visitor: &mut dyn Visitor) {
        S::__fields(&mut Fields {
            this: std::ptr::from_mut(this),
            task: Task::VisitMut(visitor),
        });
    }

    pub(crate) fn census(census: &mut Census) {
        let room = MaybeUninit::<S>::uninit();
        S::__fields(&mut Fields {
            this: room.as_ptr(),
            task: Task::Census(census),
        });
    }

    /// Copies field by field, or else by `Clone`.
    pub(crate) fn duplicate(this: &S) -> Option<S> {
        let mut copy = Duplicate {
            value: MaybeUninit::uninit(),
            written: Vec::new(),
            is_whole: false,
            clone: None,
        };
        S::__fields(&mut Fields {
            this,
            task: Task::Duplicate(&mut copy),
        });
        if copy.is_whole {
            // SAFETY: the caller of `begin` lists every field, and each was written.
            return Some(unsafe { copy.value.assume_init() });
        }
        for (offset, drop) in copy.written {
            // SAFETY: a field of the type that `drop` takes was written there, and is not used again.
            unsafe { drop(copy.value.as_mut_ptr().cast::<u8>().add(offset)) };
        }
        cloned(this, copy.clone)
    }

    /// Drops each field of a copy, but not the struct itself.
    pub(crate) fn discard(this: S) {
        let (this, mut is_listed) = (ManuallyDrop::new(this), false);
        S::__fields(&mut Fields {
            this: &raw const *this,
            task: Task::Discard(&mut is_listed),
        });
        if !is_listed {
            drop(ManuallyDrop::into_inner(this));
        }
    }

    /// The address of the struct, from which to form those of its fields.
    pub fn address(&self) -> *const S {
        self.this
    }

    /// Whether to list the fields. If so, [`Fields::end`] follows them.
    ///
    /// # Safety
    ///
    /// Every field of `S` must then be listed exactly once, by an aligned pointer formed from [`Fields::address`].
    pub unsafe fn begin(&mut self, role: Role, clone: Cloning<S>, has_drop: bool) -> bool {
        let name = std::any::type_name::<S>();
        match &mut self.task {
            Task::Visit(visitor) | Task::VisitMut(visitor) => {
                let is_entered = visitor.enter_type(name, role);
                if is_entered && has_drop {
                    visitor.destructor();
                }
                is_entered
            }
            Task::Census(census) => census.enter(name, role),
            Task::Duplicate(copy) => {
                // Such a type's `Clone` may count on its `Drop`, which no copy runs.
                (copy.is_whole, copy.clone) = (true, clone.filter(|_| !has_drop));
                true
            }
            Task::Discard(is_listed) => {
                **is_listed = true;
                true
            }
        }
    }

    /// Ends the list.
    pub fn end(&mut self) {
        match &mut self.task {
            Task::Visit(visitor) | Task::VisitMut(visitor) => visitor.leave(),
            Task::Census(census) => census.leave(),
            Task::Duplicate(_) | Task::Discard(_) => {}
        }
    }

    /// Lists a field.
    ///
    /// # Safety
    ///
    /// See [`Fields::begin`].
    pub unsafe fn field<T: Shardable>(&mut self, name: &'static str, field: *const T) {
        // SAFETY: the contract is the same.
        unsafe { self.field_with(name, field, Follow::No, None) }
    }

    /// Lists a field that is marked `follow`, or that only `Clone` may be able to copy.
    ///
    /// # Safety
    ///
    /// See [`Fields::begin`].
    pub unsafe fn field_with<T: Shardable>(
        &mut self,
        name: &'static str,
        field: *const T,
        follow: Follow,
        clone: Cloning<T>,
    ) {
        match &mut self.task {
            Task::Visit(visitor) => {
                if visitor.enter_field(name, follow) {
                    // SAFETY: it is a field of the `&S` that `visit` was given.
                    visitor.member(unsafe { &*field });
                    visitor.leave();
                }
            }
            Task::VisitMut(visitor) => {
                if visitor.enter_field(name, follow) {
                    // SAFETY: it is a field of the `&mut S` that `visit_mut` was given, and no other borrow of it
                    // lives.
                    visitor.member_mut(unsafe { &mut *field.cast_mut() });
                    visitor.leave();
                }
            }
            Task::Census(census) => T::__census(census),
            // SAFETY: `discard` owns the struct, and each field is listed once.
            Task::Discard(_) => unsafe { field.read() }.__discard(),
            // SAFETY: the contract is the same.
            Task::Duplicate(_) => unsafe {
                self.copy(field, |value| {
                    value.__duplicate().or_else(|| cloned(value, clone))
                })
            },
        }
    }

    /// Lists a field that is not visited.
    ///
    /// # Safety
    ///
    /// See [`Fields::begin`].
    pub unsafe fn skipped<T>(&mut self, field: *const T, clone: Cloning<T>) {
        // SAFETY: it is a field of the struct, with the rights that `this` has in each task, and is listed once.
        unsafe {
            match &mut self.task {
                Task::Visit(visitor) => visitor.skipped(Slot::shared(&*field)),
                Task::VisitMut(visitor) => visitor.skipped(Slot::exclusive(&mut *field.cast_mut())),
                Task::Census(_) => {}
                Task::Duplicate(_) => self.copy(field, |value| cloned(value, clone)),
                Task::Discard(_) => drop(field.read()),
            }
        }
    }

    /// Counts a type inside a `Box`, which the census cannot reach by itself.
    pub fn boxed<T: Shardable>(&mut self) {
        if let Task::Census(census) = &mut self.task {
            T::__census(census);
        }
    }

    /// Writes a field's twin, if a copy is being made.
    unsafe fn copy<T>(&mut self, field: *const T, duplicate: impl FnOnce(&T) -> Option<T>) {
        unsafe fn drop_field<T>(field: *mut u8) {
            // SAFETY: it is called with the address of a `T` that was written below.
            unsafe { field.cast::<T>().drop_in_place() }
        }
        let Task::Duplicate(copy @ Duplicate { is_whole: true, .. }) = &mut self.task else {
            return;
        };
        // SAFETY: it is a field of the `&S` that `duplicate` was given.
        let Some(twin) = duplicate(unsafe { &*field }) else {
            copy.is_whole = false;
            return;
        };
        let offset = field.addr() - self.this.addr();
        // SAFETY: every `S` has a field of this type at this offset.
        unsafe {
            copy.value
                .as_mut_ptr()
                .byte_add(offset)
                .cast::<T>()
                .write(twin)
        };
        copy.written.push((offset, drop_field::<T>));
    }
}

/// A clone, if the type has them.
pub fn cloned<T>(value: &T, clone: Cloning<T>) -> Option<T> {
    clone.map(|clone| clone(value))
}

/// Finds a type's `Clone` and its `Drop`. If it lacks one, method lookup goes on to `NoCloner`.
pub struct Cloner<T>(PhantomData<T>);

/// What a [`Cloner`] derefs to.
pub struct NoCloner;

impl<T> Cloner<T> {
    /// The one value.
    pub const NEW: Self = Self(PhantomData);
}

impl<T: Clone> Cloner<T> {
    /// `T::clone`.
    pub fn __shardable_cloning(&self) -> Cloning<T> {
        Some(T::clone)
    }
}

#[allow(drop_bounds, reason = "only a type's own `Drop` is meant")]
impl<T: Drop> Cloner<T> {
    /// Yes.
    pub fn __shardable_has_drop(&self) -> bool {
        true
    }
}

impl NoCloner {
    /// No.
    pub fn __shardable_has_drop(&self) -> bool {
        false
    }

    /// Nothing.
    pub fn __shardable_cloning<T>(&self) -> Cloning<T> {
        None
    }
}

impl<T> Deref for Cloner<T> {
    type Target = NoCloner;

    fn deref(&self) -> &NoCloner {
        &NoCloner
    }
}
