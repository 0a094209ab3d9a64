//! A thread that its host program need not know of: it takes none of the program's signals, and owns no memory
//! that a forked child would lose.

use std::io;
use std::sync::Arc;

/// What a thread does.
pub(crate) trait Work: Send + Sync + 'static {
    fn run(&self);
}

#[cfg(unix)]
#[cold]
pub(crate) fn start<W: Work>(work: Arc<W>) -> io::Result<()> {
    use std::ffi::c_void;
    use std::mem::MaybeUninit;
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::ptr::{null, null_mut};

    extern "C" fn enter<W: Work>(work: *mut c_void) -> *mut c_void {
        // SAFETY: it is the pointer below, whose count is never given back.
        let work = unsafe { &*work.cast::<W>() };
        _ = catch_unwind(AssertUnwindSafe(|| work.run()));
        null_mut()
    }

    let work = Arc::into_raw(work).cast_mut().cast();
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let mut thread = MaybeUninit::uninit();
    // SAFETY: each set is filled before it is read, and `enter` does not unwind. The thread inherits the mask.
    let status = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let status = libc::pthread_create(thread.as_mut_ptr(), null(), enter::<W>, work);
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), null_mut());
        status
    };
    match status {
        0 => {
            // SAFETY: the thread was made, and nobody joins it.
            unsafe { libc::pthread_detach(thread.assume_init()) };
            Ok(())
        }
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

#[cfg(not(unix))]
pub(crate) fn start<W: Work>(work: Arc<W>) -> io::Result<()> {
    std::thread::Builder::new()
        .spawn(move || work.run())
        .map(drop)
}
