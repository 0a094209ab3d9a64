//! What the targets for dump files share.

use datadump::analysis::{Options, convert, diff, scan, show};
use datadump::read::DumpFile;

/// Puts `bytes` in a file called `name`, and asks every question of it. None may panic, and a file that
/// compares at all equals itself.
pub fn read_every_way(name: &str, bytes: &[u8]) {
    read_every_way_beside(name, bytes, &[]);
}

/// [`read_every_way`], with other files in the same folder.
pub fn read_every_way_beside(name: &str, bytes: &[u8], others: &[(&str, &[u8])]) {
    let folder = tempfile::tempdir().expect("a temporary folder");
    for (name, bytes) in others {
        std::fs::write(folder.path().join(name), bytes).expect("room for the file");
    }
    let path = folder.path().join(name);
    std::fs::write(&path, bytes).expect("room for the file");
    let kernels = DumpFile::open(&path).map(|file| file.kernels).unwrap_or_default();
    for tensor in kernels.iter().flat_map(|kernel| &kernel.tensors) {
        tensor
            .statistics()
            .expect("a file that opens has all its bytes");
    }
    let options = Options::default().threads(1);
    let _ = scan(&path, &options).map(|report| report.to_string());
    let _ = show(&path, &options).map(|report| report.to_string());
    let _ = convert(&path, folder.path().join("out"), &options);
    if let Ok(report) = diff(&path, &path, &options) {
        assert_eq!(report.differing, 0, "{report:?}");
    }
}
