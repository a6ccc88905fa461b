import os
import subprocess
from pathlib import Path

import pytest

from engine import UserError, read_table
from engine.packages import command_for
from engine.runtime import graph_file
from tests.helpers import SCREEN, SCREEN_OPTIONS, engine, write_graph


def test_the_repositorys_graph_is_the_one_that_init_writes(tmp_path):
    engine("init", tmp_path)
    assert (tmp_path / "graph.yaml").read_text() == (Path(__file__).parents[3] / "graph.yaml").read_text()
    assert "exists already" in engine("init", tmp_path, check=False).stderr


@pytest.mark.parametrize("source", ["lsl", "tobii"])
def test_init_writes_a_valid_graph_with_the_screen(tmp_path, source):
    engine("init", tmp_path, "--source", source, *SCREEN_OPTIONS[:-1], "700")
    graph, _ = graph_file.load(tmp_path / "graph.yaml")
    assert (graph.screen.distance_mm, graph.nodes["source"].use) == (700, source)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"fixations": {"use": "ivt", "treshold_deg_s": 3}}, "'fixations'.*'treshold_deg_s'.*mean 'threshold_deg_s'"),
        ({"fixations": {"use": "ivt", "window_s": 20}}, "'fixations'.*'window_s' is 20.*<= 1.*default"),
        ({"dwell": {"preset": "ct"}}, "'dwell'.*'preset' is 'ct'.*cxr, mets"),
        ({"fixations": {"use": "itv"}}, "'fixations'.*'itv'.*Did you mean"),
        ({"fixations": {"use": "nowhere:Node"}}, "'fixations'.*cannot be imported.*beside the graph"),
        ({"fixations": {"use": "pathlib:Path"}}, "'fixations'.*no node"),
        ({"dwell": {"inputs": ["reading"]}}, "'dwell'.*'reading'.*mean 'readings'"),
        ({"dwell": {"inputs": ["label"]}}, "'dwell'.*after its inputs"),
        ({"dwell": {"inputs": ["samples"]}}, "'dwell' takes Scanpath.*Choose from: readings"),
        ({"samples": {"inputs": ["source"]}}, "'samples'.*bypasses the journal"),
        ({"store": {"inputs": ["label", "quality", "mask", "validation"]}}, "'store'.*twice"),
        ({"more": {"use": "quality", "inputs": ["label"]}}, "'more'.*never reach the store"),
        ({"store": {"inputs": ["features", "corrections", "mask", "validation"]}}, "'quality'.*never reach"),
        ({"store": {"use": "publish"}}, "exactly one node with 'use: store'"),
        ({"store": {"process": "../x"}}, "'store'.*'process'"),
    ],
)
def test_an_error_names_the_node_the_setting_and_the_fix(tmp_path, changes, words):
    with pytest.raises(UserError, match=words):
        graph_file.load(write_graph(tmp_path, **changes))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ("nodes: [", "not valid YAML"),
        (graph_file.template("lsl", SCREEN) + "  dwell:\n", "'dwell' appears twice"),
        (graph_file.template("lsl", SCREEN).replace("650", "65"), "distance_mm"),
        ("#" * 70_000, "larger than 64 KiB"),
        ("a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)), "aliases"),
        ("nodes:\n" + "".join(f"  n{n}:\n" for n in range(65)), "'nodes'.*<= 64"),
    ],
    ids=["empty", "syntax", "twice", "centimetres", "huge", "aliases", "nodes"],
)
def test_a_bad_file_is_refused(tmp_path, text, words):
    (tmp_path / "graph.yaml").write_text(text)
    with pytest.raises(UserError, match=words):
        graph_file.load(tmp_path / "graph.yaml")


def test_publishing_beyond_this_machine_is_refused_before_anything_starts(tmp_path):
    done = engine("run", write_graph(tmp_path, "simulated"), "--publish", "tcp://0.0.0.0:5555", check=False)
    assert (done.returncode, "only on this machine" in done.stderr) == (1, True)
    assert not list(tmp_path.glob("study/journals/*"))


def test_a_graph_file_as_people_type_it(tmp_path):
    def load(old, new):
        (tmp_path / "graph.yaml").write_text(graph_file.template("lsl", SCREEN).replace(old, new), "utf-8")
        return graph_file.load(tmp_path / "graph.yaml")[1]

    assert load("  ", "\xa0\xa0") == load(": ", ":\xa0") == load("", "")
    for name in "2027-01-02", "007", "D:\\test":
        assert load("study: study", f"study: {name}").study == name
    for old, new, message in (
        ("distance_mm: 650", "distance_mm: 0650", "0650"),
        ("study: study", r'study: "D:\test"', "single quotes"),
        ("study: study", r'study: "C:\Users"', "single quotes"),
        ("  distance_mm", "\tdistance_mm", "not tabs"),
    ):
        with pytest.raises(UserError, match=message):
            load(old, new)


@pytest.mark.parametrize(
    ("file", "use", "words"),
    [
        ("nodes.py", "nodes:Mine", "'nodes' belongs to an installed package.*my_nodes:Mine"),
        ("json.py", "json:Mine", "'json' belongs to an installed package"),
        ("needy.py", "needy:Mine", "No module named 'absent'.*Correct that in its module"),
    ],
)
def test_the_advice_for_a_module_that_lies_beside_the_graph_is_true(tmp_path, file, use, words):
    (tmp_path / file).write_text("import absent")
    with pytest.raises(UserError, match=words):
        graph_file.load(write_graph(tmp_path, dwell={"use": use}))


def test_commands_are_not_affected_by_a_users_own_nodes_and_models(tmp_path):
    (tmp_path / "nodes.py").write_text("raise SystemExit('the wrong nodes')")
    (tmp_path / "models").mkdir()
    (tmp_path / "models/__init__.py").write_text("from nodes.quality import Quality as Mine")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(Path(__file__).parents[3])])}
    source = {"readings": 2, "speed": 50}
    graph = write_graph(tmp_path, "simulated", source=source, quality={"use": "models:Mine"})
    engine("run", graph, env=environment, cwd=tmp_path)
    engine("report", "study", env=environment, cwd=tmp_path)
    assert len(read_table(tmp_path / "study")) == 2


def test_nor_are_the_programs_that_nodes_start(tmp_path):
    (tmp_path / "nodes.py").write_text("raise SystemExit('the wrong nodes')")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(Path(__file__).parents[3])])}
    assert subprocess.run(command_for("nodes.quality"), env=environment).returncode == 0
