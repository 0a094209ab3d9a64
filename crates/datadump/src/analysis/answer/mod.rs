//! How the reports read as text and as JSON. Users' scripts rely on the keys: add to them, and change none.

/// Serialises a type as these keys, in this order. A key may have `#[serde(flatten)]`.
macro_rules! json_keys {
    (|$it:ident: $type:ty| { $($(#[$attribute:meta])* $key:ident: $value:expr,)* }) => {
        #[allow(non_camel_case_types, reason = "each key names its own type")]
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                #[derive(serde::Serialize)]
                struct Keys<$($key),*> {
                    $($(#[$attribute])* $key: $key,)*
                }
                let $it = self;
                Keys { $($key: $value,)* }.serialize(serializer)
            }
        }
    };
}

mod convert;
mod diff;
mod scan;
mod show;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::{Serialize, Serializer};

use super::caveat::counted;
use super::{Caveat, Gap, Place};
use crate::DumpError;
use crate::read::{DumpedLaunch, Frame, OverflowRecord, Site, six_digits};

/// The text names this many items of a list. The JSON has them all.
const MOST_NAMED: usize = 20;

/// One line for each of the first few items, and a count of the rest.
fn write_list(
    f: &mut fmt::Formatter<'_>,
    label: &str,
    items: impl ExactSizeIterator<Item = impl fmt::Display>,
) -> fmt::Result {
    let more = items.len().saturating_sub(MOST_NAMED);
    for item in items.take(MOST_NAMED) {
        writeln!(f, "{label}: {item}")?;
    }
    if more > 0 {
        writeln!(f, "{label}: {more} more, which the JSON lists")?;
    }
    Ok(())
}

fn write_ending(
    f: &mut fmt::Formatter<'_>,
    caveats: &[Caveat],
    skipped: &[DumpError],
) -> fmt::Result {
    write_list(f, "note", caveats.iter())?;
    write_list(f, "skipped", skipped.iter())
}

#[derive(Serialize)]
struct GapKeys<'a> {
    #[serde(flatten)]
    gap: &'a Gap,
    message: String,
    remedy: &'a str,
}

fn gap_keys(gaps: &[Gap]) -> Vec<GapKeys<'_>> {
    let keys = gaps.iter().map(|gap| GapKeys {
        gap,
        message: gap.to_string(),
        remedy: gap.remedy(),
    });
    keys.collect()
}

fn write_site(f: &mut fmt::Formatter<'_>, site: &Site) -> fmt::Result {
    if let Some(module) = &site.module {
        writeln!(f, "  in {module}")?;
    }
    if let Some(innermost) = site.stack.first() {
        writeln!(f, "  at {innermost}")?;
        if let Some(own) = site.source().filter(|own| *own != innermost) {
            writeln!(f, "  called from {own}")?;
        }
    }
    Ok(())
}

/// JSON has no NaN or infinity, so those are strings.
#[derive(Clone, Copy)]
struct Real(f64);

impl Serialize for Real {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.is_finite() {
            serializer.serialize_f64(self.0)
        } else {
            serializer.serialize_str(&six_digits(self.0))
        }
    }
}

#[derive(Serialize)]
struct LaunchKeys<'a> {
    kernel: &'a str,
    op_type: &'a str,
    task: Option<u32>,
    stream: Option<u32>,
    timestamp: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    module: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<&'a Frame>,
}

impl<'a> LaunchKeys<'a> {
    fn new(launch: &'a DumpedLaunch, site: &'a Site) -> Self {
        Self {
            kernel: &launch.name,
            op_type: &launch.op_type,
            task: launch.task,
            stream: launch.stream,
            timestamp: launch.time,
            module: site.module.as_deref(),
            source: site.source(),
        }
    }
}

impl Serialize for Place {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Keys<'a> {
            #[serde(flatten)]
            launch: LaunchKeys<'a>,
            rank: Option<u64>,
            step: Option<u64>,
            io: &'a str,
            slot: u32,
            file: Cow<'a, str>,
            #[serde(skip_serializing_if = "Option::is_none")]
            operand: Option<&'a str>,
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            stack: &'a [Frame],
        }
        let keys = Keys {
            launch: LaunchKeys::new(&self.launch, &self.site),
            rank: self.rank,
            step: self.step,
            io: self.slot.io.name(),
            slot: self.slot.index,
            file: self.path.to_string_lossy(),
            operand: self.operand.as_deref(),
            stack: &self.site.stack,
        };
        keys.serialize(serializer)
    }
}

json_keys!(|record: OverflowRecord| {
    unit: record.unit.to_string(),
    model: record.model,
    stream: record.stream,
    task: record.task,
    status: &record.status,
    causes: &record.causes,
    details: BTreeMap::from_iter(record.details.iter().copied()),
});

/// The keys that `scan`, `diff` and `convert` share.
#[derive(Serialize)]
struct EndingKeys<'a> {
    complete: bool,
    skipped: Vec<String>,
    unmatched_ignores: &'a [String],
    caveats: &'a [Caveat],
}

impl<'a> EndingKeys<'a> {
    fn new(caveats: &'a [Caveat], skipped: &[DumpError], unmatched_ignores: &'a [String]) -> Self {
        Self {
            complete: Gap::unread(skipped).is_none(),
            skipped: skipped.iter().map(ToString::to_string).collect(),
            unmatched_ignores,
            caveats,
        }
    }
}
