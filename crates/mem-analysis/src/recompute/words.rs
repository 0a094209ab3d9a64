//! How times and modules are written.

pub(super) fn time(percent: f64) -> String {
    if percent > 0.0 && percent < 0.005 {
        "<0.01%".into()
    } else {
        format!("{percent:.2}%")
    }
}

/// Rounded down, so that it stays true.
pub(super) fn least_time(percent: f64) -> String {
    time((percent * 100.0).floor() / 100.0)
}

/// `layers.12.mlp` becomes `layers.*.mlp`.
pub(crate) fn without_numbers(module: &str) -> String {
    const SEPARATORS: [char; 2] = ['.', '/'];
    let parts = module.split_inclusive(SEPARATORS).map(|part| {
        let name = part.trim_end_matches(SEPARATORS);
        let is_number = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_digit());
        if is_number {
            part.replace(name, "*")
        } else {
            part.into()
        }
    });
    parts.collect()
}

pub(super) const CURVE_CAVEAT: &str =
    "Other budgets had a short search and count live bytes; their addresses may need more.";
