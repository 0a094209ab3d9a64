//! Follows one stream's requests through its script, and advises the pool.

mod locate;

use std::num::NonZeroU64;
use std::sync::Arc;

use mem_adapter::{Advisor, Place};

use crate::script::{Footing, Script};
use crate::timeline::Kind;

/// After this many requests in a row as expected, the run is taken to be the recorded program.
const TRUSTED_STREAK: usize = 8;
/// An unplanned block of at most this part of the region may be put aside.
const REGION_PER_ASIDE_BLOCK: u64 = 512;
/// Between two planned large blocks, at most this part of the region is put aside, small blocks apart.
const REGION_PER_ASIDE_RUN: u64 = 400;
/// The region is asked for only while the large blocks outside the plan are at most this part of it.
const REGION_PER_STRAY_BYTE: u64 = 256;
/// The plan is followed only while the large blocks outside it are at most this part of the region.
const REGION_PER_DISORDERLY_BYTE: u64 = 64;
/// The run has allocated the recording's lasting blocks if it is within this part of their bytes.
const LASTING_PER_MISSING_BYTE: u64 = 8;
/// Marks the label of a block that matches no line. The rest is its bytes among the common blocks.
const UNMATCHED: NonZeroU64 = NonZeroU64::new(1 << 63).unwrap();

/// How well a request matches a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Match {
    /// The same blocks are live, and the size is as expected.
    Sure,
    /// The same blocks are live, but it is smaller than ever before, as in a short batch.
    Smaller,
    /// Only the size is as expected.
    Guess,
}

/// What the run has done with a line.
#[derive(Clone, Copy, Default)]
struct Tenant {
    /// Tells the line's newest block from its older ones; 0 if that is not live.
    serial: u32,
    /// Whether that block lies outside its spot.
    is_stray: bool,
    was_used: bool,
}

/// Where the run is.
struct Progress {
    /// The line that is expected next.
    cursor: usize,
    /// The live blocks that were matched to lines, wherever they lie.
    footing: Footing,
    tenants: Vec<Tenant>,
    serial: u32,
    /// How many requests in a row were sure matches.
    streak: usize,
    /// Whether the run is known to be the recorded program.
    is_recognised: bool,
    /// The size of the first line that got a smaller request, until a request of that size comes.
    shrunk: Option<u64>,
    /// Whether a large block has been left to the pool.
    has_strayed: bool,
    /// The bytes of the live large blocks that match no line, and were left to the pool.
    foreign_bytes: u64,
    /// The last line, if the request that it got was not of its exact size.
    doubtful: Option<usize>,
    lasting_bytes: u64,
    stray_bytes: u64,
    aside_bytes: u64,
}

pub(crate) struct Follower {
    script: Arc<Script>,
    /// Keeps other streams from the script.
    _token: Arc<()>,
    progress: Progress,
}

impl Follower {
    pub(crate) fn new(script: Arc<Script>, token: Arc<()>) -> Self {
        let progress = Progress {
            cursor: 0,
            footing: Footing::default(),
            tenants: vec![Tenant::default(); script.lines.len()],
            serial: 1,
            streak: 0,
            is_recognised: false,
            shrunk: None,
            has_strayed: false,
            foreign_bytes: 0,
            doubtful: None,
            lasting_bytes: 0,
            stray_bytes: 0,
            aside_bytes: 0,
        };
        Self {
            script,
            _token: token,
            progress,
        }
    }

    pub(crate) fn script(&self) -> &Script {
        &self.script
    }

    /// Joins a run at the start of its cycle. The blocks that are `live` came from these lines, and get labels.
    /// `None` if the script expects others.
    pub(crate) fn join(
        script: Arc<Script>,
        live: impl Iterator<Item = usize>,
    ) -> Option<(Self, Vec<NonZeroU64>)> {
        let mut follower = Self::new(script, Arc::default());
        let Self {
            script, progress, ..
        } = &mut follower;
        let labels = live.map(|at| progress.enter(script, at)).collect();
        progress.cursor = 0;
        (progress.footing == script.lines[0].before).then_some((follower, labels))
    }
}

impl Progress {
    /// Makes a new block the line's tenant, and returns its label.
    #[inline(always)]
    fn enter(&mut self, script: &Script, at: usize) -> NonZeroU64 {
        if self.tenants[at].serial != 0 {
            self.leave(script, at);
        }
        // Odd, and so never 0.
        self.serial = self.serial.wrapping_add(2);
        self.tenants[at] = Tenant {
            serial: self.serial,
            is_stray: false,
            was_used: true,
        };
        self.footing.add(script.lines[at].own);
        self.cursor = script.after(at);
        NonZeroU64::MIN | (at as u64) << 32 | u64::from(self.serial)
    }

    #[inline(always)]
    fn leave(&mut self, script: &Script, at: usize) {
        let own = script.lines[at].own;
        let tenant = &mut self.tenants[at];
        tenant.serial = 0;
        self.footing.remove(own);
        if tenant.is_stray {
            self.stray_bytes -= own.bytes;
        }
    }

    /// The line whose tenant has this label.
    #[inline(always)]
    fn line_of(&self, label: NonZeroU64) -> Option<usize> {
        let at = (label.get() >> 32) as usize;
        (self.tenants.get(at)?.serial == label.get() as u32).then_some(at)
    }

