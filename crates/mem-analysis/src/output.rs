//! The files that a question writes, which appear whole or not at all.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use same_file::Handle;
use user_files::Draft;

use crate::answer::Answer;
use crate::error::{AnalysisError, Result};
use crate::input::is_standard_stream;
use crate::question::Asker;

fn unwritable(path: &Path) -> impl Fn(io::Error) -> AnalysisError {
    |source| match source.kind() {
        // The fault is in what was to be written, and not in the place.
        ErrorKind::InvalidData => {
            AnalysisError::content(format!("cannot write {}", path.display()), source)
        }
        _ => AnalysisError::Unwritable {
            file: path.display().to_string(),
            source,
        },
    }
}

/// Standard input may have been redirected from `target`.
fn is_same_file(input: &Path, target: &Path) -> bool {
    if !is_standard_stream(input) {
        return fs::canonicalize(input).is_ok_and(|input| input == target);
    }
    matches!((Handle::stdin(), Handle::from_path(target)), (Ok(input), Ok(target)) if input == target)
}

/// Fails now, before any long work, if [`write_file`] surely would, or would replace an input or another output.
pub(crate) fn check_writable(outputs: &[&Path], inputs: &[&Path]) -> Result<()> {
    let mut taken = Vec::new();
    for path in outputs.iter().filter(|path| !is_standard_stream(path)) {
        let Some(target) = Draft::probe(path).map_err(unwritable(path))? else {
            continue;
        };
        let is_input = inputs.iter().any(|input| is_same_file(input, &target));
        if is_input || taken.contains(&target) {
            let other = if is_input {
                "the input"
            } else {
                "another output"
            };
            let problem = format!("writing it would replace {other}; choose another name");
            return Err(AnalysisError::option(&path.display().to_string(), problem));
        }
        taken.push(target);
    }
    Ok(())
}

/// Writes a file through `write`. A failure leaves what was at `path`.
///
/// # Errors
/// If the file cannot be written, or `write` fails.
pub fn write_file(
    path: &Path,
    asker: &Asker,
    mut write: impl FnMut(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let written = match asker.standard_output.filter(|_| is_standard_stream(path)) {
        Some(fill) => fill(&mut write),
        None => Draft::write(path, write),
    };
    match written {
        // A reader that has gone away, such as `head`, is no error.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.map_err(unwritable(path)),
    }
}

pub(crate) fn write_page(path: Option<&Path>, answer: &impl Answer, asker: &Asker) -> Result<()> {
    match path.and_then(|path| Some((path, answer.page(asker.spelling)?))) {
        Some((path, page)) => write_file(path, asker, |out| page.write(out)),
        None => Ok(()),
    }
}
