//! Which process of a collective job this is.

const VARIABLE: &str = "RANK_ID";
/// The variables in which launchers give a rank and the count of ranks: torchrun, Ascend's, Open MPI and Slurm.
const LAUNCHERS: [(&str, &str); 4] = [
    ("RANK", "WORLD_SIZE"),
    (VARIABLE, "RANK_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
];

/// `RANK_ID` is set, and is no number.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{VARIABLE} is {0:?}; set it to a number")]
pub struct BadRank(String);

/// The rank in `RANK_ID`, or 0 if that is unset or empty. `lookup` gives a variable, as [`variable`] does.
///
/// # Errors
/// If it is no number.
pub fn rank(lookup: impl Fn(&str) -> Option<String>) -> Result<u32, BadRank> {
    match lookup(VARIABLE).filter(|value| !value.is_empty()) {
        Some(value) => value.trim().parse().or(Err(BadRank(value))),
        None => Ok(0),
    }
}

/// The rank that a launcher gives, and the count of ranks.
pub fn launched() -> Option<(u32, Option<u32>)> {
    let number = |name| variable(name)?.trim().parse::<u32>().ok();
    let launchers = LAUNCHERS.iter();
    let mut given = launchers.filter_map(|(rank, ranks)| Some((number(rank)?, number(ranks))));
    given.find(|&(_, ranks)| ranks != Some(1))
}

/// A variable of this process's environment.
pub fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into_owned())
}
