//! `npumem doctor`.
