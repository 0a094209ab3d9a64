//! The page as text, and in headless Chromium when `NPUMEM_CHROMIUM` names one.

use std::process::Command;

use kernel_graph::{GraphBuilder, KernelSpec, Role, TensorSpec};
use mem_report::{Owner, Report};
use mem_reuse::{Buffer, Profile, Rules, Search, plan};
use serde_json::{Value, json};

const HOSTILE: &str = "</script><img src=x onerror=\"document.title='owned'\"><!--";

fn page(report: &Report) -> String {
    let mut page = Vec::new();
    report.write(&mut page).unwrap();
    String::from_utf8(page).unwrap()
}

fn graph_report() -> Report {
    let mut graph = GraphBuilder::new();
    graph.tensor(TensorSpec::sized("x", 1024).role(Role::Input));
    graph.tensor(TensorSpec::sized(HOSTILE, 4096));
    graph.tensor(TensorSpec::sized("y", 2048).role(Role::Output));
    graph.kernel(
        KernelSpec::new("first")
            .op(HOSTILE)
            .module("net/layer.1/conv/deep")
            .inputs(["x"])
            .outputs([HOSTILE]),
    );
    graph.kernel(
        KernelSpec::new("second")
            .op("Relu")
            .module("net/head")
            .inputs([HOSTILE])
            .outputs(["y"]),
    );
    let graph = graph.build().unwrap();
    let plan = plan(
        &graph,
        Rules::new().with_profile(Profile::Exact),
        &Search::new(),
    )
    .unwrap();
    Report::of_plan(HOSTILE, &graph, &plan).capacity(8192)
}

/// Opens the page, runs the body of a function in it, and returns that function's result.
fn in_browser(report: &Report, script: &str) -> Value {
    let browser = std::env::var_os("NPUMEM_CHROMIUM").expect("NPUMEM_CHROMIUM is set");
    let folder = tempfile::tempdir().unwrap();
    let helpers = "const rows = (id) => [...element(id).rows].slice(1).map((row) => [...row.cells].map((cell) => cell.textContent));
        const at = (time, address) => { const box = chart.getBoundingClientRect();
            return { clientX: box.left + MARGIN.left + toX(time), clientY: box.top + MARGIN.top + toY(address) }; };
        const point = (kind, place) => chart.dispatchEvent(new PointerEvent(kind, place));
        const press = (target, key) => target.dispatchEvent(new KeyboardEvent('keydown', { key, bubbles: true }));
        const find = (text) => { Object.assign(element('search'), { value: text }).dispatchEvent(new Event('input')); press(element('search'), 'Enter'); };
        const markedRow = () => element('alive').querySelector('[aria-current=true] button').textContent;";
    let probe = format!(
        "<script>{helpers} let result; try {{ result = (() => {{ {script} }})(); }} catch (error) {{ result = String(error); }}
        document.documentElement.textContent = '@@' + encodeURIComponent(JSON.stringify(result)) + '@@';</script>"
    );
    let file = folder.path().join("page.html");
    std::fs::write(&file, page(report) + &probe).unwrap();
    let mut command = Command::new(browser);
    command.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    command.args([
        "--disable-component-update",
        "--disable-sync",
        "--window-size=1200,800",
        "--dump-dom",
    ]);
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::uid(&file.metadata().unwrap()) == 0 {
        command.arg("--no-sandbox");
    }
    let output = command
        .arg(format!(
            "--user-data-dir={}",
            folder.path().join("profile").display()
        ))
        .arg(&file)
        .output()
        .unwrap();
    let dom = String::from_utf8_lossy(&output.stdout);
    let encoded = dom
        .split("@@")
        .nth(1)
        .unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    let mut parts = encoded.split('%');
    let mut text = parts.next().unwrap().as_bytes().to_vec();
    parts.for_each(|part| {
        text.extend(
            [u8::from_str_radix(&part[..2], 16).unwrap()]
                .iter()
                .chain(&part.as_bytes()[2..]),
        )
    });
    serde_json::from_slice(&text).unwrap()
}

#[test]
fn the_page_is_self_contained_and_names_cannot_end_its_data() {
    let page = page(&graph_report());
    assert_eq!(page.matches("</script>").count(), 2);
    assert!(
        !page.contains("<img")
            && !page.contains("<!--")
            && !page.contains("http://")
            && !page.contains("https://")
    );
    let data = page
        .split_once("application/json\">")
        .unwrap()
        .1
        .split_once("</script>")
        .unwrap()
        .0;
    assert_eq!(
        serde_json::from_str::<Value>(data).unwrap()["blocks"]["name"],
        json!(["x", HOSTILE, "y"])
    );
}

#[test]
#[ignore = "needs Chromium, named by NPUMEM_CHROMIUM"]
fn tables_hover_and_search_show_the_plan_with_names_as_text_needs_browser() {
    let script = "
        const atPeak = { alive: [...element('alive').querySelectorAll('button')].map((name) => name.textContent), ops: rows('ops')[0], modules: rows('modules').map((row) => row[0]) };
        point('pointermove', at(1.5, blocks.offset[2] + 1024));
        const tip = element('tip').textContent.split('\\n')[0];
        point('pointerdown', at(0.5, 10)); point('pointerup', at(0.5, 10));
        Object.assign(element('search'), { value: 'IMG' }).dispatchEvent(new Event('input'));
        return { ...atPeak, tip, instant: element('instant').textContent, matches: view.matches, images: document.images.length };";
    let seen = in_browser(&graph_report(), script);
    let expected = json!({
        "alive": [HOSTILE, "y", "x"],
        "ops": [HOSTILE, "4 KiB", "57.1%", "4 KiB"],
        "modules": ["net/layer.1/conv", "net/head", "(graph input)"],
        "tip": "y",
        "instant": "At step 0, first: 5 KiB in 2 buffers",
        "matches": [1],
        "images": 0,
    });
    assert_eq!(seen, expected);
}

