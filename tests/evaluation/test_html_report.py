"""The HTML report, rendered in a headless browser."""

import json
import re
import shutil
import subprocess
from html import unescape
from pathlib import Path

import pytest

# Transcript text that must be displayed literally.
MARKUP = "</script><script>document.title='owned'</script><img/src=x/onerror=alert(1)><!--"
BROWSER_FLAGS = (
    "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run "
    "--disable-background-networking --disable-component-update --disable-sync"
)
# Operates the controls, and replaces the body with the ids that are listed after each step.
INTERACTION_SCRIPT = """
const idsByStep = {};
const recordIds = (step) => {
  idsByStep[step] = [...document.querySelectorAll("h3")].map((h) => h.firstChild.data);
};
const setFilter = (text) => {
  $("filter").value = text;
  $("filter").dispatchEvent(new Event("input"));
};
recordIds("worst");
for (const view of ["fixed", "broken", "all"]) {
  document.querySelector(`[value=${view}]`).click();
  recordIds(view);
}
$("more").click();
recordIds("more");
for (const text of ["DOG ran", "a fog", "speaker:bob", "dog->fog", "<script>", "zebra"]) {
  setFilter(text);
  recordIds(text);
}
document.body.textContent = JSON.stringify(idsByStep);
"""


@pytest.fixture
def report_path(run):
    file_names = ["refs", "old", "<script>new"]
    texts_by_id = {
        "ann-1": ["the cat sat", "the hat sat down", "the cat sat"],
        "ann-2": ["a dog ran", "a dog ran", "a fog ran"],
        f"bob-{MARKUP}": [f"{MARKUP} here", "there", "there"],
        **{f"cy-{index}": ["{ so / oh } it is", "so it is", "oh it is"] for index in range(9)},
    }
    for column, name in enumerate(file_names):
        lines = [f"{utterance_id} {texts[column]}\n" for utterance_id, texts in texts_by_id.items()]
        Path(name).write_text("".join(lines))
    assert run("wer", *file_names, "--normalise", "none", "--html", "page.html").status == 0
    return Path("page.html").absolute()


def render_in_browser(path, fragment=""):
    """Return the DOM of the page at `path`, as HTML, after its scripts have run."""
    browser = shutil.which("chromium")
    if not browser:
        pytest.skip("needs chromium")
    profile_flag = f"--user-data-dir={path.parent / 'profile'}"
    url = path.as_uri() + fragment
    command = [browser, *BROWSER_FLAGS.split(), profile_flag, "--dump-dom", url]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout


def test_report_is_self_contained_and_escapes_transcripts(report_path):
    source = report_path.read_text("utf-8")
    assert source.count("<script") == source.count("</script") == 2
    assert not re.search(r'https?:|url\(|@import|src="|href="(?!#|data:)', source)

    dom = render_in_browser(report_path, "#q=owned")
    utterance_list = dom[dom.index('<div id="list"') : dom.index('<button id="more"')]
    assert utterance_list.count("<article") == 1
    assert "<script" not in utterance_list
    assert "<img" not in dom
    assert f"<h3>bob-{MARKUP}<span>" in unescape(utterance_list)
    assert f"<span>{MARKUP}</span>" in unescape(utterance_list)
    assert "<title>Word error rates</title>" in dom


def test_views_and_filter_select_utterances(report_path):
    # The Content-Security-Policy would block the added script.
    source = re.sub("<meta http-equiv.*", "", report_path.read_text("utf-8"))
    source = source.replace("</body>", f"<script>{INTERACTION_SCRIPT}</script></body>")
    report_path.write_text(source, "utf-8")
    body = re.search(r"<body>(\{.*\})", render_in_browser(report_path))[1]
    ids_by_step = json.loads(unescape(body))
    assert len(ids_by_step.pop("all")) == 8
    assert len(ids_by_step.pop("more")) == 12
    assert ids_by_step == {
        "worst": [f"bob-{MARKUP}", "ann-2"],
        "fixed": ["ann-1"],
        **{step: ["ann-2"] for step in ("broken", "DOG ran", "a fog", "dog->fog")},
        **{step: [f"bob-{MARKUP}"] for step in ("speaker:bob", "<script>")},
        "zebra": [],
    }


def test_report_does_not_overwrite_input_file(run, report_path):
    expected = Path("old").read_text()
    assert "is also an input" in run("wer", "refs", "old", "--html", "old").err
    assert Path("old").read_text() == expected
