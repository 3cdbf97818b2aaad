//! Looks up the addresses that the Units' `vars` name.

use crate::host::facts;
use crate::plan::desired::{Occasion, Trigger};
use crate::unit::{Manifest, address_of};
use std::collections::BTreeMap;

/// By `addressOf`, what the node had when it was last looked at.
#[derive(Default, PartialEq)]
pub struct Addresses(BTreeMap<String, Option<String>>);

impl Addresses {
    pub fn for_units<'a>(units: impl Iterator<Item = &'a Manifest>) -> Self {
        let units = units.filter(|unit| unit.spec.json().contains("addressOf"));
        let specs = Vec::from_iter(units.filter_map(|unit| unit.spec.parse().ok()));
        let vars = specs.iter().filter_map(|spec| spec.vars.as_ref());
        Self::look_up(vars.flat_map(|vars| vars.places()))
    }

    fn look_up<'a>(places: impl Iterator<Item = &'a String>) -> Self {
        let mut all = None;
        let mut find = |place| address_of(place, all.get_or_insert_with(facts::addresses));
        let found = places.map(|place| (place.clone(), find(place).map(|it| it.to_string())));
        Self(found.collect())
    }

    pub fn have_changed(&self) -> bool {
        Self::look_up(self.0.keys()) != *self
    }

    pub fn lack_any(&self) -> bool {
        self.0.values().any(Option::is_none)
    }

    /// The addresses to apply with. Early in a boot an interface has none yet, so the one in
    /// `remembered` stands in. That is brought up to date.
    pub fn or_remembered(
        &self,
        remembered: &mut BTreeMap<String, String>,
        occasion: Occasion,
    ) -> BTreeMap<String, String> {
        let is_early =
            occasion.is_boot() || matches!(occasion.trigger, Trigger::Watch { settled: false, .. });
        let found = self.0.iter();
        let found = found.filter_map(|(place, it)| Some((place.clone(), it.clone()?)));
        let found = BTreeMap::from_iter(found);
        remembered.retain(|place, _| self.0.contains_key(place));
        remembered.extend(found.clone());
        if is_early { remembered.clone() } else { found }
    }
}
