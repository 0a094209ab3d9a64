//! The page as text, and in headless Chromium when `NPUMEM_CHROMIUM` names one.

mod browser;

use kernel_graph::{GraphBuilder, KernelSpec, Role, TensorSpec};
use mem_report::{Failure, Holding, Owner, Report};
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

fn in_browser(report: &Report, script: &str) -> Value {
    browser::run(&page(report), 1150, script)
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
        chart.dispatchEvent(new WheelEvent('wheel', { deltaY: -100, ctrlKey: true, ...at(50000, 100) }));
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
fn a_replay_opens_with_its_failure_and_shows_waste_and_owners_needs_browser() {
    let buffers = [
        Buffer::new("a", 10..20, 8192),
        Buffer::new("b", 15..40, 1024),
    ];
    let failure = Failure {
        headline: "4 GiB was refused.".into(),
        ..Failure::default()
    };
    let owner = |name: &str, stack: &[&str]| Owner {
        name: name.into(),
        stack: stack.iter().map(|&it| it.into()).collect(),
        ..Owner::default()
    };
    let held = |owner, bytes, until| Holding {
        owner,
        bytes: Some(bytes),
        until,
    };
    let report = Report::of_replay("job", &buffers, &[Some(0), Some(1 << 20)])
        .verdict(Some(false), "Does not fit.".into(), Vec::new())
        .failure(30, failure)
        .fact("Most live", "9 KiB")
        .reserved("reserved", &[(10, 16384)], None)
        .owners(
            [owner("net.py:1", &[]), owner("net.py:2", &[HOSTILE])],
            [held(0, 8192, 20), held(1, 1024, 40)],
        );
    let script = "return {
        header: document.querySelector('header').innerText.split('\\n').filter(Boolean).slice(1, 3),
        hasPeak: element('facts').textContent.includes('Peak'),
        instant: element('instant').textContent,
        owner: ['summary', 'pre'].map((tag) => element('owners').querySelector(tag).textContent),
    };";
    let expected = json!({
        "header": ["4 GiB was refused.Go there", "Does not fit."],
        "hasPeak": false,
        "instant": "At time 30, where a request failed: 1 KiB in 1 buffers; 16 KiB reserved (15 KiB unused)",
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

fn chain() -> Report {
    let buffers =
        Vec::from_iter((0..1000).map(|at| Buffer::new(format!("b{at}."), at..at + 1, 512)));
    Report::of_buffers("a_long_name_".repeat(9), &buffers, &[0; 1000])
        .lower_bound(512)
        .capacity(600)
}

#[test]
#[ignore = "needs Chromium, named by NPUMEM_CHROMIUM"]
fn keys_take_large_steps_escape_clears_and_the_wheel_scrolls_needs_browser() {
    let script = "
        const instants = [['PageDown'], ['ArrowRight', true], ['PageUp'], ['ArrowLeft']].map((key) => (press(chart, ...key), view.instant));
        const scrolls = (ctrlKey) => chart.dispatchEvent(new WheelEvent('wheel', { deltaY: -100, ctrlKey, cancelable: true, ...at(500, 100) }));
        const wheel = [scrolls(false), view.time[0] > 0, scrolls(true), view.time[0] > 0];
        find('b7.');
        const wasChosen = !element('details').hidden;
        press(element('search'), 'Escape');
        return [instants, wheel, wasChosen, element('details').hidden, element('search').value, view.matches];";
    let expected = json!([
        [101, 202, 101, 100],
        [true, false, false, true],
        true,
        true,
        "",
        null
    ]);
    assert_eq!(in_browser(&chain(), script), expected);
}

#[test]
#[ignore = "needs Chromium, named by NPUMEM_CHROMIUM"]
fn on_a_phone_no_label_covers_the_picture_and_go_there_shows_the_failure_needs_browser() {
    let failure = Failure {
        cause: "Why. ".repeat(400),
        ..Failure::default()
    };
    let script = "
        const labels = [];
        CanvasRenderingContext2D.prototype.fillText = (text, x, y) => labels.push([text, x >= 0 && y >= 0 && y <= frame.height]);
        drawChart();
        const isSeen = () => chart.getBoundingClientRect().bottom < innerHeight;
        const wasSeen = isSeen();
        press(chart, 'Home');
        element('failures').querySelector('button').click();
        return {
            covering: labels.filter(([, isWithin]) => isWithin),
            isMarked: labels.some(([text]) => text === 'out of memory'),
            legend: [...element('legend').children].map((entry) => entry.textContent),
            overflows: document.documentElement.scrollWidth > innerWidth,
            goThere: [wasSeen, isSeen(), view.instant, view.time],
        };";
    let expected = json!({
        "covering": [],
        "isMarked": true,
        "legend": ["live", "lower bound 512 B", "capacity 600 B"],
        "overflows": false,
        "goThere": [false, true, 500, [420, 520]],
    });
    assert_eq!(
        browser::run(&page(&chain().failure(500, failure)), 375, script),
        expected
    );
}
