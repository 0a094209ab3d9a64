//! Capturing streams' work in a model, and running that later.
//!
//! CANN's manual says that no stream, event or device may be waited for or asked about during a capture, and that
//! in the global mode no blocking copy may be made.

use crate::runtime::{BAD_HANDLE, Outcome, Runtime, call_in_context, put, require};
use crate::streams::Work;

const STREAM_CAPTURED: i32 = 107_027;
const NOT_CAPTURED: i32 = 107_029;
const GLOBAL_MODE: i32 = 0;

#[derive(Default)]
pub(crate) struct Model {
    /// In the order of its launches, which respects every wait between its streams.
    pub(crate) work: Vec<Work>,
    /// While it is captured: the stream that began that, and then those that have waited for one of them.
    pub(crate) streams: Vec<usize>,
    is_global: bool,
}

impl Runtime {
    /// The model that takes a stream's work.
    pub(crate) fn capturing(&mut self, stream: usize) -> Option<(usize, &mut Model)> {
        let mut models = self
            .models
            .iter_mut()
            .map(|(handle, model)| (*handle, model));
        models.find(|(_, model)| model.streams.contains(&stream))
    }

    fn forbid_if(&self, is_forbidding: impl Fn(&Model) -> bool, rule: &'static str) -> Outcome {
        let device = self.device()?;
        let is_here = |stream: &usize| self.device_of_stream(*stream) == Some(device);
        let mut captures = self
            .models
            .values()
            .filter(|it| it.streams.iter().any(is_here));
        match captures.any(is_forbidding) {
            true => Err((STREAM_CAPTURED, rule)),
            false => Ok(()),
        }
    }

    pub(crate) fn may_wait(&self) -> Outcome {
        self.forbid_if(|_| true, "a wait or a query during a capture")
    }

    pub(crate) fn may_block(&self) -> Outcome {
        self.forbid_if(|model| model.is_global, "a blocking copy during a capture")
    }
}

#[unsafe(no_mangle)]
extern "C" fn aclmdlRICaptureBegin(stream: usize, mode: i32) -> i32 {
    call_in_context(|runtime| {
        runtime.stream(stream)?;
        require((0..=2).contains(&mode), "an unknown mode")?;
        require(
            runtime.capturing(stream).is_none(),
            "it is captured already",
        )?;
        let model = Model {
            work: Vec::new(),
            streams: vec![stream],
            is_global: mode == GLOBAL_MODE,
        };
        let handle = runtime.issue(1);
        runtime.models.insert(handle, model);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclmdlRICaptureGetInfo(
    stream: usize,
    status: Option<&mut i32>,
    model: Option<&mut usize>,
) -> i32 {
    call_in_context(|runtime| {
        let handle = runtime.capturing(stream).map(|(handle, _)| handle);
        _ = put(model, handle.unwrap_or(0));
        put(status, handle.is_some().into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclmdlRICaptureEnd(stream: usize, model: Option<&mut usize>) -> i32 {
    call_in_context(|runtime| {
        let captured = runtime
            .capturing(stream)
            .filter(|(_, it)| it.streams[0] == stream);
        let (handle, captured) =
            captured.ok_or((NOT_CAPTURED, "no capture began on the stream"))?;
        captured.streams.clear();
        put(model, handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclmdlRIExecuteAsync(model: usize, stream: usize) -> i32 {
    call_in_context(|runtime| {
        let model = runtime
            .models
            .get(&model)
            .filter(|it| it.streams.is_empty());
        let work = model
            .ok_or((BAD_HANDLE, "not a finished model"))?
            .work
            .clone();
        work.into_iter()
            .try_for_each(|work| runtime.enqueue(stream, work).map(drop))
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclmdlRIDestroy(model: usize) -> i32 {
    call_in_context(|runtime| {
        runtime
            .models
            .remove(&model)
            .map(drop)
            .ok_or((BAD_HANDLE, "not a model"))
    })
}
