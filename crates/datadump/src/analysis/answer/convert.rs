//! The answer of `convert`.

use std::fmt;

use super::{EndingKeys, counted, write_ending, write_list};
use crate::analysis::ConvertReport;

fn unconverted(report: &ConvertReport) -> impl ExactSizeIterator<Item = String> {
    let files = report.unconverted.iter();
    files.map(|(path, why)| format!("{}: {why}", path.display()))
}

impl fmt::Display for ConvertReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let files = counted(self.written, ".npy file");
        writeln!(f, "wrote {files} to {}", self.output.display())?;
        write_list(f, "as stored", unconverted(self))?;
        write_ending(f, &self.caveats, &self.skipped)
    }
}

json_keys!(|report: ConvertReport| {
    written: report.written,
    unconverted: Vec::from_iter(unconverted(report)),
    #[serde(flatten)]
    ending: EndingKeys::new(&report.caveats, &report.skipped, &[]),
});
