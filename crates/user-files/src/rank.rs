//! Which process of a collective job this is, for the folders `rank_N`.

const VARIABLE: &str = "RANK_ID";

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

/// A variable of this process's environment.
pub fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into_owned())
}
