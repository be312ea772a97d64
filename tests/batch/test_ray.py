import os
import sys
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
from PIL import Image

import tfparser
from tests.cli.helpers import get_error_message, invoke_command, run_python_process, save_identity_model
from tfparser.batch import ray_data

# Python imports this in the driver and in each worker.
SITE_CUSTOMIZATION = """
import os, sys

def inject_faults(event, args):
    if event == "open" and str(args[0]).endswith("fatal.npy"):
        os._exit(1)
    # This kills one worker between the writing and the renaming of a result, as a preemption might.
    if event == "os.rename" and str(args[1]).endswith("preempted.png") and not os.path.exists({marker!r}):
        os.mkdir({marker!r})
        os._exit(1)

sys.addaudithook(inject_faults)
"""


def test_local_ray_starts_with_metadata_queries_and_usage_reporting_disabled(monkeypatch):
    def report_environment(*_):
        yield Path("~/ray_bootstrap_config.yaml").expanduser().read_text(), os.environ["RAY_USAGE_STATS_ENABLED"]

    monkeypatch.setattr(ray_data, "_run_job", report_environment)
    monkeypatch.delenv("RAY_USAGE_STATS_ENABLED", raising=False)
    home = Path.home()
    assert list(ray_data.run_on_ray(None, [], "local")) == [("{}", "0")]
    assert Path.home() == home


@pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed")
def test_job_on_ray_survives_worker_crashes_and_reports_every_file(tmp_path):
    os.mkdir("in")
    values = {"a": 0.2, "broken": 0, "clipped": 3, "fatal": 0, "preempted": 0.4, "z": 2}
    for name, value in values.items():
        np.save(f"in/{name}.npy", np.full((1, 4, 4, 3), value, np.float32))
    Path("in/broken.npy").write_text("broken")
    Path("sitecustomize.py").write_text(SITE_CUSTOMIZATION.format(marker=str(tmp_path / "marker")))
    # Without this file, Ray queries the cloud providers' metadata endpoints, even with usage reporting off.
    Path("ray_bootstrap_config.yaml").write_text("{}")
    environment = {
        "HOME": str(tmp_path),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "PYTHONPATH": os.pathsep.join([str(tmp_path), str(Path(tfparser.__file__).parents[1])]),
    }
    model = save_identity_model((None, 4, 4, 3))
    arguments = ("run", model, "in", "-o", "out", "--format", "png", "--backend", "numpy")
    result = run_python_process("-m", "tfparser", *arguments, "--ray", "local", "--batch", 3, **environment)
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    assert "4 of 6 files done" in result.stderr
    assert "broken.npy: it is not a .npy" in result.stderr
    assert "in/fatal.npy: its Ray worker crashed" in result.stderr
    assert "2 files: 100% of the values were clipped" in result.stderr
    assert "deprecated" not in result.stderr
    assert os.path.exists("marker")
    assert not list(Path("out").glob("*.tmp"))
    for name, expected in {"a": 51, "clipped": 255, "preempted": 102, "z": 255}.items():
        np.testing.assert_array_equal(Image.open(f"out/{name}.png"), np.full((4, 4, 3), expected))
    assert "4 of 6 files are already done" in invoke_command(*arguments, "--resume", status=1).stderr


@pytest.fixture
def mock_ray(monkeypatch):
    ray = MagicMock()
    ray.exceptions.RayError = RuntimeError
    ray.cluster_resources.return_value = {"CPU": 1}
    ray.data.from_items.return_value.flat_map.side_effect = RuntimeError("the mock runs nothing")
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setitem(sys.modules, "ray.data", ray.data)
    monkeypatch.setitem(sys.modules, "ray.util.scheduling_strategies", ray.util.scheduling_strategies)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    return ray


def test_actor_pool_is_not_bounded_by_the_initial_cluster_size(mock_ray):
    os.mkdir("in")
    for index in range(100):
        np.save(f"in/{index}.npy", np.ones(1, np.float32))
    assert "the mock runs nothing" in get_error_message("run", save_identity_model((1,)), "in", "--ray", "local")
    assert mock_ray.data.ActorPoolStrategy.call_args.kwargs["max_size"] == 100
    assert mock_ray.data.from_items.call_args.kwargs["override_num_blocks"] == 100


def test_worker_that_cannot_be_scheduled_locally_is_rejected(mock_ray):
    np.save("x.npy", np.ones(1, np.float32))
    assert "--threads is 2, but Ray has 1" in get_error_message(
        "run", save_identity_model((1,)), "x.npy", "--ray", "local", "--threads", 2
    )


def test_log_lines_that_ray_flushes_on_shutdown_go_to_stderr(mock_ray):
    np.save("x.npy", np.ones(1, np.float32))
    mock_ray.shutdown.side_effect = lambda: print("(raylet) A worker died")
    result = invoke_command("run", save_identity_model((1,)), "x.npy", "--ray", "local", "--backend", "numpy", status=1)
    assert "(raylet) A worker died" in result.stderr
    assert result.stdout == ""
