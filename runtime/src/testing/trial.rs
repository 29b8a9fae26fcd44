//! A placement that the kit tries.

use shardable_planner::{Child, DeviceMap, Place, Plan, Unit};

use super::Failure;

/// One plan to try.
pub(super) struct Trial {
    pub title: String,
    /// Where to keep each unit.
    pub places: Vec<Place>,
    /// Where to keep the children that are declared `apart`, if not with their units.
    pub children: Option<Place>,
}

impl Trial {
    pub fn new(title: String, places: Vec<Place>) -> Self {
        Self {
            title,
            places,
            children: None,
        }
    }

    /// All units at home, and their children elsewhere. There is none if no child can go there.
    pub fn of_children(units: &[Unit], home: Place, place: Place) -> Option<Self> {
        let mut children = units.iter().flat_map(|unit| &unit.children);
        children.any(|child| can_go(child, place)).then(|| Self {
            title: format!(
                "every child that is declared `apart` on {place}, and the rest on {home}"
            ),
            places: vec![home; units.len()],
            children: Some(place),
        })
    }

    pub fn device_map(&self, units: &[Unit]) -> DeviceMap {
        let children = units.iter().flat_map(|unit| &unit.children);
        let children = children.filter_map(|child| {
            Some((
                &child.name,
                self.children.filter(|place| can_go(child, *place))?,
            ))
        });
        let pins = units
            .iter()
            .map(|unit| &unit.name)
            .zip(self.places.iter().copied());
        (pins.chain(children)).fold(DeviceMap::new(), |map, (name, place)| map.pin(name, place))
    }

    /// A trial that ran under some other plan would prove nothing. The planner may keep some units
    /// resident, but it must offload at least one.
    pub fn require_followed(&self, plan: &Plan) -> Result<(), Failure> {
        let mut apart = plan.units().iter().flat_map(|unit| &unit.apart);
        if let Some(place) = self
            .children
            .filter(|place| apart.all(|child| child.stored != *place))
        {
            return Err(Failure(format!(
                "no child was put on {place}, so this plan was not tried:\n{plan}"
            )));
        }
        let is_used = |place: Place| plan.units().iter().any(|unit| unit.stored == place);
        let strayed = plan
            .units()
            .iter()
            .zip(&self.places)
            .find(|&(unit, &place)| {
                unit.stored != place && (matches!(place, Place::Gpu(_)) || !is_used(place))
            });
        match strayed {
            Some((unit, place)) => Err(Failure(format!(
                "`{}` was put on {} instead of {place}, so this plan was not tried:\n{plan}",
                unit.name, unit.stored
            ))),
            None => Ok(()),
        }
    }
}

/// Whether a child can be kept in a place, and still compute on the kind of device that its unit does.
fn can_go(child: &Child, place: Place) -> bool {
    match place {
        Place::Cpu => !child.resident,
        Place::Disk => !child.resident && !child.in_memory,
        _ => true,
    }
}
