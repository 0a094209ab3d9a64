import pytest
from pages import matches, rewritten, steps
from reader import ROOT, Reader


def every_step():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        for step in steps(page.read_text(encoding="utf-8")):
            marks = [pytest.mark.xdist_group(page.stem)]
            if step.kind == "skip":
                marks.append(pytest.mark.skip(reason=f"{page.name}:{step.line} {step.detail}"))
            yield pytest.param(page, step, marks=marks, id=f"{page.name}:{step.line}")


@pytest.fixture(scope="module")
def reader_of(pytestconfig):
    readers = {}

    def reader_of(page):
        if page not in readers:
            readers[page] = Reader(page, pytestconfig.getoption("rewrite"))
        return readers[page]

    yield reader_of
    for reader in readers.values():
        reader.close()


@pytest.mark.parametrize(("page", "step"), list(every_step()))
def test_block(reader_of, page, step):
    reader_of(page).follow(step)


def follow(page, text, rewrite=False):
    page.write_text(text)
    reader = Reader(page, rewrite)
    try:
        for step in steps(text):
            reader.follow(step)
    finally:
        reader.close()
    return page.read_text()


@pytest.mark.parametrize(
    ("name", "text"),
    {
        "other_output": "```console\n$ echo 1\n2\n```",
        "more_output": "```console\n$ seq 2\n1\n```",
        "silent_failure": "```console\n$ false\n```",
        "elided_failure": "```console\n$ echo no; false\n...\n```",
        "panic": "```console\n$ echo yes; exit 101\nyes\n...\n```",
        "no_prompt": "```console\necho 1\n```",
        "other_print": "```python\nprint(1)\n```\n\n```text\n2\n```",
        "exception": "```python\nassert False\n```",
        "shell": "```sh\ntrue\n```",
        "rust_not_run": "```rust,no_run\n```",
        "rust_output": "```rust\n```\n\n```text\n1\n```",
        "indented": "    true",
    }.items(),
)
def test_a_wrong_page_fails(tmp_path, name, text):
    with pytest.raises(AssertionError):
        follow(tmp_path / f"{name}.md", text)


def test_blocks_share_files_and_names_and_can_be_rewritten(tmp_path):
    page = (
        "<!-- file: a.txt -->\n```text\n7\n```\n\n```python\nx = int(open('a.txt').read())\n```\n\n"
        "```console\n$ seq \\\n  $(cat a.txt)\n{}\n...\n7\n$ seq 2\n{}\n```\n\n"
        "```python\nprint(x)\n```\n\n```text\n{}\n```\n"
    )
    right = page.format(1, "1\n2", 7)
    assert follow(tmp_path / "rewritten.md", page.format("?", "?", "?"), rewrite=True) == right
    assert follow(tmp_path / "rewritten.md", right) == right


def test_an_elision_within_a_line_stays_there_and_survives_a_rewrite():
    assert matches(["took ... s"], ["took 3 s"])
    assert not matches(["took ... s"], ["took 3", "more s"])
    assert rewritten(["peak 1", "took ... s"], ["peak 2", "took 3 s"]) == ["peak 2", "took ... s"]
