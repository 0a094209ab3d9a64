//! Keeps a pool's recording on disk as it grows, so that a job that is killed leaves all but its last moment.

mod file;
pub(crate) mod names;
pub(crate) mod process;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use npumem::guide::{Recorder, Steps};
use npumem::trace::Process;
use parking_lot::Mutex;
use user_files::Draft;

use crate::error::{AllocatorError, Result};
use crate::{gate, thread};
use file::HeldFile;

const INTERVAL: Duration = Duration::from_millis(250);

/// Why the file is brought up to date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Occasion {
    Timer,
    Refusal,
    Asked,
    Exit,
}

/// A recorder and its file. Its callers are inside the gate, so a fork never finds its lock held.
#[derive(Debug)]
pub(crate) struct Journal {
    pub(crate) recorder: Recorder,
    named: PathBuf,
    /// Whether the file is also the run's guide.
    is_guide: bool,
    /// Whether this process has made a request.
    is_awake: AtomicBool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    file: Option<HeldFile>,
    /// Read by a thread of the program, as another may be changing the environment.
    process: Process,
    is_child: bool,
    /// It writes only after a refusal, or when asked.
    is_quiet: bool,
    has_refused: bool,
    has_exited: bool,
}

fn unwritable(path: &Path) -> impl Fn(io::Error) -> AllocatorError {
    |source| AllocatorError::Unwritable {
        path: path.into(),
        source,
    }
}

/// Checks that a recording can go to `path`, and gives that as an absolute one.
pub(crate) fn check(path: &Path) -> Result<PathBuf> {
    let check = || {
        let no_file = io::Error::new(ErrorKind::InvalidInput, "it is a device or a pipe");
        Draft::probe(path)?.ok_or(no_file)?;
        // The process may change its folder before it exits.
        std::path::absolute(path)
    };
    check().map_err(unwritable(path))
}

impl thread::Work for Journal {
    fn run(&self) {
        let mut was_saved = true;
        loop {
            std::thread::sleep(INTERVAL);
            let _pass = gate::enter();
            let saved = self.save(Occasion::Timer);
            if let (Err(error), true) = (&saved, was_saved) {
                tracing::warn!("{}", error.with_causes());
            }
            was_saved = saved.is_ok();
        }
    }
}

impl Journal {
    pub(crate) fn new(
        recorder: Recorder,
        path: &Path,
        suffix: &str,
        guide: Option<&Path>,
        rank: Option<u32>,
    ) -> Result<Self> {
        let is_guide = |guide| same_file::is_same_file(path, guide).unwrap_or(false);
        Ok(Self {
            recorder,
            named: check(&names::with_suffix(path, suffix))?,
            is_guide: guide.is_some_and(is_guide),
            is_awake: AtomicBool::new(false),
            state: Mutex::new(State {
                process: process::current(rank),
                ..State::default()
            }),
        })
    }

    /// The name that it was given.
    pub(crate) fn named(&self) -> &Path {
        &self.named
    }

    /// Call it at each request. A process that makes none has no thread, and replaces no file.
    #[inline]
    pub(crate) fn wake(self: &Arc<Self>) {
        if !self.is_awake.load(Relaxed)
            && !self.is_awake.swap(true, Relaxed)
            && let Err(error) = thread::start(self.clone())
        {
            tracing::warn!("the recording is saved only on a refusal and at exit: {error}");
        }
    }

    /// Brings the file up to date, and returns its name.
    pub(crate) fn save(&self, occasion: Occasion) -> Result<PathBuf> {
        let state = &mut *self.state.lock();
        state.has_refused |= occasion == Occasion::Refusal;
        state.has_exited |= occasion == Occasion::Exit;
        let is_idle = !self.is_awake.load(Relaxed) && (state.is_child || self.named.exists());
        let is_routine = matches!(occasion, Occasion::Timer | Occasion::Exit);
        if state.file.is_none() && (is_idle || state.is_quiet && is_routine) {
            return Ok(self.named.clone());
        }
        let file = match &mut state.file {
            Some(file) => file,
            unclaimed => {
                let us = Process {
                    recorded_at: process::milliseconds(SystemTime::now()),
                    ..state.process
                };
                let claimed = HeldFile::claim(
                    &self.named,
                    us,
                    state.is_child,
                    self.is_guide,
                    &self.recorder,
                );
                unclaimed.insert(claimed.map_err(unwritable(&self.named))?)
            }
        };
        // A short run that ended well is a guide too. After a refusal, its error has named the file beside.
        let ended_well = occasion == Occasion::Exit && !state.has_refused;
        let can_guide = || ended_well && Steps::find(&self.recorder.recording()).is_some();
        let has_end = occasion != Occasion::Timer || state.has_exited;
        let updated = file.update(&self.recorder, has_end, can_guide);
        let path = file.target();
        updated.map_err(unwritable(&path))?;
        Ok(path)
    }

    /// A forked child lets go of its parent's file, and has no thread.
    pub(crate) fn after_fork(&self) {
        *self.state.lock() = State {
            process: process::current(None),
            is_child: true,
            ..State::default()
        };
        self.is_awake.store(false, Relaxed);
    }

    pub(crate) fn describe_child(&self, rank: Option<u32>, is_quiet: bool) {
        let mut state = self.state.lock();
        state.process = process::current(rank);
        state.is_quiet = is_quiet;
    }
}
