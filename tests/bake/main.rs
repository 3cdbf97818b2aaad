//! `bootunit bake` as a user runs it. GNU cpio, xorriso and systemctl read back what it wrote.

mod bench;
mod binary;
mod contents;
mod dir;
mod initrd;
mod iso;
mod live;
mod stock;
