//! Makes a deselection a change to a revision with nothing in it, so that a lost sign can undo it.

use super::desired::Desired;
use super::observed::Context;
use super::select::{Choices, choose};
use super::trial::signs;
use crate::state::change::Change;
use crate::state::history::History;

/// Whether this node has kept a Unit that no longer selects it, because it needs it.
pub fn is_undone(name: &str, history: &History, desired: &Desired) -> bool {
    let unit = desired.deselected.get(name);
    let nothing = unit.and_then(|unit| unit.target.desired.as_ref());
    nothing.is_some_and(|it| history.rejection(it).is_some() || history.trouble().is_some())
}

/// Has each deselected Unit that is about to go stay on record until that has proved harmless.
pub fn keep_way_back(choices: &mut Choices, desired: &Desired, context: Context) {
    for (name, unit) in &desired.deselected {
        let Some(history) = context.state.cache.units.get(name) else {
            continue;
        };
        let is_going = choices.units.get(name).is_some_and(|choice| choice.gone);
        let is_open = match (&history.current, history.change()) {
            (None, _) | (_, Change::Absent) => false,
            (_, Change::Good(settled)) if settled.spec.is_nothing() => false,
            (Some(current), _) if current.spec.is_nothing() => true,
            _ => is_undone(name, history, desired) || !signs(context).is_empty(),
        };
        if is_going && is_open && !desired.disabled.contains(name) {
            let choice = choose(name, unit, desired, context);
            choices.units.insert(name.clone(), choice);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::plan::testing::*;

    const ELSEWHERE: &str = ", nodeLabelSelector: {matchLabels: {a: b}}";

    #[test]
    fn a_deselection_is_undone_for_a_lost_sign_and_for_nothing_else() {
        for (service, status, content) in [
            ("kubelet", "RolledBack kubelet.service failed", "ours"),
            ("h", "gone", "bad"),
        ] {
            let mut world = World::default();
            let path = format!("/etc/{service}.conf");
            world.host("kubelet.service").host("h.service");
            world.write(&path, "bad", 0o644);
            let file = file(&path, "content: ours");
            let spec = format!("{file}, restart: [{service}.service]");
            world.put("a", &spec).outlast();
            world.put("a", &(spec.clone() + ELSEWHERE)).outlast();
            assert!(
                world.status("a").starts_with(status),
                "{}",
                world.status("a")
            );
            assert_eq!(world.read(&path), Some(content));
            assert_eq!(world.outlast(), "");
            assert_eq!(world.state.cache.units.is_empty(), status == "gone");

            world.delete("a").settle();
            assert_eq!(world.read(&path), Some("bad"), "a deletion is never undone");
        }
    }

    #[test]
    fn a_selector_that_is_mended_after_that_changes_nothing() {
        let mut world = World::default();
        world
            .host("kubelet.service")
            .write("/etc/kubelet.conf", "bad", 0o644);
        let spec = file("/etc/kubelet.conf", "content: ours") + ", restart: [kubelet.service]";
        world.put("a", &spec).outlast();
        world.put("a", &(spec.clone() + ELSEWHERE)).settle();
        assert_eq!(world.put("a", &spec).settle(), "");
        assert_eq!(world.status("a"), "Applied");
    }
}
