//! From the device's files to NumPy's.

use std::path::{Path, PathBuf};

use hashbrown::HashSet;

use super::index::Pass;
use super::{Caveat, Options};
use crate::files::visible_entries;
use crate::read::{FileKind, StoredTensor, Tree};
use crate::{DataType, DumpError, LayoutError, Result};

/// The result of [`convert`].
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ConvertReport {
    /// The `.npy` files written.
    pub written: u64,
    /// Those of them that are as the device stored them, each with the reason.
    pub unconverted: Vec<(PathBuf, LayoutError)>,
    /// The files and tensors that could not be read.
    pub skipped: Vec<DumpError>,
    /// The folder that was written to.
    pub output: PathBuf,
    /// What the result rests on, and what it could not see.
    pub caveats: Vec<Caveat>,
}

/// Writes each tensor as `<file>.<input or output>.<slot>.npy` in host layout, keeping the dump's folders.
///
/// bfloat16 and the 8-bit floats become float32. Tables and overflow records are passed over.
///
/// # Errors
/// `path` holds no tensor that can be read, `output` holds arrays where these would go, or a file cannot be written.
/// Those written before it stay. Single files may be converted into one folder.
pub fn convert(
    path: impl AsRef<Path>,
    output: impl AsRef<Path>,
    options: &Options,
) -> Result<ConvertReport> {
    let _span = tracing::info_span!("convert").entered();
    let mut tree = Tree::open(path.as_ref())?;
    if !tree.is_one_file {
        refuse_earlier_arrays(&tree, output.as_ref())?;
    }
    let mut pass = Pass::new(options, &mut [&mut tree])?;
    let mut report = ConvertReport::default();
    let mut has_figures = false;
    for folder in &tree.folders {
        let mut tensors = Vec::new();
        pass.open_files(&tree, folder, |name, file| {
            // A name from a mapping file could lead anywhere.
            let name = name.replace(['/', '\\', '\0'], "_");
            let name = name.trim_start_matches('.');
            for tensor in file.kernels.into_iter().flat_map(|kernel| kernel.tensors) {
                match (file.kind, tensor.slot()) {
                    _ if tensor.is_cut() => {}
                    (FileKind::Device, slot) => tensors.push((
                        format!("{name}.{}.{}.npy", slot.io.name(), slot.index),
                        tensor,
                    )),
                    (FileKind::Npy, _) => {
                        tensors.push((format!("{}.npy", name.trim_end_matches(".npy")), tensor))
                    }
                    _ => has_figures = true,
                }
            }
        })?;

        // A device's file may lie beside the arrays that were made of it.
        let mut names = HashSet::new();
        tensors.retain(|(name, _)| names.insert(name.clone()));

        let target = output.as_ref().join(&folder.relative);
        let results: Result<Vec<_>> = pass.map(&tensors, |(name, tensor)| {
            let result = convert_one(tensor, &target, name, options);
            pass.advance(tensor.stored_bytes());
            match result {
                Err(fatal @ (DumpError::Write { .. } | DumpError::EarlierDump { .. })) => {
                    Err(fatal)
                }
                result => Ok(result),
            }
        });
        let skipped = pass.skipped.len();
        for result in results? {
            match result {
                Ok((path, unconverted)) => {
                    report.written += 1;
                    report
                        .unconverted
                        .extend(unconverted.map(|why| (path, why)));
                }
                Err(error) => pass.skipped.push(error),
            }
        }
        pass.fail_if_alone(&tree, skipped)?;
    }
    if report.written == 0 && has_figures {
        return Err(DumpError::NoValues {
            path: path.as_ref().into(),
        });
    }
    if report.written == 0 {
        return Err(pass.nothing_in(path.as_ref()));
    }
    Ok(ConvertReport {
        output: output.as_ref().into(),
        caveats: pass.all_caveats(),
        skipped: pass.skipped,
        ..report
    })
}

fn refuse_earlier_arrays(tree: &Tree, output: &Path) -> Result<()> {
    let targets = tree.folders.iter().map(|it| output.join(&it.relative));
    let mut files = targets.flat_map(|target| visible_entries(&target).map(|entry| entry.path()));
    match files.find(|path| path.extension().is_some_and(|it| it == "npy")) {
        Some(path) => Err(DumpError::EarlierDump { path }),
        None => Ok(()),
    }
}

fn convert_one(
    tensor: &StoredTensor,
    folder: &Path,
    name: &str,
    options: &Options,
) -> Result<(PathBuf, Option<LayoutError>)> {
    match tensor.layout(options.order) {
        Ok(layout) => Ok((tensor.write_npy(Some(&layout), folder, name)?, None)),
        Err(LayoutError::Mismatch(why)) => Err(DumpError::unreadable(
            tensor.path(),
            format!("{}: {why}", tensor.slot()),
        )),
        Err(why) => {
            let unpacked = tensor.desc().data_type == DataType::UINT1;
            Ok((
                tensor.write_npy(None, folder, name)?,
                (!unpacked).then_some(why),
            ))
        }
    }
}
