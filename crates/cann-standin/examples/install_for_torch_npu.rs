//! Puts the stand-in for torch_npu in `FOLDER/lib64`, for `LD_LIBRARY_PATH`. The folder must be new or empty.

use std::io;
use std::path::PathBuf;

use cann_standin::Form;

fn main() -> io::Result<()> {
    let folder = std::env::args_os().nth(1).map(PathBuf::from);
    let folder = folder.ok_or_else(|| io::Error::other("name a folder"))?;
    cann_standin::install(Form::TorchNpu, &folder, &folder).map(drop)
}
