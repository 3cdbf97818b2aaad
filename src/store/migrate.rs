//! Reads the records of format 1, as 0.1.0 and 0.3.0 wrote them.
//!
//! Each is turned into the JSON of format 2, so the live types know nothing of them. The ledger,
//! its copies and `disabled` have kept their shape. A field that 0.1.0 lacked reads as null here.

use crate::state::boot::Boot;
use crate::state::cache::Cache;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

pub fn cache(payload: &[u8]) -> serde_json::Result<Cache> {
    let old: Value = serde_json::from_slice(payload)?;
    let manifests = old["cluster"]["units"].as_array().into_iter().flatten();
    // 0.1.0 kept a Unit's uid only there.
    let uids =
        manifests.filter_map(|it| Some((it["name"].as_str()?.to_owned(), it["uid"].clone())));
    let uids = Value::Object(uids.collect());
    let changed = json!({
        "units": each(&old["units"], |name, it| history(it, &uids[name])),
        "suspects": object(json!({
            "boot": unless_empty(&old["suspects"]["boot"]),
            "units": old["suspects"]["units"],
        })),
    });
    decode(&with(&old, changed))
}

pub fn boot(payload: &[u8]) -> serde_json::Result<Boot> {
    let old: Value = serde_json::from_slice(payload)?;
    let changed = json!({
        "units": each(&old["units"], |_, it| record(it)),
        "services": each(&old["services"], |_, it| service(it)),
        // Their Leases are of another kind, and expire.
        "removals": null,
    });
    decode(&with(&old, changed))
}

/// By way of bytes, as a record of format 2 is read, so that the binary needs no second decoder.
fn decode<T: DeserializeOwned>(record: &Value) -> serde_json::Result<T> {
    serde_json::from_slice(&serde_json::to_vec(record)?)
}

fn history(old: &Value, clusters_uid: &Value) -> Value {
    let good = if old["proven"] == true {
        &old["current"]
    } else {
        &old["earlier"]
    };
    let booted = match old["booted"].as_str() {
        Some("Current") => &old["current"],
        Some("None") => &Value::Null,
        // 0.1.0 didn't tell a good revision from one that had been through a boot.
        _ => old["booted"].get("Earlier").unwrap_or(good),
    };
    let uid = unless_empty(&old["uid"]).or(unless_empty(clusters_uid));
    let rejected = present(&old["rejected"])
        .map(|it| json!({"revision": it["revision"], "cause": cause(&it["message"])}));
    object(json!({
        "file": old["file"],
        "uid": uid.filter(|_| old["file"].is_null()),
        "created": old["created"],
        "required": old["required"],
        "current": old["current"],
        "change": change(old, present(good)),
        "rejected": rejected,
        "booted": booted,
        "desired": unless_empty(&old["edit"][0]),
        "serial": old["edit"][1],
        "distrusts_last_good": old["shuns_last_good"],
        "logs": old["logs"],
    }))
}

/// Format 1 had no probation, so what it found good stays. A rejected revision that is still in
/// effect, as for the retry that each boot had, gives way to the good one.
fn change(old: &Value, good: Option<&Value>) -> Value {
    let current = &old["current"];
    let is_rejected = old["rejected"]["revision"] == current["id"];
    if current.is_null() || old["proven"] == true || is_rejected {
        return good.map_or(json!("Absent"), |good| json!({"Good": good}));
    }
    // The trial goes on under the signs that it began with. The next plan says what it reaches.
    let mut signs = Vec::new();
    if names_kubelet(&current["spec"]) {
        signs.push("Kubelet");
    }
    if old["unconfirmed"] == current["id"] {
        signs.push("Contact");
    }
    json!({"Trial": {
        "revision": current,
        "way_back": good.map_or(json!("Off"), |good| json!({"Settled": good})),
        "signs": signs,
        "reaches": [],
    }})
}

fn names_kubelet(spec: &Value) -> bool {
    let restarts = spec["restart"].as_array().into_iter().flatten();
    let mut names = restarts
        .chain([&spec["unit"]["path"]])
        .filter_map(Value::as_str);
    names.any(|name| matches!(name.rsplit('/').next(), Some("kubelet" | "kubelet.service")))
}

/// Format 1 has only the sentence.
fn cause(message: &Value) -> Value {
    let message = message.as_str().unwrap_or_default();
    if message.starts_with("it is quarantined") {
        json!("Boots")
    } else if message.starts_with("it cut this node off") {
        json!({"Lost": "Contact"})
    } else {
        json!({"Failure": message.trim_end_matches("; the last good revision is back")})
    }
}

fn record(old: &Value) -> Value {
    let target = &old["standing"];
    let changed = json!({
        "target": with(target, json!({
            "uid": unless_empty(&target["uid"]),
            "desired": unless_empty(&target["desired"]),
            "fleet": unless_empty(&target["fleet"]),
        })),
        "wait": wait(&old["state"]).or_else(|| obstacle(&target["obstacle"])),
        "revision": unless_empty(&old["revision"]),
        "evidence": evidence(old),
        "withheld": present(&old["withheld"]).map(withheld),
    });
    with(old, changed)
}

