//! The options that answer the errors of the lower crates, which know nothing of any question.

use std::error::Error;

use datadump::DumpError;
use mem_formats::Undecodable;

use crate::note::Setting;

/// Unlike `source`, it also looks inside an I/O error.
pub(crate) fn cause<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error.downcast_ref::<std::io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    }
}

pub(crate) fn settings_for(error: &(dyn Error + 'static)) -> Vec<Setting> {
    if let Some(error) = error.downcast_ref() {
        return for_model(error);
    }
    let encoding = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(mem_formats::Error::NotText), _) | (_, Some(DumpError::Foreign(_))) => "utf-16le",
        (_, Some(DumpError::ConfigEncoding { .. })) => "gbk",
        _ if error.is::<Undecodable>() => "gbk",
        _ => return Vec::new(),
    };
    vec![Setting::is("encoding", encoding)]
}

fn for_model(error: &onnx_import::Error) -> Vec<Setting> {
    use onnx_import::Error::*;
    match error {
        UnboundDims { dims, .. } => dims
            .iter()
            .map(|dim| Setting::binds("dim", dim, "VALUE"))
            .collect(),
        UnknownDim { .. } | BadDim { .. } => vec![Setting::any("dim")],
        BadShape { .. } | BoundExceeded { .. } => vec![Setting::any("shape")],
        BadValue { .. } => vec![Setting::any("value")],
        NotFloat { .. } => vec![Setting::any("dtype")],
        Clash { .. } => ["dim", "shape"].map(Setting::any).into(),
        NeedsShape {
            tensor,
            worst_case,
            deciding_input,
            ..
        } => {
            let shape = Setting::binds(
                "shape",
                tensor,
                worst_case.as_deref().unwrap_or("DTYPE[D0,D1,..]"),
            );
            let value = deciding_input
                .iter()
                .map(|input| Setting::binds("value", input, "VALUE"));
            let worst = worst_case.iter().map(|_| Setting::on("worst_case"));
            [shape].into_iter().chain(worst).chain(value).collect()
        }
        _ => Vec::new(),
    }
}
