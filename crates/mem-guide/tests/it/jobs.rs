//! Generated training jobs, with the habits of real ones.

use fastrand::Rng;
use mem_guide::Event;

/// The length of a full batch.
pub(crate) const FULL: u64 = 512;

/// A random model, and the events of what it has been asked to do.
pub(crate) struct Job {
    pub(crate) events: Vec<Event>,
    pub(crate) stream: u32,
    /// For each operator, the bytes of its output for each token, and of its weight.
    operators: Vec<(u64, u64)>,
    has_state: bool,
    /// The last step's output, which is freed only once the next one exists.
    output: Option<u64>,
    /// Whether the losses are kept, as for a log.
    pub(crate) keeps_losses: bool,
}

impl Job {
    pub(crate) fn new(seed: u64) -> Self {
        Self::on_stream(seed, 0)
    }

    pub(crate) fn on_stream(seed: u64, stream: u32) -> Self {
        let mut rng = Rng::with_seed(seed);
        let width = 256 * rng.u64(2..16);
        let layer: Vec<_> = (0..rng.usize(3..9))
            .map(|_| (width * 16 * rng.u64(1..9), width * width * rng.u64(1..5)))
            .collect();
        let mut operators = layer.repeat(rng.usize(2..12));
        operators.push((width * 16 * rng.u64(10..60), width * 30_000));
        let mut job = Self {
            events: Vec::new(),
            stream,
            operators,
            has_state: false,
            output: None,
            keeps_losses: false,
        };
        job.alloc_like_weights();
        job
    }

    pub(crate) fn alloc(&mut self, bytes: u64) -> u64 {
        let block = u64::from(self.stream) << 32 | self.events.len() as u64;
        let stream = self.stream;
        self.events.push(Event::Allocate {
            block,
            stream,
            bytes,
        });
        block
    }

    pub(crate) fn free(&mut self, blocks: impl IntoIterator<Item = u64>) {
        self.events
            .extend(blocks.into_iter().map(|block| Event::Free { block }));
    }

    fn alloc_like_weights(&mut self) -> Vec<u64> {
        let operators = self.operators.clone();
        operators
            .iter()
            .map(|&(_, weight)| self.alloc(weight))
            .collect()
    }

    fn operate(&mut self, bytes: u64) -> u64 {
        let scalar = self.alloc(4);
        let scratch = self.alloc(bytes / 3);
        let output = self.alloc(bytes);
        self.free([scratch, scalar]);
        output
    }

    pub(crate) fn evaluate(&mut self, length: u64) {
        let mut last = self.alloc(8 * length);
        for (bytes, _) in self.operators.clone() {
            let next = self.operate(bytes * length);
            self.free([std::mem::replace(&mut last, next)]);
        }
        self.free([last]);
    }

    pub(crate) fn train(&mut self, length: u64) {
        let operators = self.operators.clone();
        let input = self.alloc(8 * length);
        let mut saved: Vec<u64> = operators
            .iter()
            .map(|(bytes, _)| self.operate(bytes * length))
            .collect();
        let loss = self.alloc(4);
        let old = std::mem::replace(&mut self.output, saved.pop());
        self.free(old);
        let mut flowing = self.alloc(4);
        let mut gradients = Vec::new();
        for &(bytes, weight) in operators.iter().rev() {
            let next = self.operate(bytes * length);
            gradients.push(self.alloc(weight));
            self.free(
                saved
                    .pop()
                    .into_iter()
                    .chain([std::mem::replace(&mut flowing, next)]),
            );
        }
        self.free([flowing, input]);
        if !std::mem::replace(&mut self.has_state, true) {
            self.alloc_like_weights();
            self.alloc_like_weights();
        }
        let updates = self.alloc_like_weights();
        self.free(updates.into_iter().chain(gradients));
        if !self.keeps_losses {
            self.free([loss]);
        }
    }

    pub(crate) fn trained(mut self, lengths: impl IntoIterator<Item = u64>) -> Self {
        lengths.into_iter().for_each(|length| self.train(length));
        self
    }
}

/// `events` with `count` small blocks that are allocated at random times and never freed.
pub(crate) fn with_logging(events: &[Event], count: u64, rng: &mut Rng) -> Vec<Event> {
    let mut events = events.to_vec();
    for index in 0..count {
        let log = Event::Allocate {
            block: u64::MAX - index,
            stream: 0,
            bytes: rng.u64(1..8192) >> rng.u8(..8),
        };
        events.insert(rng.usize(..events.len()), log);
    }
    events
}

/// Two threads' events, in turns of random length.
pub(crate) fn interleave(mut lists: [&[Event]; 2], rng: &mut Rng) -> Vec<Event> {
    let mut events = Vec::new();
    while lists.iter().any(|list| !list.is_empty()) {
        let list = &mut lists[rng.usize(..2)];
        let turn = rng.usize(1..20).min(list.len());
        events.extend(list.split_off(..turn).unwrap());
    }
    events
}
