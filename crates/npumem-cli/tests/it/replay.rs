//! `npumem replay`, and profiler traces.

use std::process::Command;

use npumem::adapter::Pool;
use npumem::device::mock::MockDevice;
use npumem::guide::{Event, Recorder, Recording};
use npumem::trace::{Allocator, Omission, RecordingBuilder, RecordingKind};
use serde_json::json;

use crate::user::{User, workload};

#[test]
fn a_profiler_trace_is_planned_and_replayed_with_the_profilers_own_peak() {
    let user = User::with_copy(&workload("encoder_profiler.chrome.json.gz"), "trace");
    let plan = user.json(0, "plan trace --output plan.csv");
    assert_eq!(
        (&plan["buffers"], &plan["peak_bytes"]),
        (&json!(1188), &json!(84_424_436))
    );
    assert_eq!(user.peak("check trace plan.csv"), 84_424_436);
    assert_eq!(
        user.json(0, "replay trace --report page.html")["peak_live_bytes"],
        84_424_436
    );
    assert!(user.read("page.html").contains("on the mock device"));
    user.says(
        0,
        "replay trace --no-virtual-memory",
        "PyTorch's policy (a model)",
    );
    user.says(2, "replay trace --trace-device cuda:0", "choose one of cpu");
}

/// A small tensor settles where a large one was, which must then come back.
#[test]
fn the_pool_survives_what_breaks_the_model_and_diagnoses_a_real_shortage() {
    let user = User::with(&[(
        "trace.csv",
        "id,lower,upper,size\nbig,0,1,83886080\nsmall,1,9,2097152\nagain,2,3,83886080\n",
    )]);
    for memory in ["", "--no-virtual-memory"] {
        let result = user.json(0, &format!("replay trace.csv --capacity 100MiB {memory}"));
        assert_eq!(
            (
                &result["peak_reserved_bytes"],
                &result["pytorch_model"]["fits"]
            ),
            (&json!(82 << 20), &json!(false))
        );
        user.says(
            1,
            &format!("replay trace.csv --capacity 81MiB {memory}"),
            "buffer `again` fails at time 2",
        );
        assert_eq!(
            user.json(1, &format!("replay trace.csv --capacity 0 {memory}"))["fits"],
            false
        );
    }
}

#[test]
fn the_model_of_pytorch_reserves_as_its_policy_says() {
    for (bytes, mebibytes) in [(1, 2), ((1 << 20) + 1, 20), (10 << 20, 10), (11 << 20, 12)] {
        let user = User::with(&[(
            "trace.csv",
            &format!("id,lower,upper,size\na,0,1,{bytes}\nnothing,0,1,0\n"),
        )]);
        assert_eq!(
            user.json(0, "replay trace.csv")["pytorch_model"]["peak_reserved_bytes"],
            mebibytes << 20
        );
    }
}

/// The ratios are those of torch_npu 2.14's own allocator, run on a fake CANN that calls itself a 910B3.
#[test]
fn the_models_of_torch_npu_reserve_what_torch_npu_does() {
    for (trace, default, expandable) in [
        ("encoder_profiler.chrome.json.gz", "1.466", "1.441"),
        ("gpt2_train.csv.gz", "1.041", "1.016"),
        ("resnet50_train.csv.gz", "1.204", "1.008"),
    ] {
        let result = User::with_copy(&workload(trace), "trace").json(0, "replay trace");
        let ratios = ["torch_npu_model", "torch_npu_expandable_model"].map(|model| {
            let reserved = result[model]["peak_reserved_bytes"].as_f64().unwrap();
            format!(
                "{:.3}",
                reserved / result["peak_live_bytes"].as_f64().unwrap()
            )
        });
        assert_eq!(ratios, [default, expandable], "{trace}");
    }
}

/// Two holes of 40 MiB lie around a live block, and then 80 MiB are asked for.
#[test]
fn expandable_segments_unmap_free_pages_before_they_fail() {
    let size = (40 << 20) - 32;
    let rows = format!(
        "a,0,1,{size}\nb,0,9,{size}\nc,0,1,{size}\nd,0,9,{size}\ne,2,9,{}\n",
        size + (40 << 20)
    );
    let user = User::with(&[("trace.csv", &format!("id,lower,upper,size\n{rows}"))]);
    let model = |status, flags| {
        user.json(status, &format!("replay trace.csv {flags}"))["torch_npu_expandable_model"].take()
    };
    assert_eq!(model(0, "")["peak_reserved_bytes"], 240 << 20);
    assert_eq!(
        model(0, "--capacity 160MiB"),
        json!({ "peak_reserved_bytes": 160 << 20, "driver_calls": 32, "fits": true })
    );
    assert_eq!(model(1, "--capacity 159MiB")["fits"], false);
}

