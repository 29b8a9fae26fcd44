//! Where under `self` a value may come from.

use syn::Member;
use syn::ext::IdentExt;

/// One place under `self`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// Named fields only: lists, options and tuples leave no trace.
    pub path: Vec<String>,
    /// The element of a list, where the code names one; -1 is the last.
    pub element: Option<isize>,
}

/// Every place that a value may be. The default is a value that has nothing to do with `self`.
#[derive(Clone, Default)]
pub(super) struct Origin {
    pub places: Vec<Place>,
    /// It came out of a method, so it may be a child, though no place is known.
    pub returned: bool,
    /// The places that it may be a view of, each with whether a getter gave it.
    pub views: Vec<(Place, bool)>,
    /// The origins of its members, if it is a tuple.
    members: Vec<Origin>,
}

impl Origin {
    pub fn root() -> Self {
        Self {
            places: vec![Place::default()],
            ..Self::default()
        }
    }

    pub fn returned() -> Self {
        Self {
            returned: true,
            ..Self::default()
        }
    }

    pub fn tuple(members: Vec<Self>) -> Self {
        let mut whole = Self::default();
        for member in &members {
            whole = whole.or(member.clone());
        }
        // Nesting is dropped below the few levels that `zip` and `enumerate` build, to bound the size.
        let members = if members.iter().any(|member| member.depth() > 3) {
            Vec::new()
        } else {
            members
        };
        Self { members, ..whole }
    }

    fn depth(&self) -> usize {
        self.members
            .iter()
            .map(|member| member.depth() + 1)
            .max()
            .unwrap_or(0)
    }

    /// All under `self` that it may be, or be a view of.
    pub fn held(&self) -> Vec<(Place, bool)> {
        let places = self.places.iter().map(|place| (place.clone(), false));
        places
            .chain(self.views.iter().cloned())
            .filter(|(place, _)| !place.path.is_empty())
            .collect()
    }

    pub fn may_be_child(&self) -> bool {
        self.returned || !self.places.is_empty()
    }

    /// Whether it may be a field of something that is itself under a field of `self`.
    pub fn is_inside_child(&self) -> bool {
        self.places.iter().any(|place| place.path.len() > 1)
    }

    pub fn or(mut self, other: Self) -> Self {
        for view in &other.views {
            if !self.views.contains(view) {
                self.views.push(view.clone());
            }
        }
        if !self.may_be_child() {
            return Self {
                views: self.views,
                ..other
            };
        }
        if other.may_be_child() {
            self.members.clear();
        }
        self.returned |= other.returned;
        for place in other.places {
            if !self.places.contains(&place) {
                self.places.push(place);
            }
        }
        self
    }

    /// The origin of member `index` of a tuple.
    pub fn member(&self, index: usize) -> Self {
        self.members.get(index).unwrap_or(self).clone()
    }

    pub fn field(mut self, member: &Member) -> Self {
        match member {
            Member::Unnamed(index) => self.member(index.index as usize),
            Member::Named(name) => {
                self.members.clear();
                for place in &mut self.places {
                    place.path.push(name.unraw().to_string());
                }
                self
            }
        }
    }

    /// Narrows a list to one element. Only an index into the outermost list is kept.
    pub fn element(mut self, element: Option<isize>) -> Self {
        for place in &mut self.places {
            place.element = place.element.or(element);
        }
        self
    }
}
