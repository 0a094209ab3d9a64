//! The JSON form. Addresses are strings, since many readers round integers above 2^53.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::text::parse_address;
use crate::{Error, Record, RecordedLaunch, Region, Result};

const VERSION: u64 = 1;

#[derive(Deserialize)]
struct Head {
    version: u64,
}

#[derive(Deserialize)]
struct File {
    dropped: u64,
    launches: Vec<FileLaunch>,
}

#[derive(Deserialize)]
struct FileLaunch {
    name: String,
    step: Option<u64>,
    stream: Option<u32>,
    inputs: Vec<FileRegion>,
    workspaces: Vec<FileRegion>,
    outputs: Vec<FileRegion>,
}

#[derive(Deserialize)]
struct FileRegion {
    #[serde(deserialize_with = "address")]
    address: device_abstraction::DeviceAddress,
    size: u64,
}

fn address<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<device_abstraction::DeviceAddress, D::Error> {
    let text = String::deserialize(input)?;
    parse_address(&text)
        .ok_or_else(|| D::Error::custom(format!("{text:?} is not an address like \"0x1400\"")))
}

pub(crate) fn parse(text: &str) -> Result<Record> {
    let malformed = |error: serde_json::Error| Error::Json {
        problem: error.to_string(),
    };
    let Head { version } = serde_json::from_str(text).map_err(malformed)?;
    if version != VERSION {
        return Err(Error::Version { found: version });
    }
    let file: File = serde_json::from_str(text).map_err(malformed)?;
    let regions = |list: Vec<FileRegion>| {
        list.iter()
            .map(|at| Region::new(at.address, at.size))
            .collect()
    };
    let launches = file.launches.into_iter().map(|launch| RecordedLaunch {
        name: launch.name,
        step: launch.step,
        stream: launch.stream,
        inputs: regions(launch.inputs),
        workspaces: regions(launch.workspaces),
        outputs: regions(launch.outputs),
    });
    Ok(Record {
        launches: launches.collect(),
        dropped: file.dropped,
    })
}

pub(crate) fn write(record: &Record) -> String {
    use serde_json::json;
    let region = |region: &Region| {
        format!(
            r#"{{"address": "{}", "size": {}}}"#,
            region.address, region.size
        )
    };
    let line = |launch: &RecordedLaunch| {
        let lists = launch.operands().map(|(operand, regions)| {
            format!(
                r#""{operand}s": [{}]"#,
                regions.iter().map(region).collect::<Vec<_>>().join(", ")
            )
        });
        let name = json!(launch.name);
        let step = json!(launch.step);
        let stream = json!(launch.stream);
        format!(
            "\n  {{\"name\": {name}, \"step\": {step}, \"stream\": {stream}, {}}}",
            lists.join(", ")
        )
    };
    let launches = record
        .launches
        .iter()
        .map(line)
        .collect::<Vec<_>>()
        .join(",");
    format!(
        "{{\"version\": {VERSION}, \"dropped\": {}, \"launches\": [{launches}\n]}}\n",
        record.dropped
    )
}
