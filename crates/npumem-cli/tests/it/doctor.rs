//! `npumem doctor`, on the mock and on the stand-in for CANN.

use std::path::Path;

use cann_standin::Form;
use serde_json::Value;

use crate::user::User;

fn with_cann(form: Option<Form>, arguments: &str) -> (Option<i32>, String) {
    let user = User::with(&[]);
    if let Some(form) = form {
        cann_standin::install(
            form,
            Path::new(env!("CARGO_TARGET_TMPDIR")),
            &user.path("cann"),
        )
        .unwrap();
    }
    let output = user
        .command(arguments)
        .env("ASCEND_HOME_PATH", user.path("cann"))
        .env_remove("LD_LIBRARY_PATH")
        .output()
        .unwrap();
    (
        output.status.code(),
        String::from_utf8(output.stdout).unwrap(),
    )
}

#[test]
fn the_mock_passes_and_says_that_it_is_simulated() {
    User::with(&[]).says(
        0,
        "doctor --device mock",
        "simulated: no hardware was checked",
    );
}

#[test]
#[cfg(target_os = "linux")]
fn the_host_passes_and_is_real() {
    let result = User::with(&[]).json(0, "doctor --device host");
    assert_eq!(result["devices"][0]["name"], "host");
    assert_eq!(result["devices"][0]["simulated"], false);
}

#[test]
fn cann_is_found_through_its_home_and_an_old_one_skips_what_it_lacks() {
    for (form, skips) in [(Form::Recent, false), (Form::Old, true)] {
        let (status, printed) = with_cann(Some(form), "doctor --json");
        let result: Value = printed.parse().unwrap();
        let checks = result["devices"][0]["checks"].as_array().unwrap();
        assert_eq!(
            (
                status,
                checks.iter().any(|check| check["outcome"] == "skipped")
            ),
            (Some(0), skips),
            "{printed}"
        );
    }
}

#[test]
fn a_missing_library_symbol_or_device_is_a_clear_no() {
    let has_real_cann = Path::new("/usr/local/Ascend").exists();
    let cases = [
        (None, "doctor", "cann/lib64"),
        (Some(Form::Incomplete), "doctor", "aclrtMemsetAsync"),
        (Some(Form::Recent), "doctor --device ascend:99", "device 99"),
    ];
    for (form, arguments, expected) in cases.into_iter().filter(|_| !has_real_cann) {
        let (status, printed) = with_cann(form, arguments);
        assert!(status == Some(1) && printed.contains(expected), "{printed}");
    }
}
