//! `npumem who`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use npumem::analysis::{read_text, units::count};
use npumem::device::DeviceAddress;
use npumem::recorder::{BufferUse, Record, WhoAnswer};

use super::Answer;
use crate::input;
use crate::output::Printer;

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
    text: input::TextArgs,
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

fn parse(text: &str) -> Result<Record> {
    let record = Record::parse(text.as_bytes())?;
    ensure!(
        !record.launches.is_empty(),
        "it holds no launches; export the record after the fault"
    );
    Ok(record)
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    let record = read_text(&args.record, args.text.encoding, parse)?;
    let answer = record.who_answer(args.address, args.limit as usize);
    printer.print_as(&text(&answer), &answer)?;
    Ok((answer.touches > 0).into())
}

fn text(answer: &WhoAnswer) -> String {
    let address = answer.address;
    let touching = list(&answer.touching, answer.touches);
    let before = list(&answer.ending_before, answer.uses_before);
    let mut text = format!("Launches recorded: {}", count(answer.launches));
    if answer.dropped > 0 {
        text += &format!(", after {} that were dropped", count(answer.dropped));
    }
    text += &match answer.touches {
        0 => format!("\n\nNo recorded buffer holds {address}.\n"),
        _ => format!("\n\nBuffers that hold {address}, newest first:\n{touching}"),
    };
    text + &match answer.gap_bytes {
        None => "\nNo recorded buffer ends before it.".into(),
        Some(0) => format!("\nIt is the first byte after:\n{before}"),
        Some(gap) => format!(
            "\nThe nearest end is {} bytes before it:\n{before}",
            count(gap)
        ),
    }
}

fn list(shown: &[BufferUse], total: usize) -> String {
    let mut lines: String = shown.iter().map(line).collect();
    if total > shown.len() {
        lines += &format!(
            "  and {} older; raise --limit to see them\n",
            count(total - shown.len())
        );
    }
    lines
}

fn line(used: &BufferUse) -> String {
    let mut when = match used.launches_ago {
        0 => "the last launch".into(),
        1 => "1 launch before the last".into(),
        ago => format!("{} launches before the last", count(ago)),
    };
    if let Some((step, stream)) = used.step.zip(used.stream) {
        when += &format!(", step {step}, stream {stream}");
    }
    format!(
        "  {}: {} {}, {} bytes at {} ({when})\n",
        used.kernel,
        used.operand,
        used.index,
        count(used.size),
        used.address
    )
}
