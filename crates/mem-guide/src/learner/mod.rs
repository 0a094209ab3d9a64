//! Guides a pool by the steps that it has seen.
//!
//! Each stream's advisor is a [`Student`], which notes the requests and at first gives no advice. Now and then
//! another thread copies those notes and looks for a step that repeats. By then the weights and the optimiser's
//! state lie scattered over the pool, so the step is planned around them. At the step's next quiet point, the pool
//! gives back what the plan does not need.
//!
//! A student also plays each request on a best-fit heap of numbers, and so knows what the pool would hold without
//! it. Where a step leaves the plan, as a longer batch does, the pool moves pages rather than hold more than that.

mod history;
mod lesson;
mod student;
mod terrain;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use mem_adapter::{Advisor, Pool, PoolBuilder};

pub use lesson::{Lesson, Plan};

use crate::guide::Guide;
use student::Student;

/// A pool is left alone if a plan would save at most this part of its memory.
const RESERVED_PER_WASTED_BYTE: u64 = 256;
const PAGE_BYTES: u64 = 2 << 20;
/// Blocks leave about this much of their pages unused. Moving pages for less only scatters them.
const PARTLY_USED_BYTES: u64 = 6 * PAGE_BYTES;

/// Guides one pool by the steps that it has seen. Clones share it. A pool without pages stays as it is.
///
/// It starts no thread. When it [`is_due`](Self::is_due), call [`learn`](Self::learn) from any thread.
///
/// ```
/// use mem_guide::Learner;
/// use mem_guide::mem_adapter::{Pool, device_abstraction::mock::MockDevice};
///
/// let mock = MockDevice::new(1 << 30);
/// let stream = mock.context().create_stream()?;
/// let learner = Learner::new();
/// let pool = learner.attach(Pool::builder(), None).build(mock.context())?;
/// for _ in 0..100 {
///     let input = pool.alloc(&stream, 20 << 20)?;
///     let hidden = pool.alloc(&stream, 10 << 20)?;
///     pool.free(input)?;
///     pool.free(pool.alloc(&stream, 30 << 20)?)?;
///     pool.free(hidden)?;
///     if learner.is_due() {
///         learner.learn(&pool);
///     }
/// }
/// assert_eq!((pool.stats().peak_reserved_bytes, pool.stats().reserved_bytes), (60 << 20, 40 << 20));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Learner(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    expected_bytes: Option<u64>,
    is_due: AtomicBool,
    /// The pool's squeezes at the last look.
    squeezes: AtomicU64,
}

fn student_of(advisor: &mut dyn Advisor) -> Option<&mut Student> {
    (advisor as &mut dyn Any).downcast_mut()
}

impl Learner {
    /// One that has seen nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// One that is told what the job needs at its peak, as by a dry run. The pool grows freely up to that, and then
    /// moves pages until it has a plan, so its first steps waste little too. A job that needs far more is not held to it.
    ///
    /// A dry run only models the kernels' requests. A plan of those would miss, and could cost more than none.
    pub fn expecting(peak_bytes: u64) -> Self {
        Self(Arc::new(Shared {
            expected_bytes: Some(peak_bytes.saturating_add(PARTLY_USED_BYTES)),
            ..Shared::default()
        }))
    }

    /// Guides the pool that `builder` makes. Until it has a plan of its own, it follows `guide`.
    pub fn attach(&self, builder: PoolBuilder, guide: Option<&Guide>) -> PoolBuilder {
        let claims = guide.map(|guide| Arc::new(guide.claims()));
        let shared = self.0.clone();
        builder.advisors(move |_| Some(Box::new(Student::new(shared.clone(), claims.clone()))))
    }

    /// Whether enough has happened for another look.
    #[inline]
    pub fn is_due(&self) -> bool {
        self.0.is_due.load(Relaxed)
    }

    /// Takes a [`lesson`](Self::lesson), plans it, and hands the plan over. Gives what the pool will then hold.
    pub fn learn(&self, pool: &Pool) -> Option<u64> {
        let plan = self.lesson(pool)?.plan()?;
        let bytes = plan.reserved_bytes();
        self.hand_over(pool, plan);
        Some(bytes)
    }

    /// Copies what the busiest stream has done, unless there is nothing to gain. The pool waits meanwhile.
    pub fn lesson(&self, pool: &Pool) -> Option<Lesson> {
        self.0.is_due.store(false, Relaxed);
        let stats = pool.stats();
        // Near its limit a pool wastes little, but waits and moves pages in each step.
        let squeezes = pool.squeezes();
        let is_squeezed = self.0.squeezes.swap(squeezes, Relaxed) < squeezes;
        let least_bytes = stats.reserved_bytes - stats.reserved_bytes / RESERVED_PER_WASTED_BYTE;
        let mut peaks = 0;
        let mut is_busy = false;
        let mut needs = Vec::new();
        pool.visit_advisors(|advisor, _| {
            if let Some(student) = student_of(advisor) {
                let (peak, unplanned) = student.review();
                peaks += peak;
                is_busy |= student.is_busy();
                let may_gain = is_squeezed || student.enough_bytes.load(Relaxed) < least_bytes;
                needs.extend(
                    (may_gain && unplanned > 0).then(|| (unplanned, student.enough_bytes.clone())),
                );
            }
        });
        let is_wasteful = pool.uses_virtual_memory() && (is_squeezed || peaks < least_bytes);
        let (_, neediest) = needs
            .into_iter()
            .filter(|_| is_wasteful && !is_busy)
            .max_by_key(|(unplanned, _)| *unplanned)?;
        let mut lesson = None;
        pool.visit_advisors(|advisor, survey| {
            if let Some(student) =
                student_of(advisor).filter(|it| Arc::ptr_eq(&it.enough_bytes, &neediest))
            {
                lesson = Some(student.lesson(survey(), is_squeezed));
            }
        });
        lesson
    }

    /// The pool takes the plan up at the start of a later step, if that is still as it was.
    pub fn hand_over(&self, pool: &Pool, plan: Plan) {
        let mut plan = Some(plan);
        pool.visit_advisors(|advisor, _| {
            if let Some(student) = student_of(advisor)
                && let Some(plan) =
                    plan.take_if(|plan| Arc::ptr_eq(&plan.enough_bytes, &student.enough_bytes))
            {
                student.await_entry(plan);
            }
        });
    }
}
