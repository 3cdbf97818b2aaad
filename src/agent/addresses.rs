//! Looks up the addresses that the Units' `vars` name.

use crate::host::addresses;
use crate::plan::revisions::desired::Trigger;
use crate::unit::{Manifest, address_of};
use std::collections::{BTreeMap, BTreeSet};

/// By `addressOf`, what the node had when it was last looked at.
#[derive(Default, PartialEq)]
pub struct Addresses(BTreeMap<String, Option<String>>);

impl Addresses {
    pub fn for_units<'a>(
        units: impl Iterator<Item = &'a Manifest>,
        in_use: &BTreeMap<String, String>,
    ) -> Self {
        let units = units.flat_map(|unit| unit.versions_with("addressOf"));
        let specs = Vec::from_iter(units.filter_map(|unit| unit.spec.parse().ok()));
        let vars = specs.iter().filter_map(|spec| spec.vars.as_ref());
        let places = vars.flat_map(|vars| vars.places());
        Self::look_up(places.map(|place| (place, in_use.get(place))))
    }

    /// Each place comes with the address that it has given so far.
    fn look_up<'a>(places: impl Iterator<Item = (&'a String, Option<&'a String>)>) -> Self {
        let mut all = None;
        let found = places.map(|(place, in_use)| {
            let all = all.get_or_insert_with(addresses::all);
            let address = address_of(place, all, in_use.map(String::as_str));
            (place.clone(), address.map(|it| it.to_string()))
        });
        Self(found.collect())
    }

    pub fn have_changed(&self) -> bool {
        let places = self.0.iter().map(|(place, found)| (place, found.as_ref()));
        Self::look_up(places) != *self
    }

    pub fn lack_any(&self) -> bool {
        self.0.values().any(Option::is_none)
    }

    /// The addresses to apply with. Early in a boot an interface has none yet, so its last one
    /// stands in, until a pass that is not so early has found it missing.
    pub fn or_remembered(
        &self,
        remembered: &mut BTreeMap<String, String>,
        lost: &mut BTreeSet<String>,
        trigger: Trigger,
    ) -> BTreeMap<String, String> {
        let is_early = matches!(
            trigger,
            Trigger::Replay | Trigger::Gate | Trigger::Watch { settled: false, .. }
        );
        remembered.retain(|place, _| self.0.contains_key(place));
        for (place, found) in &self.0 {
            if let Some(address) = found {
                remembered.insert(place.clone(), address.clone());
                lost.remove(place);
            } else if !is_early {
                lost.insert(place.clone());
            }
        }
        let mut addresses = remembered.clone();
        addresses.retain(|place, _| !lost.contains(place));
        addresses
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_address_is_stood_in_for_until_it_is_given_up_and_never_again_in_that_boot() {
        let watch = |settled| Trigger::Watch {
            hangup: false,
            settled,
        };
        let (mut remembered, mut lost) = Default::default();
        for (trigger, found, used) in [
            (Trigger::Replay, Some("1"), Some("1")),
            (Trigger::Replay, None, Some("1")),
            (watch(false), None, Some("1")),
            (Trigger::Gate, None, Some("1")),
            (watch(true), None, None),
            (Trigger::Gate, None, None),
            (watch(false), None, None),
            (watch(false), Some("2"), Some("2")),
        ] {
            let addresses = Addresses([("eth0".into(), found.map(Into::into))].into());
            let result = addresses.or_remembered(&mut remembered, &mut lost, trigger);
            assert_eq!(result.get("eth0").map(String::as_str), used, "{trigger:?}");
        }
    }
}
