import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import tfparser
from tests.cli.helpers import DENOISER, run_cli
from tfparser.network.graph.ir import Origin
from tfparser.viewer.boxes import Box
from tfparser.viewer.scopes import Scope, group_by_scope

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
requires_browser = pytest.mark.skipif(not BROWSER, reason="there is no Chromium on the PATH")
BROWSER_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"),
)
# Clicks, searches, pans and zooms, then stores its observations as JSON in the page title.
INTERACTION_SCRIPT = """
const queryAll = (selector) => [...document.querySelectorAll(selector)];
const getBounds = (element) => element.querySelector(".body").getBoundingClientRect();
const observed = { initialCount: queryAll(".body").length };
queryAll(".scope:not(.expanded) > .body")[0].dispatchEvent(new MouseEvent("click"));
observed.expandedCount = queryAll(".body").length;
search.value = QUERY;
search.dispatchEvent(new Event("input"));
search.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
const before = getBounds(queryAll(".selected")[0]);
observed.inView = before.top > 0 && before.bottom < innerHeight && before.left > 0 && before.right < innerWidth;
observed.selected = panel.querySelector("h2").textContent;
canvas.dispatchEvent(new PointerEvent("pointerdown", { clientX: 100, clientY: 100 }));
dispatchEvent(new PointerEvent("pointermove", { clientX: 130, clientY: 100 }));
observed.panned = Math.round(getBounds(queryAll(".selected")[0]).left - before.left);
canvas.dispatchEvent(new WheelEvent("wheel", { deltaY: -200 }));
observed.zoomed = getBounds(queryAll(".selected")[0]).width > before.width;
const allBounds = queryAll("g:not(.expanded):has(> .body)").map(getBounds);
const hasOverlap = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
observed.overlaps = allBounds.filter((a) => allBounds.some((b) => hasOverlap(a, b))).length;
observed.shapes = queryAll(".shape").map((label) => label.textContent);
observed.injected = queryAll("img").length;
document.title = JSON.stringify(observed);
"""


def render_page(path):
    sandbox_flags = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    profile = f"--user-data-dir={Path('profile').absolute()}"
    command = [
        BROWSER,
        *BROWSER_FLAGS,
        *sandbox_flags,
        profile,
        "--window-size=1200,800",
        "--dump-dom",
        Path(path).absolute().as_uri(),
    ]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=True).stdout


def interact_with_page(path, query):
    """Remove the Content-Security-Policy, which would block the test's script and mask an injection, and run it."""
    page = re.sub("<meta http-equiv.*", "", Path(path).read_text())
    script = INTERACTION_SCRIPT.replace("QUERY", json.dumps(query))
    Path("instrumented.html").write_text(page.replace("</body>", f"<script>{script}</script></body>"))
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", render_page("instrumented.html"))[1]))


@requires_browser
def test_page_is_self_contained_and_shows_times():
    run_cli("inspect", DENOISER, "--input", "noisy=1,16,16,3", "--html", "page.html", "--profile")
    assert not re.search(r"https?:|\b(src|href)=", Path("page.html").read_text())
    page = render_page("page.html")
    assert re.search(r'class="shape"[^>]*>f32\[1,16,16,3\]<', page)
    assert re.search(r'class="time"[^>]*>[\d.]+ [µm]s<', page)


@requires_browser
def test_large_graph_is_collapsed_and_names_are_escaped():
    markup_name = "block7/unit3/</script><img src=x onerror=alert(1)><!--<script>$title"
    builder = tfparser.Builder()
    x = skip = builder.input("x", (None, 8))
    for index in range(5000):
        with builder.use_origin(
            Origin(markup_name if index == 730 else f"block{index // 100}/unit{index // 10 % 10}/op{index}", "Op")
        ):
            x = builder.apply("sin", x) if index % 5 < 4 else (skip := builder.plus(x, skip))
    tfparser.Model(builder.build({"y": x}), backend="numpy").save("large.tfnet")
    run_cli("inspect", "large.tfnet", "--html", "page.html")
    observed = interact_with_page("page.html", "onerror")
    assert observed["initialCount"] < observed["expandedCount"] < 100
    assert "f32[?,8]" in observed["shapes"]
    expected = {"selected": markup_name, "inView": True, "panned": 30, "zoomed": True, "overlaps": 0, "injected": 0}
    assert {key: observed[key] for key in expected} == expected


@pytest.mark.parametrize("get_name", [lambda i: f"op{i}", lambda i: "same", lambda i: "a/" * (i % 2000) + "b"])
def test_scope_size_is_bounded_for_any_names(get_name):
    scopes, boxes = [group_by_scope([Box(get_name(index), "Add") for index in range(5000)])], []
    for scope in scopes:
        assert len(scope.children) <= 60
        for child in scope.children:
            (scopes if isinstance(child, Scope) else boxes).append(child)
    assert sorted(boxes) == list(range(5000))
