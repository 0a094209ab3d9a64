//! Which operators, modules and Python calls were open when a thread allocated.

use hashbrown::HashMap;
use mem_trace::Frame;

const STEP_PREFIX: &str = "ProfilerStep#";
const BACKWARD_PREFIX: &str = "autograd::engine::evaluate_function: ";

#[derive(Clone, Copy, Debug)]
struct Span {
    start: f64,
    end: f64,
    frame: u32,
}

/// The spans of one thread that have not begun, latest first, and those that are open, outermost first.
#[derive(Clone, Debug, Default)]
struct Thread {
    ahead: Vec<Span>,
    open: Vec<Span>,
}

/// A thread is known by the text of its `pid` and its `tid`.
pub(super) type ThreadId<'a> = (&'a str, &'a str);

#[derive(Debug, Default)]
pub(super) struct Spans<'a> {
    pub(super) frames: Vec<Frame>,
    /// The times at which steps start, and the last one ends.
    pub(super) steps: Vec<f64>,
    last_step_end: Option<f64>,
    by_name: HashMap<String, Option<u32>>,
    threads: HashMap<ThreadId<'a>, Thread>,
}

impl<'a> Spans<'a> {
    pub(super) fn add(
        &mut self,
        thread: ThreadId<'a>,
        category: &str,
        name: &str,
        start: f64,
        end: f64,
    ) {
        if !matches!(
            category,
            "cpu_op" | "Operator" | "python_function" | "user_annotation"
        ) {
            return;
        }
        if name.starts_with(STEP_PREFIX) {
            self.steps.push(start);
            self.last_step_end = Some(self.last_step_end.map_or(end, |other| other.max(end)));
            return;
        }
        let frame = *self.by_name.entry_ref(name).or_insert_with(|| {
            self.frames.push(classify(category, name)?);
            Some(self.frames.len() as u32 - 1)
        });
        if let Some(frame) = frame {
            self.threads
                .entry(thread)
                .or_default()
                .ahead
                .push(Span { start, end, frame });
        }
    }

    /// Call it once, after the last [`add`](Self::add).
    pub(super) fn sort(&mut self) {
        self.steps.extend(self.last_step_end);
        self.steps.sort_by(f64::total_cmp);
        for thread in self.threads.values_mut() {
            thread
                .ahead
                .sort_by(|a, b| a.start.total_cmp(&b.start).then(b.end.total_cmp(&a.end)));
            thread.ahead.reverse();
        }
    }

    /// The frames that are open at `time`, innermost first. Times must not go back.
    pub(super) fn open_at(&mut self, thread: ThreadId<'a>, time: f64) -> Vec<u32> {
        let Some(Thread { ahead, open }) = self.threads.get_mut(&thread) else {
            return Vec::new();
        };
        while let Some(next) = ahead.pop_if(|next| next.start <= time) {
            while open
                .pop_if(|last| last.end <= next.start && last.end < next.end)
                .is_some()
            {}
            open.push(next);
        }
        while open.pop_if(|last| last.end < time).is_some() {}
        let innermost_first = open.iter().rev().take(MAX_DEPTH);
        innermost_first
            .filter(|span| span.end >= time)
            .map(|span| span.frame)
            .collect()
    }
}

/// Python's own limit on recursion.
const MAX_DEPTH: usize = 1000;

fn classify(category: &str, name: &str) -> Option<Frame> {
    match category {
        "user_annotation" => Some(Frame::Label(name.into())),
        "python_function" => {
            if let Some(module) = name.strip_prefix("nn.Module: ") {
                return Some(Frame::Module(module.into()));
            }
            let (place, function) = name.split_once("): ")?;
            let (file, line) = place.rsplit_once('(')?;
            Some(Frame::python(file, line.parse().ok()?, function))
        }
        _ => Some(Frame::Operator(
            name.trim_start_matches(BACKWARD_PREFIX).into(),
        )),
    }
}
