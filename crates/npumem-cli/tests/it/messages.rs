//! Logs: why a job ran out, from its error message. The forms are the programs' own, and the figures are ours.

use serde_json::{Value, json};

use crate::user::{User, corpus};

const GIB: f64 = (1u64 << 30) as f64;

/// The request, the card, what is allocated, what is free and what is reserved.
fn npu([request, total, live, free, reserved]: [f64; 5]) -> String {
    format!(
        "RuntimeError: NPU out of memory. Tried to allocate {request:.2} GiB (NPU 5; {total:.2} GiB total capacity; {live:.2} GiB already allocated; {live:.2} GiB current active; {free:.2} GiB free; {reserved:.2} GiB reserved in total by PyTorch)"
    )
}

/// On a card of 40 GiB. `middle` lists the processes and the limit.
fn cuda([request, live, free, unused]: [f64; 4], middle: &str, private: &str) -> String {
    format!(
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {request:.2} GiB. GPU 1 has a total capacity of 40.00 GiB of which {free:.2} GiB is free. {middle}Of the allocated memory {live:.2} GiB is allocated by PyTorch, {private}and {unused:.2} GiB is reserved by PyTorch but unallocated. If reserved but unallocated memory is large try setting PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation."
    )
}

fn own(size: &str) -> String {
    format!("Including non-PyTorch memory, this process has {size} GiB memory in use. ")
}

fn answer(log: &str) -> Value {
    User::with(&[("error.log", log)]).json(1, "replay error.log")
}

