//! Finds each device's guide among the files of an earlier job, and plans it.

use std::path::{Path, PathBuf};

use npumem::analysis::Input;
use npumem::guide::Guide;
use npumem::trace::Omission;

use crate::device::{Device, suffix_of};
use crate::error::{AllocatorError, Result};
use crate::journal::{names, process};

/// A recording starts in time if at most this part of its peak was allocated before it.
const PEAK_PER_UNSEEN_BYTE: u64 = 64;

/// What the user should know of the guides that were set.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct GuideReport {
    /// Each is said once.
    pub warnings: Vec<GuideWarning>,
    /// The devices that have no file of their own, and follow that of the job's first device.
    pub sharing: Vec<Device>,
}

/// Something amiss with a guide's file.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
pub enum GuideWarning {
    /// It stops early, and guides as far as it goes.
    #[display("{} is cut short, as its job was killed or the file was damaged; it guides well only if it holds three steps", _0.display())]
    CutShort(PathBuf),
    /// Much of what its job kept was allocated before it began.
    #[display("{} begins after its job had allocated much of its memory, so the pool may find no way into its plan; record from the start of the program", _0.display())]
    StartsLate(PathBuf),
    /// It has a rank's or a card's name, but an earlier job left it, so it is not used.
    #[display("{} is from an earlier job than the guide that was named, so it is not used; delete it", _0.display())]
    Stale(PathBuf),
}

/// A guide, and how it was made.
#[derive(Clone, Debug)]
pub(crate) struct FileGuide {
    pub(crate) guide: Guide,
    /// The file that the user named.
    pub(crate) named: PathBuf,
    path: PathBuf,
    padding_bytes: u64,
}

impl FileGuide {
    /// The guide, planned again if the padding has changed since.
    pub(crate) fn with_padding(&self, padding_bytes: u64) -> Result<Guide> {
        if padding_bytes == self.padding_bytes {
            return Ok(self.guide.clone());
        }
        plan(&self.path, padding_bytes, &mut Vec::new())
    }
}

/// Takes whatever `replay` does, in the same way.
fn plan(path: &Path, padding_bytes: u64, warnings: &mut Vec<GuideWarning>) -> Result<Guide> {
    let input = Input::open(path, Default::default());
    let recording = input.and_then(|input| input.into_recording(None));
    let recording = recording.map_err(Box::new)?;
    if recording.omissions().contains(&Omission::CutShort) {
        warnings.push(GuideWarning::CutShort(path.into()));
    }
    if recording.held_before_bytes() > recording.peak().1 / PEAK_PER_UNSEEN_BYTE {
        warnings.push(GuideWarning::StartsLate(path.into()));
    }
    Guide::with_padding(&recording, padding_bytes).map_err(|source| AllocatorError::UselessGuide {
        path: path.into(),
        source,
    })
}

/// The files under one name. Each is planned once.
pub(crate) struct GuideFiles {
    named: PathBuf,
    planned: Vec<FileGuide>,
    pub(crate) report: GuideReport,
}

impl GuideFiles {
    pub(crate) fn new(named: &Path) -> Self {
        Self {
            named: std::path::absolute(named).unwrap_or_else(|_| named.into()),
            planned: Vec::new(),
            report: GuideReport::default(),
        }
    }

    pub(crate) fn plan(
        &mut self,
        device: Device,
        rank: Option<u32>,
        padding_bytes: u64,
    ) -> Result<FileGuide> {
        let path = self.choose(device, process::rank(rank));
        let is_same =
            |known: &&FileGuide| known.path == path && known.padding_bytes == padding_bytes;
        if let Some(known) = self.planned.iter().find(is_same) {
            return Ok(known.clone());
        }
        let planned = FileGuide {
            guide: plan(&path, padding_bytes, &mut self.report.warnings)?,
            named: self.named.clone(),
            path,
            padding_bytes,
        };
        self.planned.push(planned.clone());
        Ok(planned)
    }

    /// The rank's own file, and then the device's own file of the process that wrote that.
    fn choose(&mut self, device: Device, rank: Option<u32>) -> PathBuf {
        let mut chosen = self.named.clone();
        let mut writer = names::writer_of(&chosen);
        if let Some(own) = rank.map(|rank| names::of_rank(&self.named, rank))
            && own.exists()
        {
            // A process adds its rank only after another of its job has taken the name.
            match names::writer_of(&own).zip(writer) {
                Some((ours, first)) if ours.recorded_at >= first.started_at => {
                    chosen = own;
                    writer = Some(ours);
                }
                _ => self.ignore(own),
            }
        }
        let of_device = names::with_suffix(&self.named, &suffix_of(device));
        let ranked = rank.map(|rank| names::of_rank(&of_device, rank));
        for own in ranked
            .into_iter()
            .chain([of_device])
            .filter(|own| own.exists())
        {
            match names::writer_of(&own).zip(writer) {
                Some((ours, first)) if process::is_same(ours, first) => return own,
                Some((other, first)) if other.rank != first.rank => {}
                _ => self.ignore(own),
            }
        }
        self.report.sharing.push(device);
        chosen
    }

    fn ignore(&mut self, stale: PathBuf) {
        let warning = GuideWarning::Stale(stale);
        if !self.report.warnings.contains(&warning) {
            self.report.warnings.push(warning);
        }
    }
}
