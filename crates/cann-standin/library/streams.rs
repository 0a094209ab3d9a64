//! Streams and events. Work runs only when something waits for it or polls it.

use std::collections::VecDeque;

use crate::memory::Transfer;
use crate::runtime::{
    BAD_HANDLE, CURRENT, OUT_OF_EVENTS, OUT_OF_STREAMS, Outcome, Runtime, call_in_context, put,
    require,
};

const MOST_EVENTS: usize = 1023;
const MOST_STREAMS: usize = 512;

#[derive(Clone, Copy)]
pub(crate) enum Work {
    Copy(Transfer),
    Fill {
        start: usize,
        count: usize,
        value: u8,
    },
    Wait {
        stream: usize,
        position: usize,
    },
}

pub(crate) struct Stream {
    context: usize,
    finished: usize,
    queue: VecDeque<Work>,
}

pub(crate) struct Event {
    /// The stream and position of its last recording.
    recorded: Option<(usize, usize)>,
    /// Whether that stream was being captured.
    is_captured: bool,
    waitable: bool,
    reusable: bool,
    waited_for: bool,
}

impl Runtime {
    pub(crate) fn stream(&mut self, handle: usize) -> Outcome<&mut Stream> {
        match self.streams.get_mut(&handle) {
            Some(stream) if stream.context == CURRENT.get() => Ok(stream),
            Some(_) => Err((107_003, "the stream belongs to another context")),
            None => Err((BAD_HANDLE, "not a stream")),
        }
    }

    pub(crate) fn device_of_stream(&self, handle: usize) -> Option<usize> {
        self.contexts
            .get(&self.streams.get(&handle)?.context)
            .copied()
    }

    fn event(&mut self, handle: usize) -> Outcome<&mut Event> {
        self.events
            .get_mut(&handle)
            .ok_or((BAD_HANDLE, "not an event"))
    }

    fn new_event(&mut self, out: Option<&mut usize>, waitable: bool, reusable: bool) -> Outcome {
        if self.events.len() == MOST_EVENTS {
            return Err((OUT_OF_EVENTS, "no event is left"));
        }
        let handle = self.issue(1);
        self.events.insert(
            handle,
            Event {
                recorded: None,
                is_captured: false,
                waitable,
                reusable,
                waited_for: false,
            },
        );
        put(out, handle)
    }

    pub(crate) fn enqueue(&mut self, handle: usize, work: Work) -> Outcome<usize> {
        if let Some((_, model)) = self.capturing(handle) {
            model.work.push(work);
            return Ok(0);
        }
        let stream = self.stream(handle)?;
        stream.queue.push_back(work);
        Ok(stream.finished + stream.queue.len())
    }

    pub(crate) fn run(&mut self, handle: usize, position: usize) -> Outcome {
        while let Some(stream) = self
            .streams
            .get_mut(&handle)
            .filter(|stream| stream.finished < position)
        {
            let Some(work) = stream.queue.pop_front() else {
                break;
            };
            stream.finished += 1;
            match work {
                Work::Copy(transfer) => self.copy(transfer),
                Work::Fill {
                    start,
                    count,
                    value,
                } => self.visit(start, count, |bytes, _| bytes.fill(value)),
                Work::Wait { stream, position } => self.run(stream, position),
            }?;
        }
        Ok(())
    }

