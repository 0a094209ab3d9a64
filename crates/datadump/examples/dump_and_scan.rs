//! Dumps a kernel that divides by zero on the mock device, and finds it again.

use datadump::analysis::{Options, scan};
use datadump::device_abstraction::mock::MockDevice;
use datadump::kernel_graph::{DType, GraphBuilder, KernelSpec, Role, TensorSpec};
use datadump::{DumpConfig, HostDumper, Selection};

const CONFIG: &str = r#"{
    "common_dump_settings": {"dump_mode": 0, "path": "/dump", "net_name": "Net", "iteration": "all",
                             "input_output": 0, "support_device": [0]},
    "e2e_dump_settings": {"enable": true}
}"#;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut graph = GraphBuilder::new();
    let x = graph.tensor(TensorSpec::shaped("x", DType::Float32, [3]).role(Role::Input));
    let y = graph.tensor(TensorSpec::shaped("y", DType::Float32, [3]).role(Role::Output));
    let kernel = graph.kernel(
        KernelSpec::new("invert")
            .op("Reciprocal")
            .inputs([x])
            .outputs([y]),
    );
    let graph = graph.build()?;

    let mock = MockDevice::new(1 << 20);
    let folder = tempfile::tempdir()?;
    let context = mock.context();
    let stream = context.create_stream()?;
    let inputs = [context.alloc(12)?];
    let outputs = [context.alloc(12)?];
    inputs[0].write(0, [4.0_f32, 0.0, 2.0].map(f32::to_le_bytes).as_flattened())?;
    let from = inputs[0].address();
    let to = outputs[0].address();

    let config = DumpConfig::from_json(CONFIG)?.with_path(folder.path());
    let mut dumper = HostDumper::new(Selection::new(&config, &graph, context));
    dumper.begin_step(0);
    dumper.before_launch(kernel, &stream, &inputs)?;
    mock.launch(&stream, "invert", move |memory| {
        let inverses: Vec<_> = memory
            .read_f32(from, 3)?
            .into_iter()
            .map(f32::recip)
            .collect();
        Ok(memory.write_f32(to, &inverses)?)
    })?;
    dumper.after_launch(kernel, &stream, &outputs)?;
    println!(
        "dumped {} tensors on the mock device",
        dumper.flush()?.tensors
    );

    let finding = scan(folder.path(), &Options::default())?
        .finding
        .ok_or("the dump is clean")?;
    let (index, value) = finding.element.ok_or("the dump has no values")?;
    println!("{} has {value} at {index:?}", finding.place);
    Ok(())
}
