//! A dump configuration, parsed and applied to a graph. Nothing is written.

#![no_main]

use datadump::{DumpConfig, Route, Selection};
use device_abstraction::mock::MockDevice;
use kernel_graph::{GraphBuilder, KernelSpec, Role, TensorSpec};

libfuzzer_sys::fuzz_target!(|json: &str| {
    let Ok(config) = DumpConfig::from_json(json) else {
        return;
    };
    let mut graph = GraphBuilder::new();
    let x = graph.tensor(TensorSpec::sized("x", 4).role(Role::Input));
    let y = graph.tensor(TensorSpec::sized("y", 4).role(Role::Output));
    graph.kernel(
        KernelSpec::new("Default/Add-op0")
            .op("Add")
            .inputs([x])
            .outputs([y]),
    );
    let graph = graph.build().expect("a valid graph");
    let mock = MockDevice::new(1 << 20);

    let config = config.with_path("unused");
    assert_eq!(
        config.folder().components().count(),
        4,
        "the net's name must stay one folder"
    );
    for route in [Route::Host, Route::Device] {
        let selection = Selection::new(&config.clone().with_route(route), &graph, mock.context());
        assert!(selection.is_for(&graph, mock.context()));
        assert!(
            selection
                .notes_after(0..3)
                .iter()
                .all(|note| !note.to_string().is_empty())
        );
    }
});
