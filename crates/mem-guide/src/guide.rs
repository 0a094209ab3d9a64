//! The plans of all streams, and handing them to a pool.

use std::sync::Arc;

use mem_adapter::PoolBuilder;
use mem_reuse::{Search, pack};
use mem_trace::Recording;

use crate::demand;
use crate::error::{GuideError, Result};
use crate::follower::Follower;
use crate::script::Script;
use crate::timeline::Timeline;

/// A job waits for its guide, so longer plans get a shorter search.
const REQUESTS_AT_FULL_EFFORT: f64 = 15_000.0;

pub(crate) fn usual_search(requests: usize) -> Search {
    let share = REQUESTS_AT_FULL_EFFORT / requests as f64;
    Search::new().effort(share.min(1.0).powi(2))
}

/// A plan of a recording, for any number of pools. Clones share it.
#[derive(Clone, derive_more::Debug)]
#[debug("Guide({} bytes, {:?} requests a step)", self.planned_bytes(), self.step_requests())]
pub struct Guide {
    /// One for each recorded stream.
    scripts: Arc<[Arc<Script>]>,
}

/// The scripts of a guide within one pool. The stream that follows one holds its token.
pub(crate) struct Claims(Vec<(Arc<Script>, Arc<()>)>);

impl Claims {
    /// Streams have other handles in each run, so a stream is known by what it asks for.
    pub(crate) fn follow(&self, size: u64) -> Option<Follower> {
        let starts_so = self
            .0
            .iter()
            .filter(|(script, _)| script.first_size == size);
        let has_it = self
            .0
            .iter()
            .filter(|(script, _)| script.expects_large(size));
        // Of two streams that claim it at once, neither may get it, and then both ask again.
        let mut claimed = starts_so
            .chain(has_it)
            .map(|(script, token)| (script, token.clone()));
        let (script, token) = claimed.find(|(_, token)| Arc::strong_count(token) == 2)?;
        Some(Follower::new(script.clone(), token))
    }
}

impl Guide {
    /// Plans a recording, for a pool that gets the very sizes that it has. Equal recordings give equal guides.
    pub fn new(recording: &Recording) -> Result<Self> {
        Self::plan(recording, recording.padding_bytes(), usual_search)
    }

    /// Plans a user's recording of any kind, for a pool whose requests each include `padding_bytes`.
    ///
    /// # Errors
    /// [`GuideError::Empty`] if it shows no request, as that is not the file that its user meant.
    pub fn with_padding(recording: &Recording, padding_bytes: u64) -> Result<Self> {
        if recording
            .allocations()
            .iter()
            .all(|it| it.number().is_none())
        {
            return Err(GuideError::Empty);
        }
        Self::plan(recording, padding_bytes, usual_search)
    }

    /// As [`new`](Self::new), and limits the search for each stream's offsets by `search`.
    pub fn with_search(recording: &Recording, search: &Search) -> Result<Self> {
        Self::plan(recording, recording.padding_bytes(), |_| search.clone())
    }

    fn plan(
        recording: &Recording,
        padding_bytes: u64,
        search_for: impl Fn(usize) -> Search,
    ) -> Result<Self> {
        let _span = tracing::info_span!("guide", blocks = recording.allocations().len()).entered();
        let unbroken = 0..recording.dropped().map_or(i64::MAX, |times| times.start);
        let streams = demand::by_stream(recording, padding_bytes, unbroken)?;
        let scripts = streams.iter().map(|demands| {
            let timeline = Timeline::new(demands);
            let packing = pack(&timeline.buffers(), &search_for(timeline.requests.len()))?;
            Ok(Arc::new(Script::new(
                &timeline,
                packing.offsets(),
                packing.peak_bytes(),
            )))
        });
        Ok(Self {
            scripts: scripts.collect::<Result<_>>()?,
        })
    }

    /// Guides the pool that `builder` makes. Its [`PoolStats`](mem_adapter::PoolStats) then count the
    /// `guided_requests` and the `followed_requests`.
    pub fn attach(&self, builder: PoolBuilder) -> PoolBuilder {
        let claims = self.claims();
        builder.advisors(move |size| Some(Box::new(claims.follow(size)?)))
    }

    pub(crate) fn claims(&self) -> Claims {
        Claims(
            self.scripts
                .iter()
                .map(|script| (script.clone(), Arc::default()))
                .collect(),
        )
    }

    /// What a run that follows the plan reserves, apart from the blocks that the plan gives no place.
    pub fn planned_bytes(&self) -> u64 {
        let scripts = self.scripts.iter();
        scripts.map(|it| it.planned_bytes()).sum()
    }

    /// The planned requests in one step, over all streams; `None` if no step was found.
    /// The recording is then planned as it is, and a run finds its way back into it.
    pub fn step_requests(&self) -> Option<usize> {
        let steps = self.scripts.iter().filter_map(|script| script.step);
        steps.reduce(|sum, step| sum + step)
    }
}
