//! What is asked of a pool.

use std::sync::Arc;

use super::cache::StreamCache;
use super::class::{Class, is_small};
use crate::Allocation;

/// What to allocate. A number of bytes converts into one.
#[derive(Clone, Debug)]
#[must_use]
pub struct Request {
    pub(super) bytes: u64,
    pub(super) class: Class,
    pub(super) tag: Option<Arc<str>>,
    pub(super) origin: Option<u32>,
    pub(super) wait: bool,
    /// Whether its size may make it persistent.
    pub(super) may_be_small: bool,
}

impl Request {
    /// A common block of `bytes`, with no tag.
    #[inline]
    pub fn new(bytes: u64) -> Self {
        Self {
            bytes,
            class: Class::Common,
            tag: None,
            origin: None,
            wait: true,
            may_be_small: false,
        }
    }

    /// Names its owner, for snapshots and for the diagnosis of running out of memory.
    pub fn tag(self, tag: impl Into<Arc<str>>) -> Self {
        Self {
            tag: Some(tag.into()),
            ..self
        }
    }

    /// Gives it a number, which the pool only hands on to its observers.
    pub fn origin(self, origin: u32) -> Self {
        Self {
            origin: Some(origin),
            ..self
        }
    }

    /// Marks it as long-lived, like a weight, so that it is kept apart from the blocks that each step reuses.
    pub fn persistent(self) -> Self {
        Self {
            class: Class::Persistent,
            ..self
        }
    }

    /// Fails with [`Cause::PendingFrees`](crate::Cause) where the pool would otherwise wait for the device.
    pub fn no_wait(self) -> Self {
        Self {
            wait: false,
            ..self
        }
    }

    /// Allocates from the holes at hand, unless that might raise the pool's peak.
    #[inline(always)]
    pub(super) fn serve_from(&mut self, cache: &mut StreamCache, size: u64) -> Option<Allocation> {
        if self.may_be_small && is_small(size, cache.allocated) {
            self.class = Class::Persistent;
        }
        if self.bytes > cache.allowance - cache.live {
            return None;
        }
        cache.alloc(self.class, size, self.bytes, &mut self.tag)
    }
}

impl From<u64> for Request {
    #[inline]
    fn from(bytes: u64) -> Self {
        Self::new(bytes)
    }
}
