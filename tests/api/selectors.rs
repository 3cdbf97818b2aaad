//! `nodeLabelSelector` against the API server's own selectors.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::team::{NODES, Team, text};

const KEYS: [&str; 3] = ["disk", "example.com/zone", "a.b_c"];
const VALUES: [&str; 4] = ["", "x", "X", "x-1"];

/// A selector, as a Unit has it and as a query has it.
fn random_selector(rng: &mut Rng) -> (Value, String) {
    let mut labels = Map::new();
    let mut expressions = Vec::new();
    let mut query = vec!["team=selectors".to_owned()];
    labels.insert("team".into(), "selectors".into());
    for _ in 0..rng.usize(0..4) {
        let key = rng.choice(KEYS).unwrap();
        let mut values = rng.choose_multiple(VALUES, 3);
        values.truncate(rng.usize(1..4));
        let set = values.join(",");
        let (operator, term) = match rng.u8(0..5) {
            0 if !labels.contains_key(key) => {
                labels.insert(key.into(), values[0].into());
                query.push(format!("{key}={}", values[0]));
                continue;
            }
            0 | 1 => ("In", format!("{key}%20in%20({set})")),
            2 => ("NotIn", format!("{key}%20notin%20({set})")),
            3 => ("Exists", key.to_owned()),
            _ => ("DoesNotExist", format!("!{key}")),
        };
        values.retain(|_| operator.ends_with("In"));
        expressions.push(json!({"key": key, "operator": operator, "values": values}));
        query.push(term);
    }
    (
        json!({"matchLabels": labels, "matchExpressions": expressions}),
        query.join(","),
    )
}

#[test]
fn random_selectors_pick_the_nodes_that_the_server_picks() {
    let team = Team::new("selectors");
    let mut rng = Rng::with_seed(4);
    let nodes: Vec<_> = (0..8).map(|number| team.node(number)).collect();
    for node in &nodes {
        let mut label = |key: &str| (key.to_owned(), json!(VALUES.get(rng.usize(0..6))));
        let labels: Map<_, _> = KEYS.map(&mut label).into_iter().collect();
        team.patch(
            &format!("{NODES}/{}", node.name),
            json!({"metadata": {"labels": labels}}),
        );
    }
    let selectors: Vec<_> = (0..40).map(|_| random_selector(&mut rng)).collect();
    for (number, (selector, _)) in selectors.iter().enumerate() {
        let files = json!([{"path": format!("/etc/{number}"), "content": "x"}]);
        team.put_named(
            &format!("selectors-{number}"),
            json!({"files": files, "nodeLabelSelector": selector}),
        );
    }
    nodes.iter().for_each(|node| drop(node.pull()));

    let mut partial = 0;
    for (number, (selector, query)) in selectors.iter().enumerate() {
        let picked = team.items(&format!("{NODES}?labelSelector={query}"));
        let picked: Vec<_> = picked
            .iter()
            .map(|node| text(&node["metadata"]["name"]))
            .collect();
        let laid = nodes
            .iter()
            .filter(|node| node.read(&format!("/etc/{number}")).is_some());
        assert_eq!(
            laid.map(|node| node.name.clone()).collect::<Vec<_>>(),
            picked,
            "{selector}"
        );
        partial += usize::from((1..nodes.len()).contains(&picked.len()));
    }
    assert!(
        partial >= 15,
        "only {partial} selectors told the nodes apart"
    );
}
