//! Options, tuples, lists and maps.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt::Debug;
use std::hash::{BuildHasher, Hash};

use crate::Shardable;
use crate::call::{Argument, Mover};
use crate::traits::{Census, duplicate_all};
use crate::visit::{Node, Visitor};

impl<T: Shardable> Shardable for Option<T> {
    fn __visit(&self, visitor: &mut dyn Visitor) {
        self.iter().for_each(|value| value.__visit(visitor));
    }

    fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
        self.iter_mut().for_each(|value| value.__visit_mut(visitor));
    }

    fn __duplicate(&self) -> Option<Self> {
        self.as_ref()
            .map_or(Some(None), |value| value.__duplicate().map(Some))
    }

    fn __discard(self) {
        self.into_iter().for_each(T::__discard);
    }

    fn __census(census: &mut Census) {
        T::__census(census);
    }
}

impl<'call, T: Argument<'call>> Argument<'call> for Option<T> {
    fn send(&mut self, mover: &mut Mover<'call>) {
        self.iter_mut().for_each(|value| value.send(mover));
    }
}

macro_rules! tuples {
    ($(($($index:tt $member:ident)*))*) => {$(
        #[allow(unused_variables, clippy::unused_unit)]
        impl<$($member: Shardable),*> Shardable for ($($member,)*) {
            fn __visit(&self, visitor: &mut dyn Visitor) {
                $(visitor.within(Node::Field(stringify!($index)), |visitor| self.$index.__visit(visitor));)*
            }

            fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
                $(visitor.within(Node::Field(stringify!($index)), |visitor| visitor.member_mut(&mut self.$index));)*
            }

            fn __duplicate(&self) -> Option<Self> {
                Some(($(self.$index.__duplicate()?,)*))
            }

            fn __discard(self) {
                $(self.$index.__discard();)*
            }

            fn __census(census: &mut Census) {
                $($member::__census(census);)*
            }
        }

        #[allow(unused_variables)]
        impl<'call, $($member: Argument<'call>),*> Argument<'call> for ($($member,)*) {
            fn send(&mut self, mover: &mut Mover<'call>) {
                $(self.$index.send(mover);)*
            }
        }
    )*};
}

tuples! {
    () (0 A) (0 A 1 B) (0 A 1 B 2 C) (0 A 1 B 2 C 3 D) (0 A 1 B 2 C 3 D 4 E) (0 A 1 B 2 C 3 D 4 E 5 F)
    (0 A 1 B 2 C 3 D 4 E 5 F 6 G) (0 A 1 B 2 C 3 D 4 E 5 F 6 G 7 H)
}

macro_rules! list_visits {
    () => {
        fn __visit(&self, visitor: &mut dyn Visitor) {
            let len = self.len();
            for (index, item) in self.iter().enumerate() {
                visitor.within(Node::Item { index, len }, |visitor| visitor.member(item));
            }
        }

        fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
            let len = self.len();
            for (index, item) in self.iter_mut().enumerate() {
                visitor.within(Node::Item { index, len }, |visitor| {
                    visitor.member_mut(item)
                });
            }
        }
    };
}

impl<T: Shardable> Shardable for [T] {
    list_visits!();
}

impl<'call, T: Argument<'call>> Argument<'call> for [T] {
    fn send(&mut self, mover: &mut Mover<'call>) {
        self.iter_mut().for_each(|item| item.send(mover));
    }
}

macro_rules! lists {
    ($([$($generics:tt)*] $list:ty),*) => {$(
        impl<T: Shardable, $($generics)*> Shardable for $list {
            list_visits!();

            fn __duplicate(&self) -> Option<Self> {
                let items = duplicate_all(self)?;
                #[allow(clippy::unnecessary_fallible_conversions)]
                items.try_into().ok()
            }

            fn __discard(self) {
                self.into_iter().for_each(T::__discard);
            }

            fn __census(census: &mut Census) {
                census.list::<T>();
            }
        }

        impl<'call, T: Argument<'call>, $($generics)*> Argument<'call> for $list {
            fn send(&mut self, mover: &mut Mover<'call>) {
                self.iter_mut().for_each(|item| item.send(mover));
            }
        }
    )*};
}

lists!([] Vec<T>, [] VecDeque<T>, [const N: usize] [T; N]);

macro_rules! maps {
    ($([$($generics:tt)*] $map:ty),*) => {$(
        impl<V: Shardable, $($generics)*> Shardable for $map {
            fn __visit(&self, visitor: &mut dyn Visitor) {
                for (key, value) in self {
                    visitor.within(Node::Entry(key), |visitor| visitor.member(value));
                }
            }

            fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
                for (key, value) in self {
                    visitor.within(Node::Entry(key), |visitor| visitor.member_mut(value));
                }
            }

            fn __duplicate(&self) -> Option<Self> {
                self.iter().map(|(key, value)| Some((key.clone(), value.__duplicate()?))).collect()
            }

            fn __discard(self) {
                self.into_values().for_each(V::__discard);
            }

            fn __census(census: &mut Census) {
                census.list::<V>();
            }
        }

        impl<'call, V: Argument<'call>, $($generics)*> Argument<'call> for $map {
            fn send(&mut self, mover: &mut Mover<'call>) {
                self.values_mut().for_each(|value| value.send(mover));
            }
        }
    )*};
}

maps!(
    [K: Clone + Debug + Eq + Hash, S: BuildHasher + Default] HashMap<K, V, S>,
    [K: Clone + Debug + Ord] BTreeMap<K, V>
);
