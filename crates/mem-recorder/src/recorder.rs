//! The recorder.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::ring::Ring;
use crate::{Exported, Launch, Mode, Record, Result, Settings, export};

/// The latest launches. Clones share it, on any thread.
///
/// In [`Mode::Always`], dropping the last clone does what [`finish`](Self::finish) does.
#[derive(Clone)]
pub struct Recorder(Arc<Inner>);

struct Inner {
    ring: Ring,
    settings: Settings,
    created: Timestamp,
    /// The files of [`Recorder::export`], the only ones that are ever written twice.
    on_demand: Mutex<Option<Exported>>,
}

impl Default for Recorder {
    fn default() -> Self {
        Self::with_settings(Settings::new())
    }
}

impl Recorder {
    /// A recorder with the default [`Settings`], which writes no file unless asked to.
    pub fn new() -> Self {
        Self::default()
    }

    /// A recorder with these settings. It takes all its memory now.
    pub fn with_settings(settings: Settings) -> Self {
        Self(Arc::new(Inner {
            ring: Ring::new(settings.capacity),
            settings,
            created: Timestamp::now(),
            on_demand: Mutex::default(),
        }))
    }

    /// Its settings.
    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Keeps a launch, in place of the oldest if the ring is full. Call it before the launch is made.
    #[inline]
    pub fn record(&self, launch: Launch<'_>) {
        self.0.ring.push(&launch);
    }

    /// What it holds. Other threads go on recording meanwhile.
    pub fn snapshot(&self) -> Record {
        self.0.ring.snapshot()
    }

    /// Forgets every launch, and the count of dropped ones.
    pub fn clear(&self) {
        self.0.ring.clear();
    }

    /// Writes both forms to [`Settings::folder`], whatever the mode. It replaces the files of an earlier call
    /// to this method on this recorder, and no others.
    pub fn export(&self) -> Result<Exported> {
        let mut earlier = self.0.on_demand.lock();
        let record = self.snapshot();
        match &*earlier {
            Some(files) => {
                export::replace(&record, &self.settings().folder(), files).map(|()| files.clone())
            }
            None => Ok(earlier.insert(self.0.write_new(&record)?).clone()),
        }
    }

    /// Writes new files, unless the mode is [`Mode::Off`]; nothing replaces them later.
    /// An error is only logged, so that it cannot hide the failure.
    pub fn report_failure(&self) -> Option<Exported> {
        if self.settings().mode() == Mode::Off {
            return None;
        }
        self.0
            .write_new(&self.snapshot())
            .inspect_err(|error| tracing::warn!("{error}"))
            .ok()
    }

    /// Marks a normal end: in [`Mode::Always`], writes what it holds to new files and then clears it.
    pub fn finish(&self) -> Result<Option<Exported>> {
        self.0.finish()
    }

    /// A guard that calls [`report_failure`](Self::report_failure) if a panic unwinds through it.
    pub fn guard(&self) -> PanicGuard<'_> {
        PanicGuard(self)
    }
}

impl Inner {
    fn write_new(&self, record: &Record) -> Result<Exported> {
        export::write_new(
            record,
            &self.settings.folder(),
            &self.settings.stem,
            self.created,
        )
    }

    fn finish(&self) -> Result<Option<Exported>> {
        let record = (self.settings.mode() == Mode::Always).then(|| self.ring.snapshot());
        let Some(record) = record.filter(|record| !record.launches.is_empty()) else {
            return Ok(None);
        };
        let exported = self.write_new(&record)?;
        self.ring.clear();
        Ok(Some(exported))
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let Err(error) = self.finish() {
            tracing::warn!("{error}");
        }
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Recorder").field(self.settings()).finish()
    }
}

/// Made by [`Recorder::guard`].
#[derive(Debug)]
#[must_use = "it guards only while it lives"]
pub struct PanicGuard<'a>(&'a Recorder);

impl Drop for PanicGuard<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.report_failure();
        }
    }
}