/// Each message, its cause, and words of its answer.
#[rustfmt::skip]
fn cases() -> Vec<(String, &'static str, &'static str)> {
    let neighbours = format!("Process 11 has 15.00 GiB memory in use. Process 12 has 15.00 GiB memory in use. {}", own("9.90"));
    let container = "Process 900 has 30.00 GiB memory in use. Process 42 has 9.90 GiB memory in use. ";
    let graphs = "with 20.00 GiB allocated in private pools (e.g., CUDA Graphs), ";
    let pool = |used: u64| format!("The dynamic memory pool total size is 30000M, total used size is {used}M, used peak size is 29900M.\nOut of Memory. Request memory size: 2147483648, device free size 754974720, Memory Statistic:\nDevice HBM memory size: 32768M\nMindSpore Used memory size: 30720M");
    let fixed = [
        ("CUDA out of memory. Tried to allocate 600.00 MiB (GPU 0; 10.92 GiB total capacity; 9.90 GiB already allocated; 310.50 MiB free; 40.00 MiB cached)", "live_data", "249.50 MiB more"),
        ("CUDA out of memory. Tried to allocate 600.00 MiB (GPU 0; 10.92 GiB total capacity; 6.00 GiB already allocated; 310.50 MiB free; 4.00 GiB cached)", "fragmentation", "held 4.00 GiB"),
        ("CUDA out of memory. Tried to allocate 256.00 MiB (GPU 0; 23.69 GiB total capacity; 11.70 GiB already allocated; 11.10 GiB free; 11.84 GiB allowed; 11.76 GiB reserved in total by PyTorch)", "limit", "limit of 11.84 GiB"),
        ("CUDA out of memory. Tried to allocate 512.00 MiB. GPU 0 has a total capacty of 6.00 GiB of which 0 bytes is free. Of the allocated memory 9.20 GiB is allocated by PyTorch, and 80.00 MiB is reserved by PyTorch but unallocated.", "live_data", "Windows"),
        ("CUDA out of memory. Tried to allocate 20.00 MiB. GPU", "undetermined", "_record_memory_history"),
        ("GPU 0; 8.00 GiB total capacity; 7.10 GiB already allocated; 0 bytes free; 7.20 GiB reserved in total by PyTorch)", "live_data", "7.10 GiB"),
        ("Allocation on device 0 would exceed allowed memory. (out of memory)\nCurrently allocated     : 22.00 GiB\nRequested               : 3.00 GiB\nDevice limit            : 23.64 GiB\nFree (according to CUDA): 9.00 MiB\nPyTorch limit (set by user-supplied memory fraction)\n                        : 17179869184.00 GiB", "live_data", "25.00 GiB"),
        ("MPS backend out of memory (MPS allocated: 2.00 GB, other allocations: 15.00 GB, max allowed: 17.10 GB). Tried to allocate 256.00 MB on private pool.", "outside_allocator", "15.00 GiB"),
        ("RuntimeError: CUDA error: out of memory", "outside_allocator", "torch.cuda.empty_cache"),
        ("NPU out of memory. Tried to allocate more than 1EB memory", "not_device_memory", "shapes"),
        ("NPU out of memory. Allocation was preemptively rejected because it would exceed per_process_memory_fraction limit. Requested size: 2.00 GiB", "limit", "set_per_process_memory_fraction"),
        ("NPU out of memory. NPUWorkspaceAllocator tried to allocate 1.50 GiB(NPU 0; 60.96 GiB total capacity; 90.00 MiB free). If you want", "outside_allocator", "TASK_QUEUE_ENABLE=1"),
        ("call aclnnMatmulAllReduce failed, error code is 207001\nEL0004: Failed to allocate memory.\nFailed to allocate resource[DeviceMemory] with info [size:419430400]. Reason: Memory resources are exhausted.", "outside_allocator", "refused 400.00 MiB"),
        ("EL0004: Failed to allocate memory.\nrtSetDevice execute failed, reason=[device retain error]", "other_process", "opened the card"),
        ("TotalUsedMemStatistics : 61000000000 plus TotalUsedByEventMemStatistics : 0 and plus alloc size : 1500000000 is more than total mem size : 62277025792.", "live_data", "212.64 MiB more"),
        ("Out of Memory!!! Request memory size: 3221225472B, Memory Statistic:\nDevice HBM memory size: 32768M\nMindSpore Used memory size: 2048M\nTotal Static Memory size: 100M", "limit", "max_device_memory"),
        ("Device(id:0) memory isn't enough and alloc failed, kernel name: Default/Add-op1, alloc size: 1048576B.", "undetermined", "GLOG_v=1"),
        ("RuntimeError: Allocate memory failed", "undetermined", "GLOG_v=1"),
        ("NPU out of memory. npumem: out of memory for 1.0 GiB (1073741824 bytes): live data leaves no room; free tensors\n  limit 10.0 GiB, live 9.5 GiB, pending 0 B, largest hole 0 B\n  device 32.0 GiB, free 20.0 GiB, held by others 0 B", "limit", "the pool's limit"),
        ("out of memory for 1.0 GiB (1073741824 bytes): the free memory lies in holes between live blocks", "fragmentation", "Guide the pool"),
        ("Malloc device memory failed, size[32212254720], ret[207001], Device 6 Available HBM size:34359738368 free size:1073741824 may be other processes", "other_process", "1.00 GiB free of 32.00 GiB"),
        ("[arena.cc:250] Init] cudaHostAlloc failed, ret[2], out of memory", "not_device_memory", "host"),
        ("DefaultCPUAllocator: can't allocate memory: you tried to allocate 8589934592 bytes. Error code 12", "not_device_memory", "8.00 GiB"),
        ("The model's max seq len (131072) is larger than the maximum number of tokens that can be stored in KV cache (41216).", "kv_cache", "max_model_len to 41216"),
        ("To serve at least one request with the models's max seq len (65536), (8.00 GiB KV cache is needed, which is larger than the available KV cache memory (5.25 GiB).", "kv_cache", "about 43008 tokens"),
        ("max seq len (65536), 8.00 GiB KV cache is needed, which is larger than the available KV cache memory (5.25 GiB). Based on the available memory, the estimated maximum model length is 40000. Try", "kv_cache", "max_model_len to 40000"),
        ("ValueError: No available memory for the cache blocks.", "kv_cache", "tensor_parallel_size"),
        ("Free memory on device cuda:0 (40.10/60.96 GiB) on startup is less than desired GPU memory utilization (0.9, 54.86 GiB).", "other_process", "gpu_memory_utilization to 0.65"),
    ];
    let mut all = vec![
        (npu([1.25, 60.96, 31.4, 0.7, 59.1]), "fragmentation", "PYTORCH_NPU_ALLOC_CONF"),
        (npu([2.32, 29.5, 27.1, 0.4, 27.62]), "live_data", "1.40 GiB more"),
        (npu([0.02, 60.96, 59.6, 0.01, 60.0]), "live_data", "may have needed far more"),
        (npu([0.13, 60.97, 4.1, 0.06, 4.31]), "other_process", "npu-smi"),
        (npu([70.0, 60.97, 4.1, 0.06, 4.31]), "live_data", "the request itself"),
        (cuda([4.0, 38.0, 1.0, 0.3], "Process 42 has 39.00 GiB memory in use. ", ""), "live_data", "2.70 GiB more"),
        (cuda([0.2, 9.0, 0.1, 0.3], container, ""), "other_process", "30.00 GiB of"),
        (cuda([0.2, 9.0, 0.1, 0.3], &neighbours, ""), "other_process", "Processes 11 and 12"),
        (cuda([1.0, 9.0, 0.1, 0.3], &own("39.90"), ""), "outside_allocator", "30.60 GiB beside"),
        (cuda([1.0, 9.0, 30.0, 0.3], &own("10.00"), ""), "limit", "leaves out"),
        (cuda([9.0, 39.0, 0.3, 0.1], &own("39.70"), graphs), "private_pool", "20.00 GiB"),
        (pool(29500), "live_data", "30.00 GiB that the job could have"),
        (pool(20000), "fragmentation", "enable_vmm"),
    ];
    all.extend(fixed.map(|(message, cause, words)| (message.into(), cause, words)));
    all
}

