//! Walking JSON one member at a time.

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType};

use crate::DumpError;

pub(super) fn is_early_end(error: &JiterError) -> bool {
    use JsonErrorType::*;
    matches!(
        error.error_type,
        JiterErrorType::JsonError(
            EofWhileParsingList
                | EofWhileParsingObject
                | EofWhileParsingString
                | EofWhileParsingValue
        )
    )
}

pub(super) fn malformed(path: &std::path::Path, bytes: &[u8], error: JiterError) -> DumpError {
    DumpError::Malformed {
        path: path.into(),
        line: jiter::LinePosition::find(bytes, error.index).line,
        source: error.to_string().into(),
    }
}

/// Calls `member` for each key of the object that comes next. It must consume the value.
pub(super) fn for_each_member<'j>(
    json: &mut Jiter<'j>,
    mut member: impl FnMut(String, &mut Jiter<'j>) -> Result<(), JiterError>,
) -> Result<(), JiterError> {
    let mut next = json.next_object()?.map(str::to_owned);
    while let Some(key) = next {
        member(key, json)?;
        next = json.next_key()?.map(str::to_owned);
    }
    Ok(())
}
