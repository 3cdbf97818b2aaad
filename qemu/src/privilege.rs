//! Whether the lab may do its work.

/// Panics unless this is root.
pub fn need_root() {
    assert!(
        nix::unistd::geteuid().is_root(),
        "the lab needs root, for namespaces, cgroups and mounts: use `sudo -E env \"PATH=$PATH\" ...`"
    );
}
