//! Answers, as Python holds them.

use std::path::PathBuf;
use std::sync::Arc;

use npumem::analysis::estimate::EstimateAnswer;
use npumem::analysis::{Answer, write_file};
use pyo3::prelude::*;

use crate::keywords::as_keyword;
use crate::work;

/// An answer in each of its forms.
#[pyclass(frozen)]
pub(crate) struct Reply(Arc<dyn Answer>);

impl Reply {
    pub(crate) fn new(answer: impl Answer + 'static) -> Self {
        Self(Arc::new(answer))
    }
}

#[pymethods]
impl Reply {
    #[getter]
    fn is_yes(&self) -> bool {
        self.0.verdict().as_bool() == Some(true)
    }

    #[getter]
    fn json(&self) -> String {
        self.0.json(as_keyword)
    }

    #[getter]
    fn text(&self) -> String {
        self.0.text(as_keyword)
    }

    fn page(&self, py: Python<'_>) -> PyResult<Option<String>> {
        let Some(report) = py.detach(|| self.0.page(as_keyword)) else {
            return Ok(None);
        };
        let mut page = Vec::new();
        report.write(&mut page)?;
        Ok(Some(String::from_utf8(page)?))
    }
}

/// An estimate, which can answer further questions about its dry run.
#[pyclass(frozen)]
pub(crate) struct Estimate(Arc<EstimateAnswer>);

impl Estimate {
    pub(crate) fn new(answer: EstimateAnswer) -> Self {
        Self(Arc::new(answer))
    }
}

#[pymethods]
impl Estimate {
    #[getter]
    fn reply(&self) -> Reply {
        Reply(self.0.clone())
    }

    fn replay(&self, py: Python<'_>) -> PyResult<Reply> {
        let answer = self.0.clone();
        work::run(py, None, move |asker| answer.replay(asker)).map(Reply::new)
    }

    fn recomputation(&self, py: Python<'_>) -> PyResult<Option<Reply>> {
        let answer = self.0.clone();
        Ok(work::run(py, None, move |asker| answer.recomputation(asker))?.map(Reply::new))
    }

    fn save_recording(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        let answer = self.0.clone();
        work::run(py, None, move |asker| {
            write_file(&path, asker, |out| answer.write_recording(out))
        })
    }

    fn save_graph(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        let answer = self.0.clone();
        work::run(py, None, move |asker| {
            write_file(&path, asker, |out| answer.write_graph(out))
        })
    }
}

/// Writes a file whole, as every output is written.
#[pyfunction]
pub(crate) fn write_text(path: PathBuf, text: &str) -> PyResult<()> {
    write_file(&path, &Default::default(), |out| {
        out.write_all(text.as_bytes())
    })
    .map_err(work::raised)
}
