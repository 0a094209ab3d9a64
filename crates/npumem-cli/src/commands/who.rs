//! `npumem who`.

use std::path::PathBuf;

use npumem::analysis::{AnalysisError, TextOptions, Verdict, read_text};
use npumem::device::DeviceAddress;
use npumem::recorder::Record;

use crate::terminal::Terminal;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
A record is written to PATH/rank_N/rdr after a failure when MS_RDR_ENABLE=1 and MS_RDR_PATH=PATH are set, by npumem
and by MindSpore. The exit status is 1 if no recorded buffer holds the address.

Example:
  npumem who rank_0/rdr/KERNEL.mem_address_list.20240101120000.txt 0x12c0c0013000")]
pub(crate) struct Args {
    /// A `mem_address_list` file, as text or JSON.
    record: PathBuf,
    /// The address: hexadecimal after 0x, or decimal.
    #[arg(value_parser = parse_address)]
    address: DeviceAddress,
    /// How many uses to list, of each kind.
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    #[command(flatten)]
    text: TextOptions,
}

fn parse_address(text: &str) -> Result<DeviceAddress, &'static str> {
    let text = text
        .trim()
        .trim_start_matches('&')
        .replace('_', "")
        .to_ascii_lowercase();
    let number = text
        .strip_prefix("0x")
        .map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16));
    number
        .map(DeviceAddress::new)
        .map_err(|_| "write an address below 2^64, with 0x before a hexadecimal one")
}

pub(super) fn run(args: &Args, terminal: &Terminal) -> Result<Verdict, AnalysisError> {
    let answer = read_text(
        &args.record,
        args.text.encoding(),
        &terminal.asker,
        |text| -> Result<_, Box<dyn std::error::Error + Send + Sync>> {
            let record = Record::parse(text.as_bytes())?;
            Ok(record.who_answer(args.address, args.limit as usize)?)
        },
    )?;
    terminal.print(&answer)?;
    Ok((answer.touching_count > 0).into())
}
