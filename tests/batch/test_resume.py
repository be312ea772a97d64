import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfparser
from tests.cli.helpers import run_cli, run_python_process, save_identity_model, save_image
from tfparser.io.outputs.result_writer import ResultWriter


def save_inputs(directory, offset=0):
    os.makedirs(directory, exist_ok=True)
    for index in range(4):
        np.save(f"{directory}/{index}.npy", np.float32([index + offset]))


def save_gain_model():
    builder = tfparser.Builder()
    outputs = {f"{name}_out": builder.input(name, (1,), np.float32) for name in ("x", "gain")}
    tfparser.Model(builder.build(outputs), backend="numpy").save("m.tfnet")
    return "m.tfnet"


def resume_job(*arguments):
    """Return the number of results that were kept."""
    stderr = run_cli("run", *arguments, "-o", "out", "--resume").stderr
    return int(next(line for line in stderr.splitlines() if "already done" in line).split()[0])


@pytest.mark.parametrize("final_gain", [1, 2])
def test_resume_after_interrupted_run_with_another_value(monkeypatch, final_gain):
    save_inputs("in")
    arguments, write = (save_gain_model(), "x=in", "--threads", 1), ResultWriter.write_results
    run_cli("run", *arguments, "gain=1", "-o", "out")

    def write_then_interrupt(writer, path, *rest):
        write(writer, path, *rest)
        if path.endswith("1.npz"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(ResultWriter, "write_results", write_then_interrupt)
        run_cli("run", *arguments, "gain=2", "-o", "out", status=130)
    assert resume_job(*arguments, f"gain={final_gain}") == {1: 2, 2: 1}[final_gain]
    assert [np.load(f"out/{index}.npz")["gain_out"] for index in range(4)] == [final_gain] * 4


def test_resume_compares_input_contents():
    save_inputs("monday")
    save_inputs("tuesday", offset=10)
    shutil.copy("monday/0.npy", "tuesday")
    run_cli("run", save_identity_model((1,)), "monday", "-o", "out")
    assert resume_job("identity.tfnet", "tuesday") == 1
    assert [np.load(f"out/{index}.npy") for index in range(4)] == [0, 11, 12, 13]


def test_resume_compares_models():
    save_inputs("in")
    save_identity_model((1,), np.float64, "double.tfnet")
    run_cli("run", save_identity_model((1,)), "in", "-o", "out")
    assert resume_job("double.tfnet", "in") == 0
    assert np.load("out/1.npy").dtype == np.float64


@pytest.mark.parametrize("option", [("--range", "0,255"), ("--size", "2x2"), ("--bgr",), ("--output-range", "0,2")])
def test_resume_compares_options(rng, option):
    save_image("in/a.png", rng)
    arguments = (save_identity_model((1, None, None, 3)), "in", "--format", "png")
    run_cli("run", *arguments, "-o", "out")
    assert resume_job(*arguments, *option) == 0
    assert resume_job(*arguments, *option, "--threads", 1, "--batch", 2) == 1


def test_resume_compares_labels():
    os.mkdir("in")
    np.save("in/a.npy", np.float32([[0, 1]]))
    Path("first.txt").write_text("cat\ndog")
    Path("second.txt").write_text("hen\nfox")
    arguments = (save_identity_model((1, 2)), "in", "--format", "json", "--labels")
    run_cli("run", *arguments, "first.txt", "-o", "out")
    assert resume_job(*arguments, "second.txt") == 0
    assert resume_job(*arguments, "second.txt", "--top", 1) == 0


def test_resume_keeps_the_column_order_of_the_whole_job():
    os.mkdir("in")
    Path("in/a.csv").write_text("age,income\n30,1000\n")
    Path("in/b.csv").write_text("income,age\n2000,40\n")
    run_cli("run", save_identity_model((1, 2)), "in", "-o", "out")
    os.remove("out/b.npy")
    assert resume_job("identity.tfnet", "in") == 1
    assert np.load("out/b.npy").tolist() == [[40, 2000]]


def test_resume_recomputes_a_result_that_was_overwritten():
    save_inputs("in")
    run_cli("run", save_identity_model((1,)), "in", "-o", "out")
    run_cli("run", "identity.tfnet", "9", "-o", "out/2.npy")
    assert resume_job("identity.tfnet", "in") == 3
    assert np.load("out/2.npy") == 2


def test_resume_keeps_results_in_another_process_and_location():
    save_inputs("in")
    run_cli("run", save_identity_model((1,)), "in", "-o", "first")
    os.rename("first", "out")
    shutil.copytree("in", "copy")
    result = run_python_process(
        "-m", "tfparser", "run", "identity.tfnet", "copy", "-o", "./out/", "--backend", "numpy", "--resume"
    )
    assert "4 of 4 files are already done" in result.stderr


def test_manifest_tolerates_a_torn_record_and_stays_bounded():
    save_inputs("in")
    for _ in range(6):
        run_cli("run", save_identity_model((1,)), "in", "-o", "out")
    manifest = Path("out/.tfparser.manifest")
    assert len(manifest.read_text().splitlines()) <= 12
    manifest.write_text("".join(manifest.read_text().splitlines(keepends=True)[:4])[:-9])
    assert resume_job("identity.tfnet", "in") == 3
    assert resume_job("identity.tfnet", "in") == 4
