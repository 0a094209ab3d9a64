//! The page, in a browser, beside the answer that the same command prints.

use std::path::Path;

use serde_json::{Value, json};

use crate::browser;
use crate::snapshots::with_failure;
use crate::user::{User, workload};

const MIB: u64 = 1 << 20;

/// Runs `script` in the command's page, where `answer` is its JSON.
fn on_page(user: &User, status: i32, command: &str, script: &str) -> Value {
    let answer = user.json(status, &format!("{command} --report page.html"));
    let answer = answer.to_string().replace('<', "\\u003c");
    browser::run(
        &user.read("page.html"),
        1150,
        &format!("const answer = {answer}; {script}"),
    )
}

/// Gives a pair for each figure: as the page shows it, and as the JSON has it.
const COMPARE: &str = "
    const size = (bytes) => { const power = Math.floor(Math.log2(bytes || 1) / 10);
        return `${+(bytes / 1024 ** power).toFixed(2)} ${['B', 'KiB', 'MiB', 'GiB'][power]}`; };
    const figure = (part, label) => [...element(part).querySelectorAll('dl > div')].find((it) => it.firstChild.textContent === label);
    const large = (part, label) => figure(part, label)?.lastChild.firstChild.textContent.replace(/[\\d.]+/, Number).replace('bytes', 'B');
    const shown = (part, label, bytes) => [large(part, label) ?? null, bytes == null ? null : size(bytes)];
    const verdict = element('verdict');
    const failure = answer.recorded_out_of_memory;
    const pairs = {
        verdict: [[...verdict.querySelectorAll('strong, li')].map((it) => it.textContent).join(' '), answer.verdict_text ?? ''],
        look: [verdict.classList[1] ?? 'yes', { true: 'yes', false: 'no', null: 'unknown', undefined: 'yes' }[answer.fits]],
        peak: shown('facts', 'Peak live', answer.peak_live_bytes),
        outside: shown('facts', 'Outside', answer.outside_bytes),
        curve: [[Number(report.origin) + curve.fullestTime, curve.maxLoad], [answer.peak_time, answer.peak_live_bytes]],
        owners: [rows('owners').slice(0, 3).map((row) => row[1]), (failure ?? answer).owners.slice(0, 3).map((it) => size(it.bytes))],
        owner: [rows('owners')[0][0].slice(0, (failure ?? answer).owners[0].name.length), (failure ?? answer).owners[0].name],
    };
    if (!failure) return pairs;
    const unused = failure.reserved_bytes - failure.live_bytes;
    const when = `At time ${failure.time.toLocaleString('en-US')}, where a request failed: ${size(failure.live_bytes)}`;
    return { ...pairs,
        first: [document.querySelector('.banner').textContent.slice(0, 25), 'The job ran out of memory'],
        requested: shown('failures', 'Requested', failure.requested_bytes),
        live: shown('failures', 'Live', failure.live_bytes),
        unused: shown('failures', 'Unused', unused),
        free: shown('failures', 'Device free', failure.device_free_bytes),
        pieces: [+/in (\\d+) pieces/.exec(figure('failures', 'Unused').textContent)[1], failure.unused_piece_count],
        stack: [element('failures').querySelector('pre').textContent, failure.stack.join('\\n')],
        instant: [element('instant').textContent.replace(/ in \\d+ buffers/, ''), `${when}; ${size(failure.reserved_bytes)} reserved, as recorded (${size(unused)} unused)`],
    };";

#[track_caller]
fn assert_agrees(user: &User, status: i32, command: &str) {
    let pairs = on_page(user, status, command, COMPARE);
    for (figure, pair) in pairs.as_object().unwrap_or_else(|| panic!("{pairs}")) {
        assert_eq!(pair[0], pair[1], "{figure}, of `{command}`");
    }
}

#[test]
#[ignore = "needs Chromium, named by NPUMEM_CHROMIUM"]
fn at_a_failure_it_shows_the_figures_of_the_json_with_and_without_a_capacity_needs_browser() {
    let user = with_failure(400 * MIB, 10 * MIB);
    for (status, command) in [
        (1, "replay snapshot"),
        (3, "replay snapshot --capacity 64GiB"),
        // The pool fails long before the job did.
        (1, "replay snapshot --capacity 130MiB --reserve 0"),
        (1, "plan snapshot"),
        (3, "plan snapshot --capacity 64GiB --profile ascend"),
    ] {
        assert_agrees(&user, status, command);
    }
}

