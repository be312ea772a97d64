"""Renders a model's graph as one self-contained, interactive HTML page."""

import base64
import hashlib
import html
import json
import os
from collections.abc import Sequence
from importlib.resources import files
from string import Template

from ..network.support.atomic_file import atomic_write
from .boxes import Box
from .layout import compute_layout
from .scopes import group_by_scope


def write_page(path: str | os.PathLike[str], title: str, boxes: Sequence[Box]) -> None:
    """Write the page for `boxes` to `path`. Names are embedded only as JSON, which the script inserts as text."""
    data = {"boxes": [vars(box) for box in boxes], "scopes": compute_layout(group_by_scope(boxes), boxes)}
    script, style, template = (
        (files(__name__) / f"page.{suffix}").read_text(encoding="utf-8") for suffix in ("js", "css", "html")
    )
    page = Template(template).substitute(
        title=html.escape(title),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )
    with atomic_write(path) as file:
        file.write(page.encode(errors="replace"))
