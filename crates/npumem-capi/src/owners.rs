//! Who asks for memory, for the diagnosis of a failure and for the recording.

use std::sync::Arc;

use hashbrown::HashMap;
use npumem::adapter::Request;
use npumem::guide::Recorder;
use npumem::trace::Origin;
use parking_lot::Mutex;

/// A program that makes code as it runs would otherwise fill the host's memory and the recording.
const MOST_OWNERS: usize = 4096;
/// A recording keeps this many of an owner's innermost frames.
const MOST_FRAMES: usize = 8;

/// A place in a program that asks one allocator for memory. It lasts as long as the process.
#[derive(Debug)]
pub struct NpumemOwner {
    pub(crate) origin: Origin,
    tag: Arc<str>,
    in_recording: Option<u32>,
}

impl NpumemOwner {
    #[inline]
    pub(crate) fn sign(&self, request: Request) -> Request {
        let request = request.tag(self.tag.clone());
        self.in_recording.into_iter().fold(request, Request::origin)
    }
}

#[derive(Default)]
pub(crate) struct Owners(Mutex<HashMap<Origin, &'static NpumemOwner>>);

impl Owners {
    pub(crate) fn of(
        &self,
        mut origin: Origin,
        recorder: Option<&Recorder>,
    ) -> &'static NpumemOwner {
        origin.stack.truncate(MOST_FRAMES);
        let mut known = self.0.lock();
        if known.len() >= MOST_OWNERS && !known.contains_key(&origin) {
            origin = Origin::named("other places, too many to name");
        }
        known.entry(origin).or_insert_with_key(|origin| {
            Box::leak(Box::new(NpumemOwner {
                tag: describe(origin).into(),
                in_recording: recorder.map(|recorder| recorder.add_origin(origin.clone())),
                origin: origin.clone(),
            }))
        })
    }
}

fn describe(origin: &Origin) -> String {
    let mut text = origin.name.to_string();
    // A module that is only the line's own file would say nothing new.
    let module = origin
        .module
        .as_ref()
        .filter(|module| !module.contains('.'));
    for (word, detail) in [("in", module), ("for", origin.operator.as_ref())] {
        if let Some(detail) = detail.filter(|detail| !text.contains(&***detail)) {
            text += &format!(", {word} {detail}");
        }
    }
    text
}
