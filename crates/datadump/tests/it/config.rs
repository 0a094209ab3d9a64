use datadump::{DumpConfig, Note, Route, Selection};
use device_abstraction::mock::MockDevice;
use kernel_graph::{GraphBuilder, KernelSpec, Role, TensorSpec};
use serde_json::json;

use crate::files::files_in;
use crate::rig::{NAMES, chain, config, config_json};

fn selected(config: &DumpConfig) -> (Vec<usize>, Vec<Note>) {
    let graph = chain(&NAMES, 1);
    let selection = Selection::new(config, &graph, MockDevice::new(1 << 20).context());
    let chosen = graph.order().iter().filter(|&&id| selection.contains(id));
    (
        chosen.map(|id| id.index()).collect(),
        selection.notes().to_vec(),
    )
}

#[test]
fn kernels_are_selected_as_mindspore_selects_them() {
    let cases: [(&[&str], &[usize]); 9] = [
        (&["rel"], &[1]),
        (&["name-regex(Default/Add.*)"], &[0]),
        (&["name-regex(Add)"], &[]),
        (&["name-regex(Default/(Add|ReLU)-op[0-9]+)"], &[0, 1]),
        (&["Default/Conv2D-op2", " \"add\" "], &[0, 2]),
        (&["Conv2D-op2"], &[]),
        (&["default"], &[]),
        (&[], &[0, 1, 2]),
        (&[""], &[0, 1, 2]),
    ];
    for (entries, expected) in cases {
        let config = config(Route::Host, json!({"dump_mode": 1, "kernels": entries}));
        assert_eq!(selected(&config).0, expected, "{entries:?}");
    }
}

#[test]
fn a_kernel_or_device_that_does_not_exist_is_named() {
    let settings = json!({"dump_mode": 1, "kernels": ["Conv9", "add"], "support_device": [4, 5]});
    let (kernels, notes) = selected(&config(Route::Host, settings));
    assert_eq!(kernels, [0; 0]);
    assert_eq!(
        notes,
        [
            Note::UnmatchedKernel("Conv9".into()),
            Note::UnlistedDevice {
                device: 0,
                listed: vec![4, 5]
            }
        ]
    );
}

#[test]
fn steps_are_numbers_and_inclusive_ranges() {
    let config = config(Route::Host, json!({"iteration": "0 | 5-8|100-120"}));
    assert_eq!(
        (0..1000).filter(|&step| config.selects_step(step)).count(),
        26
    );
}

#[test]
fn a_bad_value_names_its_key() {
    let cases = [
        ("iteration", json!("3-1"), "write 1-3"),
        ("iteration", json!("1-2-3"), "\"1-2-3\" is not a step"),
        ("iteration", json!(""), "is not a step"),
        ("input_output", json!(3), "not 3"),
        ("dump_mode", json!("0"), "not \"0\""),
        ("net_name", json!(""), "a name"),
        ("support_device", json!([-1]), "device ids"),
        ("saved_data", json!("tensors"), "\"statistic\""),
        ("statistic_category", json!(["median"]), "\"l2norm\""),
        (
            "kernels",
            json!(["name-regex(a)|(b)"]),
            "not a regular expression",
        ),
    ];
    for (key, value, expected) in cases {
        let mut json = config_json(Route::Host, json!({"dump_mode": 1}));
        json["common_dump_settings"][key] = value;
        let error = DumpConfig::from_json(&json.to_string())
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(&format!("common_dump_settings.{key}")) && error.contains(expected),
            "{error}"
        );
    }
    assert!(
        DumpConfig::from_json(r#"{"dump": {}}"#)
            .unwrap_err()
            .to_string()
            .contains("CANN's")
    );
}

#[test]
fn settings_without_effect_are_reported() {
    let mut json = config_json(
        Route::Host,
        json!({"op_debug_mode": 3, "input_output": 2, "itteration": "0"}),
    );
    json["e2e_dump_settings"] =
        json!({"sample_mode": 1, "stat_calc_mode": "device", "save_kernel_args": true});
    let config = DumpConfig::from_json(&json.to_string()).unwrap();
    let keys: Vec<_> = config
        .notes()
        .iter()
        .map(|note| note.to_string().split(':').next().unwrap().to_owned())
        .collect();
    assert_eq!(
        keys,
        [
            "stat_calc_mode",
            "sample_mode",
            "save_kernel_args",
            "input_output",
            "common_dump_settings.itteration"
        ]
    );
}

#[test]
fn the_device_dumps_what_feeds_a_collective_in_its_place() {
    let mut graph = GraphBuilder::new();
    let [a, b, c] =
        ["a", "b", "c"].map(|name| graph.tensor(TensorSpec::sized(name, 8).role(Role::Output)));
    let producer = graph.kernel(KernelSpec::new("grad").outputs([a]));
    let other = graph.kernel(KernelSpec::new("other").outputs([c]));
    let collective = graph.kernel(
        KernelSpec::new("AllReduce")
            .inputs([a])
            .outputs([b])
            .collective(true),
    );
    let graph = graph.build().unwrap();
    for (route, expected) in [
        (Route::Device, [true, false, false]),
        (Route::Host, [false, false, true]),
    ] {
        let config = config(route, json!({"dump_mode": 1, "kernels": ["AllReduce"]}));
        let selection = Selection::new(&config, &graph, MockDevice::new(1 << 20).context());
        assert_eq!(
            [producer, other, collective].map(|id| selection.contains(id)),
            expected
        );
    }
}

#[test]
#[ignore = "needs NPUMEM_CORPUS"]
fn the_configurations_of_every_release_load_needs_corpus() {
    let corpus = crate::required("NPUMEM_CORPUS");
    let files = files_in(&corpus.join("dump/config"));
    assert!(!files.is_empty());
    for path in files {
        let config = DumpConfig::from_file(&path).unwrap();
        let expected = match path.file_stem().unwrap().to_str().unwrap() {
            "v1.1_data_dump" => None,
            "v1.3_e2e_dump" | "docs_sync_dump" => Some(Route::Host),
            _ => Some(Route::Device),
        };
        assert_eq!(
            (config.route(), config.notes().len()),
            (expected, usize::from(expected.is_none())),
            "{path:?}"
        );
        assert!(config.selects_step(0) && !config.selects_step(1));
    }
}

#[test]
fn a_large_file_given_as_a_configuration_is_not_read_whole() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(1 << 30).unwrap();
    assert!(
        DumpConfig::from_file(&file)
            .unwrap_err()
            .to_string()
            .contains("over 16 MiB")
    );
}

#[test]
fn a_file_saved_as_utf16_gives_the_same_configuration() {
    let json = r#"{"common_dump_settings": {"dump_mode": 0, "path": "/déjà", "net_name": "Net", "iteration": "all",
                   "input_output": 0, "support_device": [0]}}"#;
    let file = tempfile::NamedTempFile::new().unwrap();
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        std::fs::write(
            &file,
            Vec::from_iter(format!("\u{feff}{json}").encode_utf16().flat_map(to_bytes)),
        )
        .unwrap();
        assert_eq!(
            DumpConfig::from_file(&file).unwrap().folder(),
            DumpConfig::from_json(json).unwrap().folder()
        );
    }
}
