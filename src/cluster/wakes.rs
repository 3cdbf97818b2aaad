//! Tests of what wakes `watch`, and of what it then knows of its Node.

use super::store::{Feed, Store};
use super::{Identity, View, shared::Shared};
use crate::config::{Layer, Layout, Settings};
use crate::deadline::Deadline;
use crate::kube::{Client, Event};
use crate::unit::{Labels, RETRY, Scope};
use serde_json::{Value, json};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc::sync_channel};

const OURS: &str = "00000000-0000-0000-0000-000000000001";
const ANOTHER: &str = "00000000-0000-0000-0000-000000000002";

struct Follower {
    store: Store,
    shared: Shared,
    woken: Arc<AtomicBool>,
}

impl Follower {
    /// Its client makes no request.
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let layout = Layout::new(Some(root.path()), false).unwrap();
        lab::write(
            layout.inside("/etc/bootunit/token"),
            "abcdef.0123456789abcdef",
        );
        let flags = Layer {
            server: Some("127.0.0.1:1".into()),
            ca_file: Some(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bake/ca.crt").into()),
            ..Layer::default()
        };
        let settings = Settings::load(layout, None, flags).unwrap();
        let client = Client::for_node(&settings, Deadline::never()).unwrap();
        let identity = Identity {
            name: "n".into(),
            scope: Scope::System,
            uid: 0,
            boot_id: "b".into(),
            container_start: None,
            system_uuid: Some(OURS.into()),
            fallback_labels: Labels::new(),
        };
        let woken = Arc::new(AtomicBool::new(false));
        let flag = woken.clone();
        let wake = Arc::new(move || flag.store(true, Ordering::SeqCst));
        Self {
            store: Store::new(client, identity.clone()),
            shared: Shared::new(identity, wake, sync_channel(1).0),
            woken,
        }
    }

    /// The view, if `watch` has been woken since the last call.
    fn news(&self) -> Option<View> {
        let view = self.shared.lock().snapshot.clone()?.ok();
        view.filter(|_| self.woken.swap(false, Ordering::SeqCst))
    }

    fn publish(&self, changed: bool) -> Option<View> {
        self.shared.publish(&self.store, changed);
        self.news()
    }

    fn hear(&mut self, feed: Feed, object: &Value) -> Option<View> {
        let event = Event {
            object: object.to_string(),
            deleted: false,
        };
        let changed = self.store.update(feed, event).unwrap();
        self.publish(changed)
    }

    fn hear_node(&mut self, machine: &str, ready: &str) -> Option<View> {
        let beat = fastrand::u64(..).to_string();
        let ready = json!({"type": "Ready", "status": ready, "lastHeartbeatTime": beat});
        let status = json!({"nodeInfo": {"systemUUID": machine}, "conditions": [ready]});
        let metadata = json!({"name": "n", "resourceVersion": beat});
        self.hear(Feed::Node, &json!({"metadata": metadata, "status": status}))
    }

    fn set_silent(&mut self, feed: Feed, is_silent: bool) -> Option<View> {
        let changed = self.store.set_silent(feed, is_silent);
        self.publish(changed)
    }
}

#[test]
fn a_change_of_readiness_wakes_and_a_heartbeat_does_not() {
    let mut follower = Follower::new();
    let ready = follower.hear_node(OURS, "True").unwrap();
    assert_eq!(ready.node_ready, Some(true));
    assert!(follower.hear_node(OURS, "True").is_none());

    let unknown = follower.hear_node(OURS, "Unknown").unwrap();
    assert_eq!(unknown.node_ready, Some(false));
    assert_eq!(unknown.snapshot, ready.snapshot);
    assert!(follower.hear_node(OURS, "False").is_none());
}

#[test]
fn readiness_is_unknown_without_a_node_of_this_machine() {
    let mut follower = Follower::new();
    assert_eq!(follower.publish(true).unwrap().node_ready, None);
    assert_eq!(
        follower.hear_node(OURS, "True").unwrap().node_ready,
        Some(true)
    );
    assert_eq!(
        follower.hear_node(ANOTHER, "True").unwrap().node_ready,
        None
    );
}

#[test]
fn readiness_is_unknown_while_the_watch_is_silent_or_broken() {
    let mut follower = Follower::new();
    follower.hear_node(OURS, "False").unwrap();
    assert!(follower.set_silent(Feed::Units, true).is_none());
    assert_eq!(
        follower.set_silent(Feed::Node, true).unwrap().node_ready,
        None
    );
    assert_eq!(
        follower.set_silent(Feed::Node, false).unwrap().node_ready,
        Some(false)
    );
    follower.set_silent(Feed::Node, true).unwrap();
    assert_eq!(
        follower.hear_node(OURS, "False").unwrap().node_ready,
        Some(false)
    );

    follower.shared.lose_contact(None);
    assert_eq!(follower.news().unwrap().node_ready, None);
    follower.shared.lose_contact(None);
    assert!(follower.news().is_none());
    assert_eq!(follower.publish(true).unwrap().node_ready, Some(false));
}

#[test]
fn a_retry_wakes_and_another_annotation_does_not() {
    let mut follower = Follower::new();
    let mut annotate = |annotations: Value| {
        let unit = json!({"metadata": {"name": "a", "annotations": annotations}, "spec": {}});
        let view = follower.hear(Feed::Units, &unit)?;
        Some(view.snapshot.units[0].retry.clone())
    };
    assert_eq!(annotate(json!({})), Some(None));
    assert_eq!(annotate(json!({RETRY: "1"})), Some(Some("1".into())));
    assert_eq!(annotate(json!({RETRY: "1", "other": "a"})), None);
    assert_eq!(annotate(json!({RETRY: "2"})), Some(Some("2".into())));
}
