//! Writing a record to files that only their owner can read.

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::{Error, Record, Result};

/// The files that a record was written to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exported {
    /// MindSpore's form: `KERNEL.mem_address_list.YYYYMMDDhhmmss.txt`.
    pub text: PathBuf,
    /// The JSON form, beside it.
    pub json: PathBuf,
}

pub(crate) fn write(record: &Record, folder: &Path, created: Timestamp) -> Result<Exported> {
    let time = created.to_zoned_datetime(TimeZone::system()).strftime("%Y%m%d%H%M%S");
    let write = |extension: &str, contents: String| {
        let path = folder.join(format!("KERNEL.mem_address_list.{time}.{extension}"));
        match replace(folder, &path, &contents) {
            Ok(()) => Ok(path),
            Err(cause) => Err(Error::Write { path, cause }),
        }
    };
    Ok(Exported { text: write("txt", record.to_text())?, json: write("json", record.to_json())? })
}

/// The file appears whole or not at all.
fn replace(folder: &Path, path: &Path, contents: &str) -> io::Result<()> {
    let mut folders = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
    folders.recursive(true).create(folder)?;

    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(contents.as_bytes())?;
    #[cfg(unix)]
    file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o400))?;
    file.persist(path)?;
    Ok(())
}