#[test]
fn each_form_has_its_cause_its_figures_and_its_remedy() {
    for (message, cause, words) in cases() {
        let answer = answer(&message);
        let failure = &answer["recorded_out_of_memory"];
        let said = format!("{} {}", failure["cause_text"], answer["advice"]);
        assert_eq!(failure["cause"], cause, "{message}\n{said}");
        assert!(said.contains(words), "{message}\n{said}");
        assert_eq!(answer["fits"], false);
    }
}

#[test]
fn prefixes_and_wrapping_at_any_width_change_no_figure() {
    let prefixes = [
        "",
        "[rank3]: ",
        "> ",
        "\u{1b}[36m(Worker pid=77)\u{1b}[0m ERROR 01-02 03:04:05 [core.py:9] ",
        "vllm-1  | 2026-01-02T03:04:05.678Z 10.0.0.1: [default0]:",
        "│ ",
    ];
    let figures = |log: &str| {
        let messages = npumem::analysis::mem_formats::Log::parse(log).map(|it| it.messages);
        let messages = messages.unwrap_or_default().into_iter();
        Vec::from_iter(messages.map(|it| (it.shortage, it.figures)))
    };
    for (message, ..) in cases() {
        let clean = figures(&message);
        for (width, prefix) in (20..=120).zip(prefixes.iter().cycle()) {
            let lines = message.lines().flat_map(|it| it.as_bytes().chunks(width));
            let lines = lines.map(|it| format!("{prefix}{}\r\n", str::from_utf8(it).unwrap()));
            let log = format!("step 1\n{}100%|##| 7/7\n", String::from_iter(lines));
            assert_eq!(figures(&log), clean, "{log}");
        }
    }
}

