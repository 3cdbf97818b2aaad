//! `collect` for a `BTreeMap` or a `BTreeSet`, at a fraction of the code.
//!
//! `collect` sorts first, and each call brings its own 5 KB copy of the sort into the binary.
//! That pays only where a pass builds a map of every path.

pub trait Gather: Iterator + Sized {
    fn gather<C: Default + Extend<Self::Item>>(self) -> C {
        let mut all = C::default();
        all.extend(self);
        all
    }
}

impl<I: Iterator> Gather for I {}
