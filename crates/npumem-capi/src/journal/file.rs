//! The file that follows a recorder's log.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use npumem::guide::{Recorder, Recording};
use npumem::trace::{Log, Process};

use super::names;

/// Where a run records while it must not yet replace its own guide.
const BESIDE_THE_GUIDE: &str = ".partial";

/// The name that this process holds, and what it has written.
#[derive(Debug)]
pub(super) struct HeldFile {
    path: PathBuf,
    process: Process,
    /// Keeps the name while nothing of ours has been written there.
    claimed: Option<File>,
    /// The blocks of the guide that has the name, until this run replaces it.
    guide_blocks: Option<u64>,
    /// `None` while an older file has the name, and after a write has failed.
    written: Option<Written>,
}

#[derive(Debug)]
struct Written {
    file: File,
    /// How far it has followed the log.
    position: u64,
    /// Its length, without the end mark.
    length: u64,
    has_end: bool,
}

impl HeldFile {
    /// With `is_guide`, what has the name is this run's guide.
    pub(super) fn claim(
        named: &Path,
        process: Process,
        is_child: bool,
        is_guide: bool,
        recorder: &Recorder,
    ) -> io::Result<Self> {
        let (bytes, position) = recorder.read(|log| (log.to_bytes(Some(process)), log.position()));
        let (path, file) = names::claim(named, process, is_child, &bytes)?;
        let is_older = names::writer_of(&path) != Some(process);
        let (claimed, written) = if is_older {
            (Some(file), None)
        } else {
            let written = Written {
                file,
                position,
                length: bytes.len() as u64,
                has_end: false,
            };
            (None, Some(written))
        };
        // A snapshot or a profile is never outgrown.
        let blocks = || Recording::open(&path).map_or(u64::MAX, |it| it.allocations().len() as u64);
        Ok(Self {
            guide_blocks: (is_guide && is_older).then(blocks),
            path,
            process,
            claimed,
            written,
        })
    }

    /// Where the log goes now.
    pub(super) fn target(&self) -> PathBuf {
        match self.guide_blocks {
            Some(_) => names::with_suffix(&self.path, BESIDE_THE_GUIDE),
            None => self.path.clone(),
        }
    }

    /// Brings it up to date. It replaces the guide once it is as long, or if `can_guide` says so.
    pub(super) fn update(
        &mut self,
        recorder: &Recorder,
        has_end: bool,
        can_guide: impl FnOnce() -> bool,
    ) -> io::Result<()> {
        let Some(guide_blocks) = self.guide_blocks else {
            return self.write(recorder, has_end);
        };
        if recorder.read(Log::blocks) < guide_blocks && !can_guide() {
            return self.write(recorder, has_end);
        }
        let beside = self.target();
        self.guide_blocks = None;
        let had_written = self.written.take().is_some();
        self.write(recorder, has_end)?;
        if had_written {
            _ = std::fs::remove_file(beside);
        }
        Ok(())
    }

    fn write(&mut self, recorder: &Recorder, has_end: bool) -> io::Result<()> {
        let end = has_end.then_some(Log::END);
        let more = self.written.as_ref().and_then(|written| {
            recorder.read(|log| Some((log.since(written.position)?.to_vec(), log.position())))
        });
        if let (Some(written), Some((mut bytes, position))) = (&mut self.written, more) {
            if bytes.is_empty() && (written.has_end || !has_end) {
                return Ok(());
            }
            let start = written.length;
            written.length += bytes.len() as u64;
            written.position = position;
            written.has_end = has_end;
            bytes.extend(end);
            let appended = (written.file.seek(SeekFrom::Start(start)))
                .and_then(|_| written.file.write_all(&bytes));
            return appended.inspect_err(|_| self.start_afresh());
        }
        let (mut bytes, position) =
            recorder.read(|log| (log.to_bytes(Some(self.process)), log.position()));
        let length = bytes.len() as u64;
        bytes.extend(end);
        let (draft, file) = names::locked_draft(&self.target(), &bytes)?;
        draft.commit()?;
        self.claimed.take_if(|_| self.guide_blocks.is_none());
        self.written = Some(Written {
            file,
            position,
            length,
            has_end,
        });
        Ok(())
    }

    /// After a write that may have stopped anywhere. The name stays ours.
    fn start_afresh(&mut self) {
        let file = self.written.take().map(|written| written.file);
        self.claimed = self.claimed.take().or(file);
    }
}