#[test]
#[ignore = "needs Python, named by NPUMEM_PYTHON"]
fn the_snapshot_loads_as_the_viewer_needs_it_needs_python() {
    let python = std::env::var_os("NPUMEM_PYTHON").expect("NPUMEM_PYTHON is set");
    let user = User::with(&[(
        "trace.csv",
        "id,lower,upper,size\na,0,2,1000\nb,1,9,5000\nhuge,3,4,99999999\n",
    )]);
    user.text(
        1,
        "replay trace.csv --capacity 8MiB --snapshot memory.pickle",
    );
    let script = "import pickle, sys
snapshot = pickle.load(open(sys.argv[1], 'rb'))
[segment], [events] = snapshot['segments'], snapshot['device_traces']
print(segment['device'], segment['total_size'], [(block['size'], block['state']) for block in segment['blocks']])
print([(event['action'], event['size']) for event in events])";
    let output = Command::new(python)
        .args(["-c", script])
        .arg(user.path("memory.pickle"))
        .output()
        .unwrap();
    let expected = "0 6144 [(1024, 'inactive'), (5120, 'active_allocated')]\n[('segment_alloc', 6144), ('alloc', 1000), ('alloc', 5000), \
        ('free_requested', 1000), ('free_completed', 1000), ('oom', 99999999)]\n";
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        expected,
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
fn the_size_of_the_mock_causes_no_warning() {
    let user = User::with(&[("big.csv", "id,lower,upper,size\na,0,1,8000000000\n")]);
    user.command("replay big.csv --no-virtual-memory")
        .assert()
        .success()
        .stderr("");
}

#[test]
fn a_capacity_that_is_not_whole_pages_is_named_as_the_cause() {
    let user = User::with(&[(
        "trace.csv",
        "id,lower,upper,size\na,0,3,4096\nc,1,5,3000000\n",
    )]);
    let cause = "rounded down to whole pages of 2.0 MiB; raise it to at least 4194304 bytes";
    user.says(1, "replay trace.csv --capacity 3500000", cause);
    user.says(
        0,
        "replay trace.csv --capacity 4194304",
        "Fits with npumem's pool",
    );
    user.says(
        0,
        "replay trace.csv --capacity 3500000 --no-virtual-memory",
        "Fits with npumem's pool",
    );
}

/// In each step a small block settles where a large one was.
fn steps(count: i64) -> String {
    let mut csv = String::from("id,lower,upper,size\n");
    for step in 0..count {
        for (name, lower, upper, mebibytes) in [("a", 0, 2, 20), ("b", 1, 5, 10), ("c", 3, 4, 30)] {
            csv += &format!(
                "{name}{step},{},{},{}\n",
                6 * step + lower,
                6 * step + upper,
                mebibytes << 20
            );
        }
    }
    csv
}

#[test]
fn a_short_recording_in_any_format_guides_a_long_run() {
    let user = User::with(&[("short.csv", &steps(3)), ("long.csv", &steps(50))]);
    user.text(0, "replay short.csv --snapshot short.pickle");
    let recorded = (0..3).flat_map(|_| {
        let allocate = |block, mebibytes: u64| Event::Allocate {
            block,
            stream: 0,
            bytes: mebibytes << 20,
        };
        let free = |block| Event::Free { block };
        [
            allocate(0, 20),
            allocate(1, 10),
            free(0),
            allocate(2, 30),
            free(2),
            free(1),
        ]
    });
    Recording::from_events(recorded)
        .unwrap()
        .save(user.path("short.pool"))
        .unwrap();
    assert_eq!(user.peak("plan short.pool"), 40 << 20);
    for guide in ["short.csv", "short.pickle", "short.pool"] {
        let answer = user.json(
            0,
            &format!("replay long.csv --guide {guide} --no-virtual-memory"),
        );
        assert_eq!(answer["peak_reserved_bytes"], 40 << 20, "{guide}");
        assert_eq!(answer["guide"]["unguided"]["peak_reserved_bytes"], 60 << 20);
        assert_eq!(answer["guide"]["followed_requests"], 150, "{guide}");
    }
}

#[test]
fn the_spare_allows_for_tensors_from_before_the_pool() {
    let mut builder = RecordingBuilder::new(RecordingKind::Pool, Default::default());
    builder.set_allocator(Allocator::Pool);
    builder.omit(Omission::EarlierTensors { bytes: 128 << 20 });
    builder.alloc(4 << 20, 0, RecordingBuilder::UNKNOWN);
    let user = User::with(&[]);
    builder.finish().unwrap().save(user.path("late")).unwrap();
    for command in ["replay", "plan"] {
        let ask = |mebibytes| format!("{command} late --reserve 0 --capacity {mebibytes}MiB");
        user.says(0, &ask(200), "with 68.00 MiB");
        user.says(0, &ask(132), "with 0 bytes to spare");
        user.says(3, &ask(130), "up to 128.00 MiB more");
    }
}

#[test]
fn the_page_carries_the_commands_verdict_and_caveats() {
    let user = User::with(&[("trace.csv", &steps(2))]);
    user.write(
        "model",
        std::fs::read(workload("loop_if_legacy.onnx")).unwrap(),
    );
    let needed = user.json(
        0,
        "plan model --dim batch=2 --capacity 1GiB --minimize-capacity",
    )["needed_bytes"]
        .as_u64()
        .unwrap();
    for (status, command) in [
        (
            0,
            format!("plan model --dim batch=2 --reserve 0 --capacity {needed}"),
        ),
        (
            1,
            format!(
                "plan model --dim batch=2 --reserve 0 --capacity {}",
                needed - 1
            ),
        ),
        (0, "replay trace.csv --capacity 40MiB".into()),
        (1, "replay trace.csv --capacity 38MiB".into()),
    ] {
        let answer = user.json(status, &format!("{command} --report page.html"));
        let page = user.read("page.html");
        let data = page.split_once("application/json\">").unwrap().1;
        let data: serde_json::Value = data.split_once("</script>").unwrap().0.parse().unwrap();
        assert_eq!(
            data["verdict"],
            json!({ "fits": status == 0, "text": answer["verdict_text"], "unsettled": [] })
        );
        assert!(
            user.text(status, &command)
                .contains(answer["verdict_text"].as_str().unwrap())
        );
        let notes = data["notes"].as_array().unwrap();
        assert!(
            answer["caveats"]
                .as_array()
                .unwrap()
                .iter()
                .all(|caveat| notes.contains(caveat))
        );
    }
}

/// Why the pool's own recording says that `last_mib` were refused, with every second of ten blocks of 4 MiB live.
fn recorded_cause(device_mib: u64, limit_mib: u64, last_mib: u64) -> String {
    let mock = MockDevice::builder()
        .capacity(device_mib << 20)
        .virtual_memory(false)
        .build();
    let recorder = Recorder::new();
    let builder = recorder.attach(Pool::builder().limit(limit_mib << 20));
    let pool = builder.build(mock.context()).unwrap();
    let stream = mock.context().create_stream().unwrap();
    let blocks = [(); 10].map(|()| pool.alloc(&stream, 4 << 20).unwrap());
    for block in blocks.into_iter().step_by(2) {
        pool.free(block).unwrap();
    }
    pool.alloc(&stream, last_mib << 20).unwrap_err();
    let user = User::with(&[]);
    recorder.recording().save(user.path("run")).unwrap();
    let cause = |status, flags| {
        user.json(status, &format!("replay run{flags}"))["recorded_out_of_memory"]["cause"].clone()
    };
    assert_eq!(cause(1, ""), cause(3, " --capacity 64GiB"));
    cause(1, "").as_str().unwrap().into()
}

#[test]
fn the_pools_recording_knows_why_it_refused() {
    assert_eq!(recorded_cause(1024, 42, 8), "fragmentation");
    assert_eq!(recorded_cause(1024, 42, 30), "limit");
    assert_eq!(recorded_cause(64, 60, 42), "limit");
    assert_eq!(recorded_cause(64, 60, 46), "live_data");

    let user = User::with(&[]);
    let crowded = [
        Event::Room {
            limit: 60 << 30,
            available: 1 << 30,
        },
        Event::Refuse {
            stream: 0,
            bytes: 2 << 30,
        },
    ];
    Recording::from_events(crowded)
        .unwrap()
        .save(user.path("run"))
        .unwrap();
    assert_eq!(
        user.json(1, "replay run")["recorded_out_of_memory"]["cause"],
        "other_process"
    );
}

#[test]
fn the_verdict_on_the_default_limit_is_what_a_pool_with_no_limit_does() {
    for (mebibytes, fits) in [(980, true), (1024, true), (1025, false)] {
        let mock = MockDevice::builder()
            .capacity(1 << 30)
            .backed(false)
            .build();
        let recorder = Recorder::new();
        let pool = recorder
            .attach(Pool::builder())
            .build(mock.context())
            .unwrap();
        let stream = mock.context().create_stream().unwrap();
        pool.alloc(&stream, 800 << 20).unwrap();
        assert_eq!(pool.alloc(&stream, (mebibytes - 800) << 20).is_ok(), fits);

        let user = User::with(&[]);
        recorder.recording().save(user.path("run")).unwrap();
        let answer = user.json((!fits).into(), "replay run --capacity 1GiB --reserve 0");
        assert_eq!(answer["fits_default_limit"], fits);
        let says = |key: &str, words| answer[key].as_str().unwrap().contains(words);
        if !fits {
            assert!(says("verdict_text", "Does not fit"));
            assert_eq!(answer["recorded_out_of_memory"]["cause"], "live_data");
        }
    }
}