#[test]
fn a_whole_log_gives_the_message_that_says_most_with_its_line_of_code() {
    let message = npu([2.0, 60.96, 59.0, 0.5, 59.5]);
    let log = format!(
        "{{'loss': 2.5}}
[rank1]: Traceback (most recent call last):
[rank0]: Traceback (most recent call last):
[rank1]:   File \"/job/train.py\", line 30, in main
[rank0]:   File \"/job/other.py\", line 1, in main
[rank1]:     optimizer.step()
[rank1]:   File \"/env/site-packages/torch/optim/adam.py\", line 90, in _init_group
[rank1]:     state = torch.zeros_like(p)
[rank1]: {message}
[rank1]: {message}
EL0004: Failed to allocate memory.
"
    );
    let user = User::with(&[]);
    user.write("out", [log.as_bytes(), b"\xff\0\0"].concat());
    let answer = user.json(1, "replay out");
    let failure = &answer["recorded_out_of_memory"];
    let keys = [
        "requested_by",
        "rank",
        "device",
        "line",
        "repeats",
        "live_bytes",
    ];
    assert_eq!(
        json!(keys.map(|key| &failure[key])),
        json!([
            "job/train.py:30 (main)",
            1,
            "npu:5",
            10,
            2,
            (59.0 * GIB) as u64
        ])
    );
    assert!(answer["advice"].to_string().contains("optimiser's step"));
    assert_eq!(answer["messages"].as_array().unwrap().len(), 2);
    assert_eq!(answer.get("peak_live_bytes"), Some(&Value::Null));

    let notebook = json!({ "cells": [{ "traceback": log }] }).to_string();
    let piped = user
        .command("replay -")
        .write_stdin(notebook)
        .assert()
        .code(1);
    assert!(String::from_utf8_lossy(&piped.get_output().stdout).contains("Cause: live data"));
}

#[test]
fn what_the_log_shows_to_be_set_is_not_advised() {
    let message = cuda([3.0, 27.0, 1.0, 11.0], "", "");
    let advises = |log: &str| answer(log)["advice"].to_string().contains("_ALLOC_CONF");
    assert!(advises(&message));
    assert!(!advises(&format!(
        "+ export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True\n{message}"
    )));
}

#[test]
fn a_larger_card_is_at_best_unknown() {
    let user = User::with(&[
        ("log", &npu([2.32, 29.5, 27.1, 0.4, 27.62])),
        ("huge", &npu([90.0, 29.5, 1.0, 27.0, 1.0])),
    ]);
    user.says(1, "replay log --card 910B4", "no smaller");
    user.says(3, "replay log --card 910B", "may need more");
    user.says(1, "replay huge --card 910B", "91.00 GiB is needed");
}

#[test]
fn a_no_does_not_blame_the_job_for_a_card_that_others_held() {
    let user = User::with(&[("log", &npu([0.13, 60.96, 4.1, 0.06, 4.31]))]);
    user.says(1, "replay log --card 910B", "Does not fit as it was run");
    user.says(1, "replay log", "With the card to itself");
}

#[test]
fn a_log_without_a_failure_is_no_answer() {
    let healthy = "INFO Free memory on device (60.10/60.96 GiB) on startup. Desired GPU memory utilization is (0.9, 54.86 GiB).\nUsing max seq len (4096)\n";
    let user = User::with(&[
        ("rank0.log", healthy),
        ("rank1.log", &npu([2.0, 60.96, 59.0, 0.5, 59.5])),
    ]);
    user.says(2, "replay rank0.log", "has no out-of-memory message");
    user.says(2, "plan rank1.log", "`replay` explains");
    user.says(2, "replay rank1.log --report why.html", "no blocks to draw");
    for logs in [".", "rank0.log rank1.log"] {
        let ranks = &user.json(1, &format!("replay {logs}"))["ranks"];
        assert_eq!(
            [&ranks[0]["ran_out_of_memory"], &ranks[1]["explained"]],
            [false, true]
        );
    }
}

#[test]
#[ignore = "needs the corpus, named by NPUMEM_CORPUS"]
fn needs_corpus_messages_have_their_causes() {
    let folder = corpus().join("messages");
    let read = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap();
    let causes: serde_json::Map<String, Value> =
        serde_json::from_str(&read("causes.json")).unwrap();
    for (name, cause) in causes {
        let answer = answer(&read(&format!("{name}.txt")));
        assert_eq!(answer["recorded_out_of_memory"]["cause"], cause, "{name}");
    }
}