    /// Whether the event was complete. If it was not, its stream takes one step.
    fn poll(&mut self, event: usize) -> Outcome<bool> {
        self.may_wait()?;
        let Some((stream, position)) = self.event(event)?.recorded else {
            return Ok(true);
        };
        match self.streams.get(&stream).map(|stream| stream.finished) {
            Some(finished) if finished < position => self.run(stream, finished + 1).map(|()| false),
            _ => Ok(true),
        }
    }
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn aclrtCreateStream(stream: Option<&mut usize>) -> i32 {
    call_in_context(|runtime| {
        if runtime.streams.len() == MOST_STREAMS {
            return Err((OUT_OF_STREAMS, "no stream is left"));
        }
        let handle = runtime.issue(1);
        runtime.streams.insert(
            handle,
            Stream {
                context: CURRENT.get(),
                finished: 0,
                queue: VecDeque::new(),
            },
        );
        put(stream, handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtDestroyStream(stream: usize) -> i32 {
    call_in_context(|runtime| {
        require(
            runtime.stream(stream)?.queue.is_empty(),
            "synchronise a stream before destroying it",
        )?;
        runtime.streams.remove(&stream);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtSynchronizeStream(stream: usize) -> i32 {
    call_in_context(|runtime| {
        runtime.may_wait()?;
        runtime
            .stream(stream)
            .map(drop)
            .and_then(|()| runtime.run(stream, usize::MAX))
    })
}

#[cfg(feature = "recent")]
#[unsafe(no_mangle)]
extern "C" fn aclrtStreamQuery(stream: usize, busy: Option<&mut i32>) -> i32 {
    call_in_context(|runtime| {
        runtime.may_wait()?;
        put(busy, i32::from(!runtime.stream(stream)?.queue.is_empty()))
    })
}

#[cfg(feature = "complete")]
#[unsafe(no_mangle)]
extern "C" fn aclrtSynchronizeDevice() -> i32 {
    call_in_context(|runtime| {
        runtime.may_wait()?;
        let own = runtime
            .streams
            .iter()
            .filter(|(_, stream)| stream.context == CURRENT.get());
        let handles: Vec<usize> = own.map(|(handle, _)| *handle).collect();
        handles
            .into_iter()
            .try_for_each(|stream| runtime.run(stream, usize::MAX))
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtCreateEvent(event: Option<&mut usize>) -> i32 {
    call_in_context(|runtime| runtime.new_event(event, true, false))
}

#[cfg(feature = "recent")]
#[unsafe(no_mangle)]
extern "C" fn aclrtCreateEventExWithFlag(event: Option<&mut usize>, flags: u32) -> i32 {
    call_in_context(|runtime| {
        require(flags != 0 && flags & !0xB == 0, "unknown event flags")?;
        runtime.new_event(event, flags & 0x1 != 0, true)
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtDestroyEvent(event: usize) -> i32 {
    call_in_context(|runtime| {
        runtime
            .events
            .remove(&event)
            .map(drop)
            .ok_or((BAD_HANDLE, "not an event"))
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtRecordEvent(event: usize, stream: usize) -> i32 {
    call_in_context(|runtime| {
        let position = runtime
            .stream(stream)
            .map(|stream| stream.finished + stream.queue.len())?;
        let is_captured = runtime.capturing(stream).is_some();
        let event = runtime.event(event)?;
        event.is_captured = is_captured;
        require(
            event.reusable || !event.waited_for,
            "reset the event before recording it again",
        )?;
        event.recorded = Some((stream, position));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtStreamWaitEvent(stream: usize, event: usize) -> i32 {
    call_in_context(|runtime| {
        let event = runtime.event(event)?;
        require(
            event.waitable,
            "the event was created without the flag for waits between streams",
        )?;
        event.waited_for = true;
        let (source, position) = event
            .recorded
            .ok_or((BAD_HANDLE, "the event was never recorded"))?;
        if event.is_captured {
            let model = runtime.capturing(source);
            let (_, model) = model.ok_or((107_028, "the event's capture has ended"))?;
            model.streams.push(stream);
            return Ok(());
        }
        runtime
            .enqueue(
                stream,
                Work::Wait {
                    stream: source,
                    position,
                },
            )
            .map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtSynchronizeEvent(event: usize) -> i32 {
    call_in_context(|runtime| {
        runtime.may_wait()?;
        runtime
            .event(event)?
            .recorded
            .map_or(Ok(()), |(stream, at)| runtime.run(stream, at))
    })
}

#[cfg(feature = "recent")]
#[unsafe(no_mangle)]
extern "C" fn aclrtQueryEventStatus(event: usize, complete: Option<&mut i32>) -> i32 {
    call_in_context(|runtime| put(complete, i32::from(runtime.poll(event)?)))
}

#[unsafe(no_mangle)]
extern "C" fn rtEventQuery(event: usize) -> i32 {
    let mut complete = true;
    let code = call_in_context(|runtime| runtime.poll(event).map(|done| complete = done));
    if complete { code } else { 507_006 }
}
