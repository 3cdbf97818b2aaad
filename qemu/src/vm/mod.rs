//! The boot tier: ISOs laid out as minikube's is, and QEMU guests that boot them.

mod accel;
mod agent;
mod arch;
mod base;
mod image;
mod iso;
mod kubelet;
mod machine;
mod terminal;

pub use arch::Arch;
pub use image::Image;
pub use iso::Iso;
pub use kubelet::BUSYBOX;
pub use machine::{Firmware, Vm};