#[test]
#[ignore = "needs NPUMEM_CORPUS, and Chromium"]
fn it_shows_the_figures_of_real_recordings_needs_corpus_needs_browser() {
    let recordings = Path::new(&std::env::var_os("NPUMEM_CORPUS").unwrap()).join("recordings");
    for (status, file, flags) in [
        (
            3,
            "snapshot/edited_ring_cut_oom.pickle.gz",
            "--capacity 64GiB",
        ),
        (
            1,
            "snapshot/edited_ring_cut_oom.pickle.gz",
            "--capacity 550MiB",
        ),
        (0, "ascend/llm", ""),
    ] {
        let command = format!("replay {} {flags}", recordings.join(file).display());
        assert_agrees(&User::with(&[]), status, &command);
    }
}

#[test]
#[ignore = "needs Chromium, named by NPUMEM_CHROMIUM"]
fn a_view_shows_its_own_shape_and_weights_that_do_not_fit_come_first_needs_browser() {
    let user = User::with_copy(&workload("llama_kv_dynamo.onnx"), "model");
    let plan =
        "plan model --dim batch=1 --dim seq=1 --dim past=7 --dim total=past+seq --capacity 64MiB";
    let script = "
        const isFirst = element('weights').getBoundingClientRect().top < chart.getBoundingClientRect().top;
        const largest = rows('weights')[0][1];
        find('val_1127');
        const ofView = element('details').innerText.split('\\n').slice(0, 2);
        find('layers.3.post_attention_layernorm.weight');
        const weight = element('weights').querySelector('[aria-current=true] td').firstChild.textContent;
        const crowded = everyBlock.find((i) => guestsOf(i).length > 3);
        selectBlock(crowded);
        const all = element('details').querySelector('pre').textContent.split('\\n');
        const isCutMarked = element('details').firstChild.textContent.includes(` and ${all.length - 4} more`);
        return [isFirst, largest, ofView, weight.endsWith('layers.3.post_attention_layernorm.weight'), isCutMarked];";
    // The embedding has 49,152 rows of 576 floats.
    let expected = json!([
        true,
        "108 MiB",
        ["val_1127", "float32[9, 8, 64]"],
        true,
        true
    ]);
    assert_eq!(on_page(&user, 1, plan, script), expected);
    let text = user.text(1, plan);
    let (_, weights) = text.split_once("\nThe largest of ").unwrap();
    assert!(
        weights.lines().nth(1).unwrap().contains("108.00 MiB") && weights.contains("Fullest at")
    );
}

#[test]
#[ignore = "needs Chromium, named by NPUMEM_CHROMIUM"]
fn repeats_are_marked_and_the_floor_has_the_weights_needs_browser() {
    let user = User::with_copy(&workload("resnet50_train.ir.gz"), "graph");
    let script = "
        const floor = [...element('facts').children].find((it) => it.firstChild.textContent === 'Floor').title;
        const again = everyBlock.filter(isRepeat);
        selectBlock(again.reduce((a, b) => (blocks.bytes[b] > blocks.bytes[a] ? b : a)));
        drawChart();
        const alphas = new Set([...frame.owners.keys()].filter((at) => frame.owners[at] === view.selected).map((at) => frame.image.data[4 * at + 3]));
        return [
            floor.includes(formatCount(answer.floor_bytes + answer.weight_bytes)),
            again.every((i) => kernelOf(i).includes('#')) && report.repeats.length >= answer.recomputed_kernels,
            element('details').textContent.includes('made again'),
            alphas.size,
        ];";
    let plan = "plan graph --single-stream --capacity 400MiB --recompute";
    assert_eq!(
        on_page(&user, 0, plan, script),
        json!([true, true, true, 2])
    );
}

#[test]
#[ignore = "needs Chromium, named by NPUMEM_CHROMIUM"]
fn what_moves_is_marked_needs_browser() {
    let user = User::with(&[("graph", &crate::recompute::step(true))]);
    let script = "
        const loaded = everyBlock.filter(isLoaded);
        selectBlock(loaded[0]);
        drawChart();
        const alphas = new Set([...frame.owners.keys()].filter((at) => frame.owners[at] === view.selected).map((at) => frame.image.data[4 * at + 3]));
        return [
            loaded.reduce((sum, i) => sum + blocks.bytes[i], 0) === answer.loaded_bytes,
            report.stores.length * 1024 === answer.stored_bytes,
            [element('details'), element('legend')].every((it) => it.textContent.includes('loaded from the host')),
            alphas.size,
        ];";
    let plan = "plan graph --profile aligned --capacity 6KiB --recompute --link 4KiB";
    assert_eq!(
        on_page(&user, 0, plan, script),
        json!([true, true, true, 2])
    );
}
