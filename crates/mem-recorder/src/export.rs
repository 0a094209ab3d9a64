//! Writing a record to files that only their owner can read.

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use user_files::Draft;

use crate::{Error, Record, Result};

/// The files that a record was written to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exported {
    /// MindSpore's form: `KERNEL.mem_address_list.YYYYMMDDhhmmss.txt` by default. If that name is taken, `.2`, `.3`
    /// and so on follow the time.
    pub text: PathBuf,
    /// The JSON form, beside it.
    pub json: PathBuf,
}

/// Writes to the first pair of names that no file has, whichever process made it.
pub(crate) fn write_new(
    record: &Record,
    folder: &Path,
    stem: &str,
    created: Timestamp,
) -> Result<Exported> {
    let time = created
        .to_zoned_datetime(TimeZone::system())
        .strftime("%Y%m%d%H%M%S")
        .to_string();
    let names = |number: u64| {
        let suffix = if number == 1 {
            String::new()
        } else {
            format!(".{number}")
        };
        let path = |extension| folder.join(format!("{stem}.{time}{suffix}.{extension}"));
        Exported {
            text: path("txt"),
            json: path("json"),
        }
    };
    let text = record.to_text();
    let json = record.to_json();
    let mut number = 0;
    loop {
        number += 1;
        let files = names(number);
        if files.text.exists() || files.json.exists() || !claim(folder, &files.text, &text)? {
            continue;
        }
        match claim(folder, &files.json, &json) {
            Ok(true) => return Ok(files),
            refused => {
                // Half of a pair would seem to belong with a stranger's other half.
                let removed = std::fs::remove_file(&files.text);
                refused?;
                removed.map_err(cannot_write(&files.text))?;
            }
        }
    }
}

/// Writes over files that the caller got from [`write_new`].
pub(crate) fn replace(record: &Record, folder: &Path, files: &Exported) -> Result<()> {
    for (path, contents) in [
        (&files.text, record.to_text()),
        (&files.json, record.to_json()),
    ] {
        stage(folder, path, &contents)
            .and_then(Draft::commit)
            .map_err(cannot_write(path))?;
    }
    Ok(())
}

/// Makes the file, or returns `false` if its name is taken.
fn claim(folder: &Path, path: &Path, contents: &str) -> Result<bool> {
    let draft = stage(folder, path, contents).map_err(cannot_write(path))?;
    match draft.commit_new() {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(cannot_write(path)(error)),
    }
}

fn stage(folder: &Path, path: &Path, contents: &str) -> io::Result<Draft> {
    let mut folders = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
    folders.recursive(true).create(folder)?;

    let draft = Draft::with_mode(path, 0o400)?;
    draft.file().write_all(contents.as_bytes())?;
    Ok(draft)
}

fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> Error {
    |cause| Error::Write {
        path: path.into(),
        cause,
    }
}
