//! What a value holds of the fields that are followed.

use crate::apart::FieldId;
use crate::program::{Program, Ty};

#[derive(Clone, Default)]
pub(super) enum Held {
    #[default]
    Nothing,
    /// A layer or a fused weight, from one of these fields.
    Part(Vec<FieldId>),
    /// An option, a list or an iterator.
    Each(Box<Held>),
    Tuple(Vec<Held>),
}

impl Held {
    /// The field itself.
    pub fn of(program: &Program, field: FieldId) -> Self {
        let (mut ty, mut held) = (
            &program.types[field.0].fields[field.1],
            Self::Part(vec![field]),
        );
        while let Ty::Maybe(inner) | Ty::Many(_, inner) = ty {
            (ty, held) = (inner, held.each());
        }
        held
    }

    /// An option, a list or an iterator of this.
    pub fn each(self) -> Self {
        match self {
            Self::Nothing => self,
            inner => Self::Each(Box::new(inner)),
        }
    }

    pub fn tuple(members: impl IntoIterator<Item = Self>) -> Self {
        let members = Vec::from_iter(members);
        match members.iter().all(|it| matches!(it, Self::Nothing)) {
            true => Self::Nothing,
            false => Self::Tuple(members),
        }
    }

    /// One of two values, unless their shapes differ.
    pub fn or(self, other: Self) -> Option<Self> {
        Some(match (self, other) {
            (Self::Nothing, held) | (held, Self::Nothing) => held,
            (Self::Part(mut ones), Self::Part(others)) => {
                ones.extend(others);
                ones.sort_unstable();
                ones.dedup();
                Self::Part(ones)
            }
            (Self::Each(one), Self::Each(other)) => one.or(*other)?.each(),
            (Self::Tuple(ones), Self::Tuple(others)) if ones.len() == others.len() => {
                let members = ones
                    .into_iter()
                    .zip(others)
                    .map(|(one, other)| one.or(other));
                Self::Tuple(members.collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }

    pub fn fields(&self) -> Vec<FieldId> {
        match self {
            Self::Nothing => Vec::new(),
            Self::Part(fields) => fields.clone(),
            Self::Each(inner) => inner.fields(),
            Self::Tuple(members) => members.iter().flat_map(Self::fields).collect(),
        }
    }

    /// How many values it is made of.
    pub fn size(&self) -> usize {
        1 + match self {
            Self::Nothing | Self::Part(_) => 0,
            Self::Each(inner) => inner.size(),
            Self::Tuple(members) => members.iter().map(Self::size).sum(),
        }
    }
}
