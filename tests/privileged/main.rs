//! The faults and the files that only root can set up: other users, mounts, and a real systemd.

mod attributes;
mod disks;
mod kubelet;
mod restarts;
#[path = "../root/root.rs"]
mod root;
#[path = "../faults/scene.rs"]
mod scene;
mod users;
