//! A question's options as Python's keywords.

use npumem::analysis::{Question, Setting, SettingValue};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBool, PyDict};

use crate::Error;

/// As it is typed in Python.
pub(crate) fn as_keyword(setting: &Setting) -> String {
    let literal = |value: &str| match value.parse::<u64>() {
        Ok(_) => value.to_owned(),
        Err(_) => format!("{value:?}"),
    };
    let value = match &setting.value {
        SettingValue::Any => "...".into(),
        SettingValue::On => "True".into(),
        SettingValue::Is(value) => literal(value),
        SettingValue::Binds(name, value) => format!("{{{name:?}: {}}}", literal(value)),
    };
    format!("{}={value}", setting.name)
}

fn names<Options: Question>() -> Vec<String> {
    let command = Options::augment_args(clap::Command::new("npumem"));
    let aliases = command
        .get_arguments()
        .flat_map(|it| it.get_visible_aliases().unwrap_or_default());
    let ids = command.get_arguments().map(|it| it.get_id().as_str());
    ids.chain(aliases).map(String::from).collect()
}

/// A keyword that is `None` or `False` is not given.
pub(crate) fn read<Options: Question>(keywords: &Bound<'_, PyDict>) -> PyResult<Options> {
    let names = names::<Options>();
    let given = PyDict::new(keywords.py());
    for (keyword, value) in keywords {
        if !names.contains(&keyword.extract()?) {
            let problem = format!(
                "unexpected keyword `{keyword}`; there are: {}",
                names.join(", ")
            );
            return Err(PyTypeError::new_err(problem));
        }
        if !value.is_none() && !value.is(PyBool::new(keywords.py(), false)) {
            // Read alone, so that an error can name it.
            let alone = [(&keyword, &value)].into_py_dict(keywords.py())?;
            if let Err(remedy) = pythonize::depythonize::<Options>(&alone) {
                return Err(Error::new_err(format!(
                    "{keyword}={} is invalid: {remedy}",
                    value.repr()?
                )));
            }
            given.set_item(keyword, value)?;
        }
    }
    Ok(pythonize::depythonize(&given)?)
}
