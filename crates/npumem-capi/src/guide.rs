//! Finds each device's guide among the files of an earlier job, and plans it.

use std::collections::btree_map::{BTreeMap, Entry};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use npumem::analysis::Input;
use npumem::guide::Guide;
use npumem::trace::{Omission, Recording};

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

/// A guide, and what it is a plan of.
#[derive(Clone, derive_more::Debug)]
#[debug("GuideSource({named:?})")]
pub(crate) struct GuideSource {
    pub(crate) guide: Guide,
    /// The file that the user named.
    pub(crate) named: PathBuf,
    recording: Arc<Recording>,
    padding_bytes: u64,
}

impl GuideSource {
    /// The guide, planned again if the padding has changed since.
    pub(crate) fn with_padding(&self, padding_bytes: u64) -> Result<Guide> {
        if padding_bytes == self.padding_bytes {
            return Ok(self.guide.clone());
        }
        Ok(Guide::with_padding(&self.recording, padding_bytes)?)
    }
}

/// Takes whatever `replay` does, in the same way.
fn plan(path: &Path, padding_bytes: u64, warnings: &mut Vec<GuideWarning>) -> Result<GuideSource> {
    let input = Input::open(path, Default::default());
    let recording = input.and_then(|input| input.into_recording(None));
    let recording = recording.map_err(Box::new)?;
    if recording.omissions().contains(&Omission::CutShort) {
        warnings.push(GuideWarning::CutShort(path.into()));
    }
    if recording.held_before_bytes() > recording.peak().1 / PEAK_PER_UNSEEN_BYTE {
        warnings.push(GuideWarning::StartsLate(path.into()));
    }
    let guide = Guide::with_padding(&recording, padding_bytes);
    Ok(GuideSource {
        guide: guide.map_err(|source| AllocatorError::UselessGuide {
            path: path.into(),
            source,
        })?,
        named: path.into(),
        recording: recording.into(),
        padding_bytes,
    })
}

/// The files under one name. Each is planned once.
pub(crate) struct GuideFiles {
    named: PathBuf,
    /// By file and padding.
    planned: BTreeMap<(PathBuf, u64), GuideSource>,
    pub(crate) report: GuideReport,
}

impl GuideFiles {
    pub(crate) fn new(named: &Path) -> Self {
        Self {
            named: std::path::absolute(named).unwrap_or_else(|_| named.into()),
            planned: BTreeMap::new(),
            report: GuideReport::default(),
        }
    }

    pub(crate) fn plan(
        &mut self,
        device: Device,
        rank: Option<u32>,
        padding_bytes: u64,
    ) -> Result<GuideSource> {
        let path = self.choose(device, process::rank(rank));
        Ok(match self.planned.entry((path, padding_bytes)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let mut planned = plan(&new.key().0, padding_bytes, &mut self.report.warnings)?;
                planned.named = self.named.clone();
                new.insert(planned).clone()
            }
        })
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
