//! `npumem who`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use npumem::device::DeviceAddress;
use npumem::recorder::{Record, Touch};
use serde_json::{Value, json};

use super::Answer;
use crate::input::{self, name};
use crate::output::Printer;
use crate::units::count;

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
    let record = input::read_text(&args.record, args.text.encoding, parse)
        .with_context(|| name(&args.record))?;
    let (address, limit, who) = (args.address, args.limit as usize, record.who(args.address));
    let gap = who
        .ending_before
        .first()
        .map(|touch| address.get() - touch.region.end().get());

    let mut text = format!("Launches recorded: {}", count(record.launches.len()));
    if record.dropped > 0 {
        text += &format!(", after {} that were dropped", count(record.dropped));
    }
    text += &match who.touching.len() {
        0 => format!("\n\nNo recorded buffer holds {address}.\n"),
        _ => format!(
            "\n\nBuffers that hold {address}, newest first:\n{}",
            list(&who.touching, limit)
        ),
    };
    text += &match gap {
        None => "\nNo recorded buffer ends before it.".into(),
        Some(0) => format!(
            "\nIt is the first byte after:\n{}",
            list(&who.ending_before, limit)
        ),
        Some(gap) => format!(
            "\nThe nearest end is {} bytes before it:\n{}",
            count(gap),
            list(&who.ending_before, limit)
        ),
    };
    let as_json =
        |touches: &[Touch<'_>]| touches.iter().take(limit).map(to_json).collect::<Vec<_>>();
    let json = json!({
        "address": address.to_string(),
        "launches": record.launches.len(),
        "dropped": record.dropped,
        "touches": who.touching.len(),
        "touching": as_json(&who.touching),
        "ending_before": as_json(&who.ending_before),
        "gap_bytes": gap,
    });
    printer.print(&text, &json)?;
    Ok((!who.touching.is_empty()).into())
}

fn list(touches: &[Touch<'_>], limit: usize) -> String {
    let line = |touch: &Touch<'_>| {
        let Touch {
            launch,
            operand,
            index,
            region,
            ..
        } = touch;
        let when = match touch.launches_ago {
            0 => "the last launch".into(),
            1 => "1 launch before the last".into(),
            ago => format!("{} launches before the last", count(ago)),
        };
        let place = launch
            .step
            .zip(launch.stream)
            .map(|(step, stream)| format!(", step {step}, stream {stream}"));
        let (name, place, size) = (&launch.name, place.unwrap_or_default(), count(region.size));
        format!(
            "  {name}: {operand} {index}, {size} bytes at {} ({when}{place})\n",
            region.address
        )
    };
    let mut lines: String = touches.iter().take(limit).map(line).collect();
    if touches.len() > limit {
        lines += &format!(
            "  and {} older; raise --limit to see them\n",
            count(touches.len() - limit)
        );
    }
    lines
}

fn to_json(touch: &Touch<'_>) -> Value {
    json!({
        "kernel": touch.launch.name,
        "step": touch.launch.step,
        "stream": touch.launch.stream,
        "launches_ago": touch.launches_ago,
        "operand": touch.operand.to_string(),
        "index": touch.index,
        "address": touch.region.address.to_string(),
        "size": touch.region.size,
    })
}
