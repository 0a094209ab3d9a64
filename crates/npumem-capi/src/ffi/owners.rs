//! Naming the places that ask for memory.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int};
use std::ptr::null;

use npumem::trace::Origin;

use super::arguments::device_of;
use super::report::guard;
use crate::allocator::Allocator;
use crate::owners::NpumemOwner;

/// A call in Python.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct NpumemFrame {
    /// Its file, as a C string.
    pub file: *const c_char,
    /// Its function, as a C string.
    pub function: *const c_char,
    /// Its line.
    pub line: u64,
}

/// # Safety
///
/// `text` is null, or a C string that outlives the result.
unsafe fn text_of<'a>(text: *const c_char) -> Cow<'a, str> {
    if text.is_null() {
        return "".into();
    }
    // SAFETY: the caller vouches for the string.
    unsafe { CStr::from_ptr(text) }.to_string_lossy()
}

fn owner_on(device: c_int, origin: impl FnOnce() -> Origin) -> *const NpumemOwner {
    let mut owner = null();
    guard(|| {
        owner = Allocator::open(device_of(device)?)?.owner(origin());
        Ok(())
    });
    owner
}

/// The owner with this stack, innermost first, in `module`, which may be empty. It is for `npumem_alloc_for` on
/// this device, which it opens; null on failure. This is slow, so keep the result.
///
/// # Safety
///
/// `frames` holds `count` frames, and `module` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn npumem_owner(
    device: c_int,
    frames: *const NpumemFrame,
    count: usize,
    module: *const c_char,
) -> *const NpumemOwner {
    // SAFETY: the caller vouches for the frames and their strings.
    let frames = Vec::from_iter((0..count).map(|index| unsafe {
        let frame = frames.add(index).read();
        (text_of(frame.file), frame.line, text_of(frame.function))
    }));
    // SAFETY: the caller vouches for the string.
    let module = unsafe { text_of(module) };
    let stack = frames
        .iter()
        .map(|(file, line, function)| (&**file, *line, &**function));
    let module = Some(&*module).filter(|name| !name.is_empty());
    owner_on(device, || Origin::of_python(stack, module, None, None))
}

/// The same for an operator that runs on behalf of `owner`, which may be null, such as its backward pass.
///
/// # Safety
///
/// `owner` is null or from this library, and `name` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn npumem_operator_owner(
    device: c_int,
    owner: *const NpumemOwner,
    name: *const c_char,
) -> *const NpumemOwner {
    // SAFETY: the caller vouches for both.
    let (owner, name) = unsafe { (owner.as_ref(), text_of(name)) };
    owner_on(device, || {
        let mut origin = owner.map_or_else(|| Origin::named(&name), |it| it.origin.clone());
        origin.operator = Some(name.into());
        origin
    })
}
