//! `ascend_pytorch_profiler_RANK.db`.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use super::profile::{AscendProfile, Device};
use super::row::Row;
use crate::Error;

const ALLOCATIONS: &str = "SELECT deviceId, coalesce(value, ''), size, allocationTime, releaseTime, activeReleaseTime,
    allocationTotalAllocated, allocationTotalReserved, streamPtr FROM OP_MEMORY LEFT JOIN STRING_IDS ON id = name";
/// Each query gives a device, a component, and the most that it allocated and reserved.
const SAMPLES: [(&str, &str); 2] = [
    (
        "MEMORY_RECORD",
        "SELECT deviceId, value, max(totalAllocated), max(totalReserved) FROM MEMORY_RECORD JOIN STRING_IDS ON id = component GROUP BY 1, 2",
    ),
    (
        "NPU_MEM",
        "SELECT deviceId, value, NULL, max(hbm + ddr) FROM NPU_MEM JOIN STRING_IDS ON id = type GROUP BY 1, 2",
    ),
];
const WORKSPACE_SAMPLES: &str = "SELECT deviceId, timestamp, totalAllocated FROM MEMORY_RECORD JOIN STRING_IDS ON id = component
    WHERE upper(value) = 'WORKSPACE'";
const STEPS: &str =
    "SELECT startNs FROM STEP_TIME UNION SELECT max(endNs) FROM STEP_TIME ORDER BY 1";

impl AscendProfile {
    /// Reads the profiler's SQLite database. It is opened read-only, and only its memory tables are read.
    ///
    /// # Errors
    /// If it is damaged, or has no `OP_MEMORY` table with the known columns.
    pub fn from_database(path: &Path) -> Result<Self, Error> {
        let unreadable = |source: rusqlite::Error| Error::Database {
            source: source.into(),
        };
        let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
            .map_err(unreadable)?;
        if !has_table(&database, "OP_MEMORY").map_err(unreadable)? {
            return Err(Error::OtherKind {
                kind: "a database with no OP_MEMORY table",
                instead: "give ascend_pytorch_profiler_RANK.db, from a profile made with profile_memory=True",
            });
        }
        read(&database).map_err(unreadable)
    }
}

/// A view does not count: it could run for ever.
fn has_table(database: &Connection, name: &str) -> rusqlite::Result<bool> {
    database
        .prepare("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?1")?
        .exists([name])
}

fn size(row: &rusqlite::Row<'_>, column: usize) -> rusqlite::Result<Option<u64>> {
    Ok(row
        .get::<_, Option<f64>>(column)?
        .map(|bytes| bytes.abs() as u64))
}

fn time(row: &rusqlite::Row<'_>, column: usize) -> rusqlite::Result<Option<i128>> {
    Ok(row.get::<_, Option<i64>>(column)?.map(i128::from))
}

fn device(row: &rusqlite::Row<'_>) -> rusqlite::Result<String> {
    Ok(format!(
        "npu:{}",
        row.get::<_, Option<i64>>(0)?.unwrap_or(0)
    ))
}

fn read(database: &Connection) -> rusqlite::Result<AscendProfile> {
    database.set_db_config(
        rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW,
        false,
    )?;
    let mut profile = AscendProfile::default();
    let mut allocations = database.prepare(ALLOCATIONS)?;
    let mut rows = allocations.query([])?;
    while let Some(row) = rows.next()? {
        let stream: Option<i64> = row.get(8)?;
        profile
            .devices
            .entry(device(row)?)
            .or_default()
            .rows
            .push(Row {
                name: String::from_utf8_lossy(row.get_ref(1)?.as_bytes().unwrap_or_default())
                    .into_owned(),
                bytes: row.get::<_, f64>(2)?.abs() as u64,
                allocated_at: time(row, 3)?,
                released_at: time(row, 4)?,
                reusable_at: time(row, 5)?,
                total_allocated: size(row, 6)?,
                total_reserved: size(row, 7)?,
                stream: stream.unwrap_or(0) as u64,
                is_ge: stream.is_none(),
            });
    }
    for (table, query) in SAMPLES {
        if !has_table(database, table)? {
            continue;
        }
        let mut samples = database.prepare(query)?;
        let mut rows = samples.query([])?;
        while let Some(row) = rows.next()? {
            let device = profile.devices.entry(device(row)?).or_default();
            device.sample(&row.get::<_, String>(1)?, size(row, 2)?, size(row, 3)?);
        }
    }
    let has_workspaces = |device: &Device| device.other_pools.workspace_peak_live_bytes.is_some();
    if profile.devices.values().any(has_workspaces) {
        let mut samples = database.prepare(WORKSPACE_SAMPLES)?;
        let mut rows = samples.query([])?;
        while let Some(row) = rows.next()? {
            let device = profile.devices.entry(device(row)?).or_default();
            let sample = time(row, 1)?.zip(size(row, 2)?);
            device.workspace_samples.extend(sample);
        }
    }
    if has_table(database, "STEP_TIME")? {
        for boundary in database.prepare(STEPS)?.query_map([], |row| time(row, 0))? {
            profile.steps.extend(boundary?);
        }
    }
    Ok(profile)
}