#[test]
#[ignore = "needs Chromium, named by NPUMEM_CHROMIUM"]
fn one_of_a_hundred_thousand_buffers_can_be_found_and_zoomed_to_needs_browser() {
    let buffers: Vec<Buffer> = (0..100_000)
        .map(|at| Buffer::new(format!("b{at}."), at..at + 100, 512))
        .collect();
    let offsets: Vec<u64> = (0..100_000).map(|at| at % 100 * 512).collect();
    let script = "
        chart.dispatchEvent(new WheelEvent('wheel', { deltaY: -100, ...at(50000, 100) }));
        const zoomed = view.time[0] > 0 && view.time[1] < endTime;
        Object.assign(element('search'), { value: 'b77777.' }).dispatchEvent(new Event('input'));
        element('search').dispatchEvent(new KeyboardEvent('keydown', { key: 'Enter' }));
        drawChart();
        point('pointermove', at(77800, 77 * 512 + 256));
        element('alive').querySelector('.more').click();
        return [zoomed, element('tip').textContent.split('\\n')[0], rows('alive').length];";
    let seen = in_browser(&Report::of_buffers("many", &buffers, &offsets), script);
    assert_eq!(seen, json!([true, "b77777.", 100]));
}

#[test]
#[ignore = "needs Chromium, named by NPUMEM_CHROMIUM"]
fn an_empty_plan_draws_needs_browser() {
    let seen = in_browser(
        &Report::of_buffers("none", &[], &[]),
        "return element('instant').textContent;",
    );
    assert_eq!(seen, "At time 0: 0 B in 0 buffers");
}

#[test]
#[ignore = "needs Chromium, named by NPUMEM_CHROMIUM"]
fn a_kernel_or_a_module_is_found_and_rows_work_by_keyboard_needs_browser() {
    let script = "
        point('pointermove', at(0.5, blocks.offset[0] + 10));
        find('second');
        const byKernel = [element('details').textContent.split('\\n'), markedRow(), element('tip').hidden];
        find('layer.1/conv');
        const byModule = markedRow();
        element('alive').querySelector('button').focus();
        press(document.activeElement, 'ArrowDown');
        document.activeElement.click();
        return [byKernel[0][0], byKernel[0].at(-1), byKernel[1], byKernel[2], byModule, markedRow(), document.activeElement.textContent];";
    let maker = "kernel second, operator Relu, module net/head";
    assert_eq!(
        in_browser(&graph_report(), script),
        json!(["y", maker, "y", true, HOSTILE, "y", "y"])
    );
}

#[test]
#[ignore = "needs Chromium, named by NPUMEM_CHROMIUM"]
fn a_replay_opens_with_its_verdict_at_its_failure_and_shows_waste_and_owners_needs_browser() {
    let buffers = [
        Buffer::new("a", 10..20, 8192),
        Buffer::new("b", 15..40, 1024),
    ];
    let report = Report::of_replay("job", &buffers, &[0, 1 << 20])
        .verdict(false, "Does not fit.")
        .failure(30, "4 GiB was refused.")
        .reserved("reserved", &[(10, 16384)])
        .owners(
            [
                Owner::new("net.py:1"),
                Owner::new("net.py:2").stack([HOSTILE]),
            ],
            [0, 1],
        );
    let script = "return {
        header: document.querySelector('header').innerText.split('\\n').filter(Boolean).slice(1, 3),
        hasPeak: element('facts').textContent.includes('Peak'),
        instant: element('instant').textContent,
        owner: ['summary', 'pre'].map((tag) => element('owners').querySelector(tag).textContent),
    };";
    let expected = json!({
        "header": ["Does not fit.", "4 GiB was refused.Go there"],
        "hasPeak": false,
        "instant": "At time 30: 1 KiB in 1 buffers; 16 KiB reserved (15 KiB unused)",
        "owner": ["net.py:2", HOSTILE],
    });
    assert_eq!(in_browser(&report, script), expected);
}

#[test]
#[ignore = "needs Chromium, named by NPUMEM_CHROMIUM"]
fn the_view_follows_the_cursor_and_returns_to_the_peak_with_whole_labels_needs_browser() {
    let mut buffers: Vec<Buffer> = (0..200)
        .map(|at| Buffer::new(format!("b{at}."), at..at + 1, 512))
        .collect();
    buffers.push(Buffer::new("large", 150..151, 1 << 34));
    let mut offsets = vec![(1 << 34) + 371_712; 200];
    offsets.push(0);
    let script = "
        find('b3.');
        drawChart();
        const labels = addressTicks().map(([, label]) => label);
        const pen = chart.getContext('2d');
        const areWhole = labels.every((label) => pen.measureText(label).width + 6 < MARGIN.left) && new Set(labels).size === labels.length;
        for (let step = 0; step < 40; step++) press(chart, 'ArrowRight');
        const follows = view.time[0] <= view.instant && view.instant < view.time[1] && view.time[1] - view.time[0] < 20;
        element('fullest').click();
        return [areWhole, follows, view.instant, view.address[0], view.address[1] > topBytes];";
    let seen = in_browser(&Report::of_buffers("zoom", &buffers, &offsets), script);
    assert_eq!(seen, json!([true, true, 150, 0, true]));
}
