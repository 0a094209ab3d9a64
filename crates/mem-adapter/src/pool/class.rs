//! The two ends of a pool.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Class {
    #[default]
    Common,
    Persistent,
}
