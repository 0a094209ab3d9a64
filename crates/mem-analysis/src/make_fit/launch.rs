//! The options of a script's launch, which the Python package carries out.

use std::path::Path;

use serde::Serialize;

use crate::error::{AnalysisError, Result};
use crate::options::Size;

/// Runs a PyTorch script as it is, within a budget.
#[derive(Clone, Debug, Default, clap::Args)]
#[non_exhaustive]
pub struct LaunchOptions {
    /// The most that the job's tensors may take on the device. By default what the card can give.
    #[arg(long, value_name = "SIZE")]
    pub budget: Option<Size>,
    /// The most that may wait on the host.
    #[arg(long, value_name = "SIZE")]
    pub host: Option<Size>,
    /// Run it on our pool, guided by a dry run. It is then made to fit only if a budget is given.
    #[arg(long)]
    pub pool: bool,
    /// A Python script, and its own arguments.
    #[arg(value_name = "SCRIPT", trailing_var_arg = true, required = true)]
    pub command: Vec<String>,
}

/// [`LaunchOptions`] that have been checked.
#[derive(Clone, Debug, Serialize)]
pub struct Launch {
    command: Vec<String>,
    budget: Option<u64>,
    host: Option<u64>,
    pool: bool,
}

impl LaunchOptions {
    /// # Errors
    /// If the script cannot be read.
    pub fn checked(self) -> Result<Launch> {
        let file = self.command.first().cloned().unwrap_or_default();
        std::fs::read(Path::new(&file))
            .map_err(|source| AnalysisError::Unreadable { file, source })?;
        let bytes = |size: Option<Size>| size.map(|Size(bytes)| bytes);
        Ok(Launch {
            command: self.command,
            budget: bytes(self.budget),
            host: bytes(self.host),
            pool: self.pool,
        })
    }
}
