//! Users' scripts read these keys of `--json`. One may be added; none may go.

use crate::user::{User, workload};

#[test]
fn no_key_has_gone() {
    let user = User::with(&[("in.csv", "id,lower,upper,size,offset\na,0,1,8,0\n")]);
    for (file, name) in [
        ("loop_if_legacy.onnx", "model"),
        ("resnet50_train.ir.gz", "somas"),
    ] {
        user.write(name, std::fs::read(workload(file)).unwrap());
    }
    let plan =
        "buffers peak_bytes lower_bound_bytes no_reuse_bytes optimal seconds interrupted max_load";
    for (status, command, keys) in [
        (0, "plan in.csv", plan),
        (0, "plan in.csv", "fixed_offsets ignored_columns"),
        (
            1,
            "plan in.csv --capacity 1",
            "fits verdict capacity_bytes needed_bytes short_bytes",
        ),
        (
            0,
            "plan somas --reorder --effort 0",
            "weight_bytes total_bytes totals given_order_peak_bytes somas_peak_bytes",
        ),
        (
            0,
            "plan model --dim batch=1",
            "dims fold input_bytes output_bytes kv_cache_bytes activation_bytes",
        ),
        (0, "plan model --dim batch=1", "savings bounded_tensors"),
        (
            0,
            "fit model --max batch --capacity 32MiB",
            "dim max capacity_bytes total_bytes limited_by bounded_tensors",
        ),
        (
            1,
            "fit model --max batch --capacity 1",
            "needed_bytes short_bytes",
        ),
        (0, "check in.csv", "valid peak_bytes"),
        (
            0,
            "import somas --output graph.json",
            "kernels tensors bounded_tensors",
        ),
        (
            0,
            "replay in.csv",
            "peak_live_bytes peak_reserved_bytes driver_calls fits device virtual_memory pytorch_model torch_npu_model torch_npu_expandable_model",
        ),
        (1, "replay in.csv --capacity 1", "failure"),
        (0, "doctor --device mock", "ok cann devices problems"),
    ] {
        let result = user.json(status, command);
        for key in keys.split(' ') {
            assert!(
                result.get(key).is_some(),
                "`{command}` has no `{key}`: {result}"
            );
        }
    }
}
