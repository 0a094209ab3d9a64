//! Headless Chromium, which `NPUMEM_CHROMIUM` names. The tests of the command use it too.

use std::process::Command;

use serde_json::Value;

/// Opens the page in a frame `width` pixels wide, runs the body of a function in it, and returns that function's result.
pub(crate) fn run(page: &str, width: u32, script: &str) -> Value {
    let browser = std::env::var_os("NPUMEM_CHROMIUM").expect("NPUMEM_CHROMIUM is set");
    let folder = tempfile::tempdir().unwrap();
    let helpers = "const rows = (id) => [...element(id).rows].slice(1).map((row) => [...row.cells].map((cell) => cell.textContent));
        const at = (time, address) => { const box = chart.getBoundingClientRect();
            return { clientX: box.left + MARGIN.left + toX(time), clientY: box.top + MARGIN.top + toY(address) }; };
        const point = (kind, place) => chart.dispatchEvent(new PointerEvent(kind, place));
        const press = (target, key, shiftKey) => target.dispatchEvent(new KeyboardEvent('keydown', { key, shiftKey, bubbles: true }));
        const find = (text) => { Object.assign(element('search'), { value: text }).dispatchEvent(new Event('input')); press(element('search'), 'Enter'); };
        const markedRow = () => element('alive').querySelector('[aria-current=true] button').textContent;";
    let probe = format!(
        "<script>{helpers} let result; try {{ result = (() => {{ {script} }})(); }} catch (error) {{ result = String(error); }}
        top.document.documentElement.textContent = '@@' + encodeURIComponent(JSON.stringify(result)) + '@@';</script>"
    );
    let file = folder.path().join("page.html");
    // A window cannot be as narrow as a phone.
    let framed = format!("{page}{probe}")
        .replace('&', "&amp;")
        .replace('"', "&quot;");
    let frame = format!(
        "<!doctype html><meta charset=utf-8><iframe width={width} height=700 srcdoc=\"{framed}\"></iframe>"
    );
    std::fs::write(&file, frame).unwrap();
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