/// The next plan decides it anew, so it need only be right about what is in effect.
fn wait(state: &Value) -> Option<Value> {
    if state == "Paused" || state == "Disabled" {
        return Some(state.clone());
    }
    let (name, data) = state.as_object()?.iter().next()?;
    Some(match name.as_str() {
        "Blocked" | "Stopping" | "Removing" => state.clone(),
        "AwaitingLease" => json!("Turn"),
        "AwaitingMount" => json!({"Mount": data}),
        "AwaitingAccount" if data[0] == "Pending" => json!({"Account": data[1]}),
        "AwaitingAccount" => json!({"NoAccount": data[1]}),
        "Postponed" => json!("NextPass"),
        "RolledBack" => json!({"Rejected": cause(data)}),
        _ => return None,
    })
}

/// The same for 0.1.0, which had a phase and a message.
fn obstacle(old: &Value) -> Option<Value> {
    Some(match old[0].as_str()? {
        "Disabled" => json!("Disabled"),
        "Pending" => json!("NextPass"),
        "RolledBack" => json!({"Rejected": cause(&old[1])}),
        _ => json!({"Blocked": old[1]}),
    })
}

fn evidence(old: &Value) -> Value {
    let trial = &old["trial"];
    let laid_at = trial["began"].as_u64().unwrap_or(0);
    let is_good = old["state"] == "Good" || old["standing"]["good"] == true;
    let was_ready = old["was_ready"].as_bool().unwrap_or(is_good);
    let checks = trial["checks"].as_array().into_iter().flatten();
    // Contact is a sign now, and so a part of the history.
    let guards = Vec::from_iter(checks.filter(|check| *check != "Contact"));
    object(json!({
        "laid_at": laid_at,
        "guards": guards,
        "guard_failure": trial["failure"],
        "ready_at": was_ready.then_some(laid_at),
        "good_at": is_good.then_some(laid_at),
    }))
}

fn withheld(old: &Value) -> Value {
    let base = match old["base"].as_str() {
        None | Some("") => json!("Nothing"),
        Some(id) if id.bytes().all(|it| it.is_ascii_hexdigit()) => json!({"Revision": id}),
        Some(_) => json!("Remains"),
    };
    with(old, json!({"base": base}))
}

fn service(old: &Value) -> Value {
    let state = each(&old["state"], |name, data| match name {
        "Up" => with(data, json!({"ready_at": data["calm_at"]})),
        _ => data.clone(),
    });
    let is_restarting = old["was_active"] == true && old["state"].get("Queued").is_some();
    let last_crash = present(&old["crashed_at"]).map(|at| json!({"at": at, "is_repeat": false}));
    let changed = json!({
        "pending": old["wish"],
        "state": state,
        "failed_before": old["failure"]["inherited"],
        "last_crash": last_crash,
        "restart": is_restarting.then_some("OfAlteredDaemon"),
    });
    with(old, changed)
}

fn present(value: &Value) -> Option<&Value> {
    (!value.is_null()).then_some(value)
}

/// In format 1, an empty string stood for none.
fn unless_empty(value: &Value) -> Option<&Value> {
    present(value).filter(|it| *it != "")
}

/// `map` with each of its values changed. Anything that is no map stays as it is.
fn each(map: &Value, change: impl Fn(&str, &Value) -> Value) -> Value {
    let Some(map) = map.as_object() else {
        return map.clone();
    };
    let changed = map.iter().map(|(key, it)| (key.clone(), change(key, it)));
    Value::Object(changed.collect())
}

/// The fields of `old`, with those of `changed` in their place. serde skips those that have gone.
fn with(old: &Value, changed: Value) -> Value {
    let mut fields = Map::new();
    for part in [old.clone(), changed] {
        if let Value::Object(part) = part {
            fields.extend(part);
        }
    }
    object(fields.into())
}

