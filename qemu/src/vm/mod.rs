//! The boot tier: ISOs laid out as minikube's is, and QEMU guests that boot them.

mod accel;
mod agent;
mod arch;
mod base;
mod bootunit;
mod image;
mod iso;
mod kubelet;
mod live;
mod machine;
mod minikube;
mod real_minikube;
mod terminal;

pub use arch::Arch;
pub use image::Image;
pub use iso::Iso;
pub use kubelet::BUSYBOX;
pub use live::Live;
pub use machine::{Firmware, Vm};
pub use minikube::Minikube;
pub use real_minikube::Workstation;
