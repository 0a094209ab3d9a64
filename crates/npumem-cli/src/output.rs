//! Standard output, and files that appear whole or not at all.

use std::cell::RefCell;
use std::fmt::Display;
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use npumem::analysis::units::printable;
use npumem::report::Report;
use npumem::reuse::Cancel;
use same_file::Handle;
use serde::Serialize;
use user_files::Draft;

use crate::{Reply, progress};

/// Prints a command's result, for people or as JSON.
#[derive(Debug)]
pub(crate) struct Printer {
    json: bool,
    /// For another front end: the answer, which is kept and not printed, and its way to end a search.
    kept: Option<(RefCell<Reply>, Cancel)>,
}

impl Printer {
    pub(crate) fn new(json: bool) -> Self {
        Self { json, kept: None }
    }

    pub(crate) fn keeping(cancel: Cancel) -> Self {
        Self {
            json: true,
            kept: Some((RefCell::default(), cancel)),
        }
    }

    pub(crate) fn into_reply(self) -> Reply {
        self.kept
            .map(|(reply, _)| reply.into_inner())
            .unwrap_or_default()
    }

    /// What ends a search early. On the command line, that is Ctrl-C from now on.
    pub(crate) fn cancel(&self) -> Cancel {
        self.kept
            .as_ref()
            .map_or_else(progress::cancel_on_ctrl_c, |(_, cancel)| cancel.clone())
    }

    /// Lets another front end draw the page when it wants to.
    pub(crate) fn offer_page(&self, draw: impl Fn() -> Report + Send + Sync + 'static) {
        if let Some((reply, _)) = &self.kept {
            reply.borrow_mut().page = Some(Box::new(draw));
        }
    }

    pub(crate) fn is_json(&self) -> bool {
        self.json
    }

    /// Prints an answer in one of its two forms. Call it once.
    pub(crate) fn print(&self, answer: &(impl Display + Serialize)) -> Result<()> {
        self.print_as(answer, answer)
    }

    /// The same, for an answer that has no text of its own.
    pub(crate) fn print_as(&self, text: &impl Display, answer: &impl Serialize) -> Result<()> {
        if let Some((reply, _)) = &self.kept {
            let mut reply = reply.borrow_mut();
            reply.json = serde_json::to_string(answer)?;
            reply.text = printable(text.to_string().trim_end());
            return Ok(());
        }
        let text = if self.json {
            serde_json::to_string(answer)?
        } else {
            printable(text.to_string().trim_end())
        };
        to_stdout(|out| writeln!(out, "{text}"))
    }
}

/// An error with its causes, leaving out those that it already quotes.
pub(crate) fn describe(error: &anyhow::Error) -> String {
    let messages = error.chain().map(ToString::to_string);
    printable(
        &messages
            .reduce(|all, cause| {
                if all.contains(&cause) {
                    all
                } else {
                    format!("{all}: {cause}")
                }
            })
            .unwrap_or_default(),
    )
}

/// A reader that has gone away, such as `head`, is not an error.
fn allow_closed_pipe(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::BrokenPipe {
        Ok(())
    } else {
        Err(error)
    }
}

pub(crate) fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let written = write(&mut out).and_then(|()| out.flush());
    written
        .or_else(allow_closed_pipe)
        .context("cannot write to standard output")
}

pub(crate) fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

fn cannot_write(path: &Path) -> String {
    format!(
        "cannot write {} (choose a file in a folder that exists, is writable and has room)",
        path.display()
    )
}

/// Standard input may have been redirected from `target`.
fn is_same_file(input: &Path, target: &Path) -> bool {
    if input != Path::new("-") {
        return fs::canonicalize(input).is_ok_and(|input| input == target);
    }
    matches!((Handle::stdin(), Handle::from_path(target)), (Ok(input), Ok(target)) if input == target)
}

/// Fails now, before any long work, if [`write_file`] surely would, or would replace `input` or another output.
pub(crate) fn check_writable<'a>(
    outputs: impl IntoIterator<Item = &'a PathBuf>,
    input: &Path,
) -> Result<()> {
    let mut taken = Vec::new();
    for path in outputs.into_iter().filter(|path| !is_stdout(path)) {
        let Some(target) = Draft::probe(path).with_context(|| cannot_write(path))? else {
            continue;
        };
        let is_input = is_same_file(input, &target);
        if is_input || taken.contains(&target) {
            let other = if is_input {
                "the input"
            } else {
                "another output"
            };
            bail!(
                "{}: writing it would replace {other}; choose another name",
                path.display()
            );
        }
        taken.push(target);
    }
    Ok(())
}

/// A failure leaves what was at `path`. `-` is standard output.
pub(crate) fn write_file(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    if is_stdout(path) {
        return to_stdout(write);
    }
    match Draft::write(path, write).or_else(allow_closed_pipe) {
        // The fault is in what was to be written, and not in the place.
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            bail!("cannot write {}: {error}", path.display())
        }
        written => written.with_context(|| cannot_write(path)),
    }
}
