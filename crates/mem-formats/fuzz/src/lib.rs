//! What the targets share: whatever a reader accepts must also be planned or refused in good order.

use std::num::NonZeroUsize;

use kernel_graph::Graph;
use mem_formats::{PlanFile, parse_graph, write_graph};
use mem_reuse::{
    Buffer, PackError, PlanError, Profile, Rules, Search, Streams, pack, plan, verify_graph,
};

/// Unpacks and decodes, as the command does.
pub fn read_text(bytes: &[u8]) -> Result<String, mem_formats::Error> {
    let keep = |text: &str| Ok::<_, mem_formats::Error>(text.to_owned());
    let bytes = mem_formats::decompress(bytes)?;
    Ok(mem_formats::parse_text(&bytes, mem_formats::Encoding::default(), keep)?.0)
}

fn brief_search() -> Search {
    Search::new().effort(0.0002).threads(NonZeroUsize::MIN)
}

/// The packer verifies its own plan, and must never find it wrong.
pub fn pack_briefly(buffers: &[Buffer], choice: usize) {
    // Even a brief search takes far longer than reading, so most inputs get only a first plan.
    let search = if choice.is_multiple_of(32) {
        brief_search()
    } else {
        brief_search().effort(0.0)
    };
    let result = pack(buffers, &search);
    assert!(
        !matches!(result, Err(PackError::Unverified(_))),
        "{result:?}"
    );
}

/// Plans under rules drawn from the bits of `choice`, and takes the graph and the plan through their files.
pub fn plan_briefly(graph: &Graph, choice: usize) {
    let rules = Rules::new()
        .with_profile([Profile::Ascend, Profile::Aligned, Profile::Exact][choice % 3])
        .with_streams([Streams::AsGiven, Streams::Single, Streams::AnyOrder][choice / 3 % 3])
        .with_donate_inputs(choice / 9 % 2 == 0)
        .with_reorder(choice / 18 % 2 == 0);
    let planned = match plan(graph, rules, &brief_search()) {
        Ok(planned) => planned,
        Err(error) => return assert!(!is_our_fault(&error), "{error}"),
    };
    let graph_read =
        parse_graph(&text_of(|out| write_graph(out, graph))).expect("we read our own graph");
    let plan_text = text_of(|out| PlanFile::new(graph, planned.placement()).write(out));
    let placement =
        PlanFile::parse(&plan_text).and_then(|file| file.to_placement(&graph_read, rules));
    assert_eq!(
        verify_graph(&graph_read, &placement.expect("we read our own plan")),
        Ok(())
    );
}

fn is_our_fault(error: &PlanError) -> bool {
    match error {
        PlanError::InBody { error, .. } => is_our_fault(error),
        other => matches!(other, PlanError::Unverified(_)),
    }
}

/// What `write` writes.
pub fn text_of(write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> String {
    let mut bytes = Vec::new();
    write(&mut bytes).expect("memory takes every write");
    String::from_utf8(bytes).expect("our files are UTF-8")
}

/// Each block has a life within the recording and a known origin, and the peak is what is live then.
pub fn examine(recording: &mem_formats::mem_trace::Recording) {
    for block in recording.allocations() {
        assert!(0 <= block.allocated_at && block.allocated_at < block.freed_at);
        assert!(block.freed_at <= block.reusable_at && block.reusable_at <= recording.end());
        assert!(block.origin < recording.origins().len());
    }
    let (time, bytes) = recording.peak();
    let live = recording.live_at(time).map(|block| block.bytes);
    assert_eq!(live.sum::<u64>(), bytes);
    recording.unused_pieces(time);
}
