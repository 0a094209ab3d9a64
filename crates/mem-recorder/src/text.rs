//! MindSpore's text form: a name, three counted lists of `&ADDRESS #SIZE` lines, and an empty line.

use std::fmt;
use std::iter::Peekable;

use device_abstraction::DeviceAddress;

use crate::{Error, Record, RecordedLaunch, Region, Result};

const INPUTS: &str = "kernel_inputs";

pub(crate) struct Text<'a>(pub(crate) &'a Record);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for launch in &self.0.launches {
            writeln!(f, "{}", launch.name.replace(char::is_control, " "))?;
            for (operand, regions) in launch.operands() {
                writeln!(f, "kernel_{operand}s {}", regions.len())?;
                for region in regions.iter().filter(|region| !region.is_null()) {
                    writeln!(f, "&{} #{}", region.address, region.size)?;
                }
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

pub(crate) fn has_lists(text: &str) -> bool {
    text.lines().any(|line| line.starts_with(INPUTS))
}

/// Hexadecimal after `0x`, and otherwise decimal, as C++ prints a null pointer.
pub(crate) fn parse_address(text: &str) -> Option<DeviceAddress> {
    let hex = text.strip_prefix("0x").or(text.strip_prefix("0X"));
    hex.map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16))
        .ok()
        .map(DeviceAddress::new)
}

struct Lines<'a> {
    lines: Peekable<std::iter::Enumerate<std::str::Lines<'a>>>,
    count: usize,
}

impl<'a> Lines<'a> {
    fn peek(&mut self) -> Option<&'a str> {
        self.lines.peek().map(|(_, line)| line.trim())
    }

    /// Takes the next line, if `read` can make something of it.
    fn expect<T>(&mut self, expected: &str, read: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        let next = self.lines.next();
        next.and_then(|(_, line)| read(line.trim()))
            .ok_or_else(|| Error::Text {
                line: next.map_or(self.count, |(index, _)| index + 1),
                expected: expected.into(),
                found: next.map_or("the end".into(), |(_, line)| {
                    format!("{:?}", line.chars().take(60).collect::<String>())
                }),
            })
    }

    fn list(&mut self, heading: &str) -> Result<Vec<Region>> {
        let count: usize = self.expect(&format!("`{heading} COUNT`"), |line| {
            line.strip_prefix(heading)?.trim().parse().ok()
        })?;
        let mut regions = Vec::new();
        // An absent operand is counted but has no line.
        while regions.len() < count && self.peek().is_some_and(|line| line.starts_with('&')) {
            regions.push(self.expect("`&ADDRESS #SIZE`", |line| {
                let (address, size) = line[1..].split_once('#')?;
                Some(Region::new(
                    parse_address(address.trim())?,
                    size.parse().ok()?,
                ))
            })?);
        }
        Ok(regions)
    }
}

pub(crate) fn parse(text: &str) -> Result<Record> {
    let mut lines = Lines {
        lines: text.lines().enumerate().peekable(),
        count: text.lines().count(),
    };
    let mut record = Record::default();
    while let Some(line) = lines.peek() {
        let mut launch = RecordedLaunch::default();
        let is_nameless = line
            .strip_prefix(INPUTS)
            .is_some_and(|count| count.starts_with(' '));
        if !is_nameless {
            lines.lines.next();
            launch.name = line.into();
        }
        if line.is_empty() {
            continue;
        }
        launch.inputs = lines.list(INPUTS)?;
        launch.workspaces = lines.list("kernel_workspaces")?;
        launch.outputs = lines.list("kernel_outputs")?;
        record.launches.push(launch);
    }
    Ok(record)
}