/// Without the fields that are null, which then get their defaults.
fn object(mut value: Value) -> Value {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|_, field| !field.is_null());
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::change::{Change, WayBack};
    use crate::state::history::History;
    use crate::state::reason::{Cause, Wait};
    use crate::state::signs::Sign;
    use crate::state::trial::{Base, Guard};
    use crate::state::unit::UnitRecord;
    use crate::unit::RevisionId;

    fn revision(id: &str) -> Value {
        json!({"id": id, "spec": {"restart": ["kubelet.service"]}})
    }

    fn id(text: &str) -> RevisionId {
        RevisionId(text.to_owned())
    }

    /// The history of the cluster's Unit `a`, with these fields besides those that 0.1.0 had.
    fn history_with(fields: Value) -> History {
        let plain = json!({"file": null, "created": "", "required": false, "proven": false});
        let manifest = json!({"name": "a", "uid": "u", "generation": 1, "created": "", "spec": {}});
        let cluster = json!({"caPins": [], "node": "n", "units": [manifest], "values": {}});
        let old = json!({"cluster": cluster, "units": {"a": with(&plain, fields)}});
        let mut cache = cache(old.to_string().as_bytes()).unwrap();
        cache.units.remove("a").unwrap()
    }

    fn record_of(old: Value) -> UnitRecord {
        let old = json!({"units": {"a": old}});
        let mut boot = boot(old.to_string().as_bytes()).unwrap();
        boot.units.remove("a").unwrap()
    }

    #[test]
    fn a_good_revision_of_the_first_release_has_booted_and_gets_its_uid() {
        let history = history_with(json!({"current": revision("1"), "proven": true}));
        assert!(matches!(history.change(), Change::Good(it) if it.id == id("1")));
        assert!(history.has_booted(&id("1")));
        assert_eq!(history.uid.unwrap().0, "u");
    }

    #[test]
    fn a_trial_keeps_its_way_back_and_its_signs() {
        let history = history_with(json!({
            "current": revision("2"), "earlier": revision("1"), "booted": "None", "unconfirmed": "2",
        }));
        let Change::Trial(attempt) = history.change() else {
            panic!("{history:?}");
        };
        assert!(matches!(&attempt.way_back, WayBack::Settled(it) if it.id == id("1")));
        assert_eq!(attempt.signs, [Sign::Kubelet, Sign::Contact].into());
        assert!(!history.has_booted(&id("1")));
    }

    #[test]
    fn a_rejection_keeps_its_cause_and_ends_a_retry() {
        for (message, cause) in [
            (
                "a.service failed",
                Cause::Failure("a.service failed".into()),
            ),
            ("it is quarantined, because", Cause::Boots),
            ("it cut this node off: twice", Cause::Lost(Sign::Contact)),
        ] {
            let history = history_with(json!({
                "current": revision("2"),
                "earlier": revision("1"),
                "rejected": {"revision": "2", "message": message},
            }));
            assert_eq!(history.rejection(&id("2")), Some(&cause));
            assert!(matches!(history.change(), Change::Good(it) if it.id == id("1")));
        }
    }

    #[test]
    fn a_disabled_unit_keeps_its_good_revision() {
        let history = history_with(json!({"earlier": revision("1")}));
        assert!(history.current.is_none() && history.is_good(&id("1")));
        assert_eq!(*history_with(json!({})).change(), Change::Absent);
    }

    #[test]
    fn each_state_of_a_unit_keeps_its_phase() {
        use crate::unit::Phase::*;
        for (state, phase) in [
            (json!("Trial"), None),
            (json!("Good"), None),
            (json!({"Failed": "why"}), None),
            (json!({"Blocked": "why"}), Some(Failed)),
            (json!({"AwaitingLease": "why"}), Some(Pending)),
            (json!("Paused"), Some(Pending)),
            (json!({"AwaitingMount": "a.mount"}), Some(Pending)),
            (
                json!({"AwaitingAccount": ["Pending", "why"]}),
                Some(Pending),
            ),
            (json!({"AwaitingAccount": ["Failed", "why"]}), Some(Failed)),
            (json!({"Postponed": "why"}), Some(Pending)),
            (json!({"RolledBack": "why"}), Some(RolledBack)),
            (json!({"Stopping": "a.service"}), Some(Pending)),
            (json!({"Removing": "why"}), Some(Failed)),
            (json!("Disabled"), Some(Disabled)),
        ] {
            let record = record_of(json!({"state": state}));
            assert_eq!(record.wait.as_ref().map(Wait::phase), phase, "{state}");
        }
    }

    #[test]
    fn what_waits_for_validate_goes_on_waiting() {
        for (old, base) in [
            ("", Base::Nothing),
            ("1", Base::Revision(id("1"))),
            ("part of 1", Base::Remains),
        ] {
            let actions = json!({"a.service": {"refresh": "Restart"}});
            let record = record_of(json!({
                "trial": {"began": 7, "checks": ["Validate", "Contact"]},
                "withheld": {"base": old, "follows": [], "actions": actions},
            }));
            assert_eq!(record.evidence.guards, [Guard::Validate].into());
            let withheld = record.withheld.unwrap();
            assert_eq!((withheld.base, withheld.actions.len()), (base, 1));
        }
    }

    #[test]
    fn a_service_keeps_its_pending_restart_and_an_older_failure() {
        let old = json!({"services": {"a.service": {
            "wish": {"refresh": "Restart"},
            "state": {"Up": {"calm_at": 9, "since": 7, "invocation": "i"}},
            "failure": {"message": "why", "inherited": true},
        }}});
        let boot = boot(old.to_string().as_bytes()).unwrap();
        let service = boot.services.values().next().unwrap();
        assert!(service.pending().unwrap().refresh.is_some());
        let new = serde_json::to_value(service).unwrap();
        assert_eq!(new["state"]["Up"]["ready_at"], 9);
        assert_eq!(new["failed_before"], true);
    }
}