    #[cold]
    fn advise_with_care(
        &mut self,
        script: &Script,
        size: u64,
        has_region: bool,
    ) -> (Place, NonZeroU64) {
        let is_small = size <= script.small_limit;
        self.shrunk.take_if(|full| *full == size);
        let Some((at, quality)) = self.locate(script, size) else {
            return self.advise_unmatched(script, size, has_region);
        };
        let line = &script.lines[at];
        let is_trusted = self.weigh(script, at, quality);
        self.doubtful = (size != line.size).then_some(at);
        let label = self.enter(script, at);
        let may_follow = if has_region {
            self.is_in_order(script)
        } else {
            is_trusted
                && self.shrunk.is_none()
                && self.stray_bytes + self.foreign_bytes
                    <= script.region_bytes / REGION_PER_STRAY_BYTE
        };
        // Without a region, a run that has left the plan gets just what an unguided pool would give it.
        let may_go_apart =
            has_region || is_trusted && !self.has_strayed && line.kind == Kind::Lasting;
        let place = match line.kind {
            // A small request for a large line may be a new one, which could stay there for good.
            Kind::Planned if may_follow && !is_small => Place::At(line.spot),
            Kind::Lasting | Kind::Apart if may_go_apart => Place::Persistent,
            _ if is_small => self.elsewhere(script, size, has_region),
            _ => Place::Anywhere,
        };
        if line.kind == Kind::Lasting {
            self.lasting_bytes += size;
        }
        match place {
            Place::At(_) if quality == Match::Sure => self.aside_bytes = 0,
            Place::Anywhere if !is_small => self.stray(script, at),
            _ => {}
        }
        (place, label)
    }

    fn advise_unmatched(
        &mut self,
        script: &Script,
        size: u64,
        has_region: bool,
    ) -> (Place, NonZeroU64) {
        let place = self.elsewhere(script, size, has_region);
        if size <= script.small_limit {
            // In a short batch before the first full one, it could stay just where the region will be.
            let awaits_region = self.is_recognised && self.shrunk.is_some();
            return (if awaits_region { Place::Aside } else { place }, UNMATCHED);
        }
        self.streak = 0;
        // Cut to the region's size, so that an absurd request still fits in its label.
        let foreign = if place == Place::Anywhere {
            size.min(script.region_bytes)
        } else {
            0
        };
        self.has_strayed |= place == Place::Anywhere;
        self.foreign_bytes += foreign;
        (place, UNMATCHED | foreign)
    }

    /// Notes the evidence of a match, and says whether the run can be taken to be at that line.
    fn weigh(&mut self, script: &Script, at: usize, quality: Match) -> bool {
        let line = &script.lines[at];
        if quality == Match::Smaller && !script.varies {
            self.shrunk.get_or_insert(line.size);
        }
        if quality != Match::Sure {
            self.streak = 0;
            return false;
        }
        let lasting = script.lasting_before[at];
        let has_lasting =
            lasting.abs_diff(self.lasting_bytes) <= lasting / LASTING_PER_MISSING_BYTE;
        let is_from_the_start = self.streak >= at;
        self.streak += 1;
        self.is_recognised |=
            has_lasting && self.streak > TRUSTED_STREAK && line.size > script.small_limit;
        has_lasting && (self.is_recognised || is_from_the_start)
    }

    /// Whether the blocks that lie outside the plan are few. Among many, scattered spots would only add holes.
    #[inline(always)]
    fn is_in_order(&self, script: &Script) -> bool {
        self.stray_bytes + self.foreign_bytes <= script.region_bytes / REGION_PER_DISORDERLY_BYTE
    }

    fn stray(&mut self, script: &Script, at: usize) {
        self.has_strayed = true;
        self.tenants[at].is_stray = true;
        self.stray_bytes += script.lines[at].own.bytes;
    }

    /// Where to put a block that has no spot. In the region it would push a planned block out of its own.
    fn elsewhere(&mut self, script: &Script, size: u64, has_region: bool) -> Place {
        if has_region && size <= script.small_limit {
            return Place::Aside;
        }
        if has_region
            && size <= script.region_bytes / REGION_PER_ASIDE_BLOCK
            && self.aside_bytes + size <= script.region_bytes / REGION_PER_ASIDE_RUN
        {
            self.aside_bytes += size;
            return Place::Aside;
        }
        Place::Anywhere
    }
}

impl Advisor for Follower {
    fn region_bytes(&self) -> u64 {
        self.script.region_bytes
    }

    fn spot_count(&self) -> u32 {
        self.script.lines.len() as u32
    }

    fn advise(&mut self, size: u64, has_region: bool) -> (Place, NonZeroU64) {
        let script = &*self.script;
        let progress = &mut self.progress;
        let at = progress.cursor;
        let line = &script.lines[at];
        let is_as_planned = line.size == size && line.before == progress.footing && has_region;
        let place = match line.kind {
            Kind::Apart if is_as_planned => Place::Persistent,
            Kind::Planned if is_as_planned && progress.is_in_order(script) => {
                progress.aside_bytes = 0;
                Place::At(line.spot)
            }
            _ => return progress.advise_with_care(script, size, has_region),
        };
        progress.doubtful = None;
        (place, progress.enter(script, at))
    }

    fn missed(&mut self, size: u64, has_region: bool, label: NonZeroU64) -> Place {
        let script = &*self.script;
        let place = self.progress.elsewhere(script, size, has_region);
        if place == Place::Anywhere
            && let Some(at) = self.progress.line_of(label)
        {
            self.progress.stray(script, at);
        }
        place
    }

    fn freed(&mut self, label: NonZeroU64, _: bool) {
        if let Some(at) = self.progress.line_of(label) {
            self.progress.leave(&self.script, at);
        } else if let Some(bytes) = label.get().checked_sub(UNMATCHED.get()) {
            self.progress.foreign_bytes = self.progress.foreign_bytes.saturating_sub(bytes);
        }
    }
}
