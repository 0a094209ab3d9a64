//! Many ranks, and many cards in one process.

use serde_json::{Value, json};

use crate::snapshots::{entry, pickled};
use crate::user::User;

const MIB: u64 = 1 << 20;

/// Line 1 holds 100 MiB, and line 2 holds `batch` MiB.
fn step(batch: u64, refused: Option<u64>) -> Vec<Value> {
    let mut entries = vec![
        entry("alloc", 1 << 40, 100 * MIB, 1),
        entry("alloc", 2 << 40, batch * MIB, 2),
    ];
    entries.extend(refused.map(|size| {
        let mut failure = entry("oom", 0, size * MIB, 2);
        failure["device_free"] = 0.into();
        failure
    }));
    entries
}

fn snapshot(devices: &[Vec<Value>]) -> Vec<u8> {
    pickled(&json!({ "segments": [], "device_traces": devices }))
}

fn with_ranks(steps: impl IntoIterator<Item = Vec<Value>>) -> User {
    let user = User::with(&[]);
    for (rank, step) in steps.into_iter().enumerate() {
        let node = format!("job/node{}", rank / 4);
        std::fs::create_dir_all(user.path(&node)).unwrap();
        user.write(&format!("{node}/rank{rank}.pickle"), snapshot(&[step]));
    }
    user
}

fn column(answer: &Value, key: &str) -> Value {
    answer["ranks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row[key].clone())
        .collect()
}

#[test]
fn the_rank_that_failed_is_explained_beside_the_others() {
    let user = with_ranks((0..12).map(|rank| match rank {
        3 => step(150, None),
        10 => step(70, Some(20)),
        _ => step(40, None),
    }));
    // None of these is a rank.
    user.write("job/labels.pickle", pickled(&json!({ "labels": [1, 2] })));
    user.write("job/config.json", "{}");
    user.write("job/notes.txt", "hello");
    let answer = user.json(1, "replay job");
    assert_eq!(column(&answer, "rank"), json!(Vec::from_iter(0..12)));
    assert_eq!(answer["ranks"][10]["explained"], true);
    assert_eq!(answer["ranks"][3]["peak_live_bytes"], 250 * MIB);
    assert_eq!(answer["peak_live_bytes"], 170 * MIB);
    assert_eq!(
        answer["comparison"]["differences"],
        json!([{ "name": "net/model.py:2 (forward)", "bytes": 90 * MIB, "usual_bytes": 40 * MIB }])
    );
    assert_eq!(answer["comparison"]["full_among_idle"], false);
    user.says(1, "replay job --report why.html", "50.00 MiB more than");
    assert!(user.path("why.html").exists());
    user.says(
        2,
        "replay job --snapshot job/node0/rank0.pickle",
        "would replace the input",
    );
}

#[test]
fn without_a_failure_the_fullest_is_explained_and_every_rank_must_fit() {
    let user = with_ranks([40, 60, 40].map(|batch| step(batch, None)));
    let answer = user.json(0, "replay job/node0/rank0.pickle job/node0/rank1.pickle");
    assert_eq!(column(&answer, "explained"), json!([false, true]));
    let within = |size: &str| format!("replay job --capacity {size} --reserve 0");
    assert_eq!(
        column(&user.json(1, &within("150MiB")), "fits"),
        json!([true, false, true])
    );
    user.says(0, &within("1GiB"), "Fits");

    user.write("job/train.log", "RuntimeError: CUDA error: out of memory");
    user.says(3, &within("1GiB"), "train.log tells of a failure");
    user.write("job/train.log", "");
    user.write("job/rank3.pickle", &snapshot(&[step(40, None)])[..200]);
    user.says(3, &within("1GiB"), "rank3.pickle");
    user.says(2, "replay job/rank3.pickle job/node0", "rank3.pickle");
    let held = json!([{ "address": 0, "total_size": MIB, "blocks": [{ "size": MIB, "state": "active_allocated" }] }]);
    user.write("job/rank3.pickle", pickled(&json!({ "segments": held })));
    user.says(3, &within("1GiB"), "Unknown. What was seen fits");
}

#[test]
fn one_full_card_among_idle_ones_is_noticed() {
    let is_noticed =
        |user: &User| user.json(0, "replay job")["comparison"]["full_among_idle"] == true;
    for (batch, is_lone) in [(400, true), (40, false)] {
        let steps = [batch, 10, 10, 10].map(|batch| step(batch, None));
        assert_eq!(is_noticed(&with_ranks(steps.clone())), is_lone);
        let user = User::with(&[]);
        user.write("job", snapshot(&steps));
        assert_eq!(is_noticed(&user), is_lone);
        assert_eq!(user.text(0, "replay job").contains("DataParallel"), is_lone);
    }
}

#[test]
fn a_rank_that_also_fills_the_first_card_is_noticed() {
    let user = with_ranks([step(40, Some(10))]);
    user.write(
        "job/rank1.pickle",
        snapshot(&[step(1, None), step(40, None)]),
    );
    user.says(
        1,
        "replay job",
        "Other ranks held up to 101.00 MiB on cuda:0",
    );
}
