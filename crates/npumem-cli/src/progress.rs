//! Progress on a terminal, and Ctrl-C.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use npumem::analysis::units::{percent, rough_size};
use npumem::reuse::{Cancel, Search};

/// A bar on standard error that is drawn only on a terminal, and erased when dropped.
pub(crate) fn bar(length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:24} {percent:>3}% {wide_msg}")
        .expect("the template is valid");
    ProgressBar::new(length)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}

/// A signal that is sent to both a process and its group arrives twice within this time.
const ECHO: Duration = Duration::from_millis(200);

/// Ctrl-C ends a search with the best plan so far. A second one ends the process.
pub(crate) fn cancel_on_ctrl_c() -> Cancel {
    let cancel = Cancel::new();
    let token = cancel.clone();
    let first_press = std::sync::OnceLock::new();
    let handler = move || {
        if first_press.get_or_init(Instant::now).elapsed() > ECHO {
            std::process::exit(130);
        }
        token.cancel();
    };
    if let Err(error) = ctrlc::set_handler(handler) {
        tracing::warn!(%error, "Ctrl-C will not keep the best plan");
    }
    cancel
}

/// Shows the search on `bar`.
pub(crate) fn watch(search: Search, bar: &ProgressBar) -> Search {
    let bar = bar.clone();
    search.on_progress(move |progress| {
        let gap = percent(
            progress.peak_bytes - progress.lower_bound_bytes,
            progress.lower_bound_bytes,
        );
        bar.set_position((progress.fraction * bar.length().unwrap_or(0) as f64) as u64);
        bar.set_message(format!(
            "peak {}, {gap} over the bound; Ctrl-C keeps it",
            rough_size(progress.peak_bytes)
        ));
    })
}
