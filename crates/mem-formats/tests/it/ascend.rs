//! The tables of Ascend's profiler.

use mem_formats::{AscendProfile, Error};
use mem_trace::{Omission, Recording};

const MIB: u64 = 1 << 20;
const HEADER: &str = "Name,Size(MB),Allocation Time(us),Release Time(us),Active Release Time(us),\
    Allocation Total Allocated(MB),Allocation Total Reserved(MB)\n";

fn read(rows: &str, samples: Option<&str>) -> Result<Recording, Error> {
    let mut profile = AscendProfile::parse(&format!("{HEADER}{rows}"))?;
    if let Some(samples) = samples {
        let header = "Component,Timestamp(us),Total Allocated(MB),Total Reserved(MB)";
        profile.add_samples(&format!("{header}\n{samples}"))?;
    }
    Ok(profile.into_recordings()?.remove(0))
}

#[test]
fn workspaces_are_a_pool_of_their_own_with_or_without_their_samples() {
    // Around two products over 1,000 MiB of weights: a small workspace, one larger than the pool, and one that stays.
    let rows = "mm,100,10,90,90,1100,1500\nmm,200,11,12,,200,200\nconv,4000,13,14,,4000,4000\n\
        mm,100,20,91,91,1200,1500\nwaits,10,21,92,,1210,1500\nmm,300,22,,,300,300\nstate,50,23,,,1260,1500\n";
    let samples =
        "PTA,10,1100,1500\nWORKSPACE,11,200,200\nWORKSPACE,13,4000,4000\nWORKSPACE,22,300,300\n";
    for samples in [None, Some(samples)] {
        let recording = read(rows, samples).unwrap();
        assert_eq!(recording.peak().1, 1260 * MIB);
        assert_eq!(recording.held_before_bytes(), 1000 * MIB);
        assert_eq!(
            (recording.allocations().len(), recording.omissions()),
            (5, &[][..])
        );
        let workspaces = recording.other_pools().workspace_peak_reserved_bytes;
        assert_eq!(workspaces, Some(4000 * MIB));
    }
}

#[test]
fn a_table_without_totals_says_so_and_one_that_contradicts_them_is_refused() {
    let recording = read("mm,100,10,90,90,,\n", None).unwrap();
    assert_eq!(recording.omissions(), [Omission::NoTotals]);
    let error = read("mm,100,10,90,90,2100,1500\n", None).unwrap_err();
    assert!(matches!(error, Error::LiveAboveReserved { .. }), "{error}");
}
