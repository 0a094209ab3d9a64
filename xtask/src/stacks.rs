//! The versions of PyTorch that the Python package is tested on.

use anyhow::{Result, anyhow};

/// A PyTorch, with the libraries that `.ci/torch-VERSION.txt` pins beside it.
#[derive(Debug)]
pub(crate) struct Stack {
    pub(crate) torch: &'static str,
    /// The newest PyTorch has none yet.
    pub(crate) torch_npu: Option<&'static str>,
    /// Parts of the paths of the test files that CI runs on it.
    pub(crate) in_ci: &'static [&'static str],
}

/// The one that is linted, and on which CI runs every test.
pub(crate) const MAIN: &Stack = &STACKS[3];

pub(crate) const STACKS: [Stack; 5] = [
    Stack {
        torch: "2.7.1",
        torch_npu: Some("2.7.1.post11"),
        in_ci: &[],
    },
    Stack {
        torch: "2.10",
        torch_npu: Some("2.10.0.post7"),
        in_ci: &["test_pool_cpu", "test_as_native_npu"],
    },
    Stack {
        torch: "2.13",
        torch_npu: Some("2.13.0"),
        in_ci: &[],
    },
    Stack {
        torch: "2.14",
        torch_npu: Some("2.14.0"),
        in_ci: &["test_"],
    },
    Stack {
        torch: "2.16",
        torch_npu: None,
        in_ci: &[],
    },
];

pub(crate) fn named(torch: &str) -> Result<&'static Stack> {
    let known = STACKS.map(|stack| stack.torch).join(", ");
    let found = STACKS.iter().find(|stack| stack.torch == torch);
    found.ok_or_else(|| anyhow!("the tested versions are {known}"))
}
