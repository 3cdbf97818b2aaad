//! Where things are in the API.

use crate::unit::ValueKind;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub const UNITS: &str = "/apis/core.systemd.warmmetal.tech/v1/units";
pub const UNITS_CRD: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/units.core.systemd.warmmetal.tech";
pub const REPORTS: &str = "/apis/bootunit.dev/v1alpha1/unitreports";
pub const NODES: &str = "/api/v1/nodes";
/// The Events of an object that has no namespace belong in `default`.
pub const EVENTS: &str = "/api/v1/namespaces/default/events";
pub const LEASES: &str = "/apis/bootunit.dev/v1alpha1/namespaces/bootunit-system/unitleases";

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub fn jobs(namespace: &str) -> String {
    object("/apis/batch/v1/namespaces", namespace) + "/jobs"
}

pub fn secret(namespace: &str, name: &str) -> String {
    object(
        &(object("/api/v1/namespaces", namespace) + "/secrets"),
        name,
    )
}

pub fn values(kind: ValueKind) -> &'static str {
    match kind {
        ValueKind::Secret => "/api/v1/namespaces/bootunit-system/secrets",
        ValueKind::ConfigMap => "/api/v1/namespaces/bootunit-system/configmaps",
    }
}

/// The object called `name` in `collection`.
pub fn object(collection: &str, name: &str) -> String {
    format!("{collection}/{}", utf8_percent_encode(name, RESERVED))
}

/// Adds the parameters that have a value to `path`, which may have some already.
pub fn with_query(path: &str, parameters: &[(&str, &str)]) -> String {
    let mut path = path.to_owned();
    for (key, value) in parameters.iter().filter(|(_, value)| !value.is_empty()) {
        let joint = if path.contains('?') { '&' } else { '?' };
        path += &format!("{joint}{key}={}", utf8_percent_encode(value, RESERVED));
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_values_cannot_change_the_request() {
        assert_eq!(object(NODES, "a/../b?c"), "/api/v1/nodes/a%2F..%2Fb%3Fc");
        assert_eq!(
            with_query("/x?a=1", &[("b", "c=d&e"), ("empty", "")]),
            "/x?a=1&b=c%3Dd%26e"
        );
    }
}
