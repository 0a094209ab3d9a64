//! A log against the whole run that it was given.

use fastrand::Rng;
use mem_trace::{Device, Event, Log, Recording, RecordingBuilder};

use crate::allocate;

fn random_run(rng: &mut Rng) -> Vec<Event> {
    let mut events = Vec::new();
    let mut live = Vec::new();
    for block in 0..rng.u64(1..3000) {
        events.push(allocate(block, rng.u64(1..1000) << rng.u8(..20)));
        live.push(block);
        while live.len() > rng.usize(..40) {
            let block = live.swap_remove(rng.usize(..live.len()));
            events.push(Event::Free { block });
        }
    }
    let bytes = 1 << 40;
    events.push(Event::Refuse { stream: 0, bytes });
    events
}

fn live_at_end(recording: &Recording) -> Vec<u64> {
    let live = recording.live_at(recording.end() - 1);
    live.map(|block| block.bytes).collect()
}

#[test]
fn any_run_keeps_its_start_its_peak_its_live_blocks_and_its_failure_within_the_limit() {
    const LIMIT: usize = 2000;
    let mut rng = Rng::with_seed(1);
    for _ in 0..60 {
        let events = random_run(&mut rng);
        let mut log = Log::new(Device::default(), 0, LIMIT);
        // As a file on disk would follow it.
        let mut file = log.to_bytes(None);
        for &event in &events {
            let position = log.position();
            log.push(event, RecordingBuilder::UNKNOWN);
            match log.since(position) {
                Some(more) => file.extend(more),
                None => file = log.to_bytes(None),
            }
            assert!(file.len() < 2 * LIMIT);
        }
        file.push(Log::END);

        let whole = Recording::from_events(events).unwrap();
        let kept = Recording::from_bytes(&file).unwrap();
        assert_eq!(kept, log.recording().unwrap());
        assert_eq!(kept.peak().1, whole.peak().1);
        assert_eq!(live_at_end(&kept), live_at_end(&whole));
        assert_eq!(kept.fatal_refusal().unwrap().bytes, 1 << 40);
        assert!(kept.events().take(200).eq(whole.events().take(200)));
        assert_eq!(kept.is_complete(), kept == whole);
    }
}
