//! Options, tuples, lists and maps.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt::Debug;
use std::hash::{BuildHasher, Hash};

use crate::Shardable;
use crate::call::{Argument, Mover};
use crate::fields::{Field, InOption, Plain};
use crate::pairs::Route;
use crate::traits::Census;
use crate::visit::{Node, Visitor};

/// The items of an `Argument` that holds any number of another.
macro_rules! send_each {
    ($item:ident, $each:ident) => {
        type Copies = $item::Copies;

        fn send(&mut self, copies: &'call Self::Copies, mover: &mut Mover<'call>) {
            self.$each().for_each(|item| item.send(copies, mover));
        }
    };
}

impl<T: Shardable> Shardable for Option<T> {
    fn __visit(&self, visitor: &mut dyn Visitor) {
        self.iter().for_each(|value| value.__visit(visitor));
    }

    fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
        self.iter_mut().for_each(|value| value.__visit_mut(visitor));
    }

    fn __duplicate(&self) -> Option<Self> {
        Field::<InOption<Plain>>::duplicate(self)
    }

    fn __swap(&mut self, other: &mut Self, route: Route<'_>) {
        Field::<InOption<Plain>>::swap_inside(self, other, route);
    }

    fn __write_back(&self, copy: &Self, route: Route<'_>) {
        Field::<InOption<Plain>>::write_back_inside(self, copy, route);
    }

    fn __census(census: &mut Census) {
        T::__census(census);
    }
}

impl<'call, T: Argument<'call>> Argument<'call> for Option<T> {
    send_each!(T, iter_mut);
}

macro_rules! tuples {
    ($(($($index:tt $member:ident)*))*) => {$(
        #[allow(unused_variables, clippy::unused_unit)]
        impl<$($member: Shardable),*> Shardable for ($($member,)*) {
            fn __visit(&self, visitor: &mut dyn Visitor) {
                $(visitor.within(Node::Field(stringify!($index)), |visitor| self.$index.__visit(visitor));)*
            }

            fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
                $(Field::<Plain>::visit_at_mut(&mut self.$index, Node::Field(stringify!($index)), visitor);)*
            }

            fn __duplicate(&self) -> Option<Self> {
                Some(($(self.$index.__duplicate()?,)*))
            }

            fn __swap(&mut self, other: &mut Self, route: Route<'_>) {
                $(Field::<Plain>::swap(&mut self.$index, &mut other.$index, stringify!($index), route);)*
            }

            fn __write_back(&self, copy: &Self, route: Route<'_>) {
                $(Field::<Plain>::write_back(&self.$index, &copy.$index, stringify!($index), route);)*
            }

            fn __census(census: &mut Census) {
                $($member::__census(census);)*
            }
        }

        #[allow(unused_variables)]
        impl<'call, $($member: Argument<'call>),*> Argument<'call> for ($($member,)*) {
            type Copies = ($($member::Copies,)*);

            fn send(&mut self, copies: &'call Self::Copies, mover: &mut Mover<'call>) {
                $(self.$index.send(&copies.$index, mover);)*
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
            visitor.items::<Plain, T>(self.iter());
        }

        fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
            visitor.items_mut::<Plain, T>(self.iter_mut());
        }
    };
}

impl<T: Shardable> Shardable for [T] {
    list_visits!();
}

impl<'call, T: Argument<'call>> Argument<'call> for [T] {
    send_each!(T, iter_mut);
}

macro_rules! lists {
    ($([$($generics:tt)*] $list:ty),*) => {$(
        impl<T: Shardable, $($generics)*> Shardable for $list {
            list_visits!();

            fn __duplicate(&self) -> Option<Self> {
                let items: Vec<_> = self.iter().map(T::__duplicate).collect::<Option<_>>()?;
                #[allow(clippy::unnecessary_fallible_conversions)]
                items.try_into().ok()
            }

            fn __swap(&mut self, other: &mut Self, route: Route<'_>) {
                route.swap_items::<Plain, T>(self.iter_mut(), other.iter_mut());
            }

            fn __write_back(&self, copy: &Self, route: Route<'_>) {
                route.write_back_items::<Plain, T>(self.iter(), copy.iter());
            }

            fn __census(census: &mut Census) {
                census.list(T::__census);
            }
        }

        impl<'call, T: Argument<'call>, $($generics)*> Argument<'call> for $list {
            send_each!(T, iter_mut);
        }
    )*};
}

lists!([] Vec<T>, [] VecDeque<T>, [const N: usize] [T; N]);

macro_rules! maps {
    ($([$($generics:tt)*] $map:ty),*) => {$(
        impl<V: Shardable, $($generics)*> Shardable for $map {
            fn __visit(&self, visitor: &mut dyn Visitor) {
                for (key, value) in self {
                    Field::<Plain>::visit_at(value, Node::Entry(key), visitor);
                }
            }

            fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
                for (key, value) in self {
                    Field::<Plain>::visit_at_mut(value, Node::Entry(key), visitor);
                }
            }

            fn __duplicate(&self) -> Option<Self> {
                self.iter().map(|(key, value)| Some((key.clone(), value.__duplicate()?))).collect()
            }

            fn __swap(&mut self, other: &mut Self, route: Route<'_>) {
                if let Some(((one, rest), (other, _))) = route.entry(self).zip(route.entry(other)) {
                    rest.swap::<Plain, V>(one, other);
                }
            }

            fn __write_back(&self, copy: &Self, route: Route<'_>) {
                if let Some(((original, rest), (copy, _))) = route.entry(self).zip(route.entry(copy)) {
                    original.__write_back(copy, rest);
                }
            }

            fn __census(census: &mut Census) {
                census.list(V::__census);
            }
        }

        impl<'call, V: Argument<'call>, $($generics)*> Argument<'call> for $map {
            send_each!(V, values_mut);
        }
    )*};
}

maps!(
    [K: Clone + Debug + Eq + Hash, S: BuildHasher + Default] HashMap<K, V, S>,
    [K: Clone + Debug + Ord] BTreeMap<K, V>
);
