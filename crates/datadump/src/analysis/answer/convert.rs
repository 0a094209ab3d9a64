//! The answer of `convert`.

use std::fmt;

use serde::{Serialize, Serializer};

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

impl Serialize for ConvertReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Keys<'a> {
            written: u64,
            unconverted: Vec<String>,
            #[serde(flatten)]
            ending: EndingKeys<'a>,
        }
        let keys = Keys {
            written: self.written,
            unconverted: unconverted(self).collect(),
            ending: EndingKeys::new(&self.caveats, &self.skipped, &[]),
        };
        keys.serialize(serializer)
    }
}
