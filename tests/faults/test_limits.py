"""Graphs on both sides of docs/limits.md, under a cap on memory and processor time."""

import json
import os

from linter.project import COMMAND

CAPPED = ("prlimit", f"--as={2 << 30}", "--cpu=120")


def execution(used, length=0):
    """One operation on all the parameters in `used`, and a chain after it up to `length` nodes."""
    nodes = [*used, list(range(len(used)))]
    nodes += ([last] for last in range(len(nodes) - 1, length - 1))
    end = len(nodes) - 1
    events = [{"type": "forward", "outputs": [{"node": end}]}, {"type": "run", "roots": [end]}]
    return {"nodes": nodes, "events": events}


def save(scene, parameters, executions, steps, **tables):
    graph = {
        "format": "ddplint-graph",
        "version": 1,
        "parameters": [{"name": f"p{index}"} for index in range(parameters)],
        "wrappers": [{"parameters": list(range(parameters))}],
        "executions": executions,
        "steps": steps,
        "starts": [[0, 0]],
    }
    scene.write("graph.json", json.dumps(graph | tables))


def save_states(scene, count, strides):
    """A sound job in which each rank moves by any of `strides` among `count` states."""
    steps = [
        {"execution": 0, "before": at, "after": (at + by) % count} for at in range(count) for by in strides
    ]
    save(scene, 1, [execution([0])], steps)


def capped_report(scene):
    done = scene.start(*CAPPED, COMMAND, "check", "graph.json", "--output-format", "json")
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)["targets"][0]


def test_a_million_nodes(scene):
    save(scene, 1001, [execution(range(1000), 1_000_000)], [{"execution": 0}])
    code, report = capped_report(scene)
    assert (code, report["findings"][0]["parameters"]) == (1, ["p1000"])

    said = scene.refusal("check", "graph.json", prefix=("prlimit", f"--as={48 << 20}"))
    assert said == "error: ddplint ran out of memory\n"


def test_a_thousand_independent_branches(scene):
    """Each can skip its own parameter, and the last execution skips none."""
    count = 1000
    save(
        scene,
        count,
        [execution([each for each in range(count) if each != skipped]) for skipped in range(count + 1)],
        [{"execution": index, "choices": [{"site": index}]} for index in range(count + 1)],
        files=[{"path": "job.py"}],
        frames=[{"file": 0, "line": index + 1} for index in range(count + 1)],
        stacks=[[index] for index in range(count + 1)],
    )
    code, report = capped_report(scene)
    assert (code, [each["result"] for each in report["verdicts"].values()]) == (
        1,
        ["may_fail", "ok", "may_fail"],
    )
    assert {each["gradient"] for each in report["parameters"]} == {"sometimes"}


def test_too_many_states_are_unknown(scene):
    save_states(scene, 1000, (0, 1))
    code, report = capped_report(scene)
    assert (code, report["verdicts"]["default"]["result"]) == (2, "unknown")


def test_an_analysis_past_its_time_or_memory_is_refused(scene):
    save_states(scene, 300, range(300))
    assert "in time; --timeout" in scene.refusal("check", "graph.json", "--timeout", "1", prefix=CAPPED)
    assert "; --max-memory" in scene.refusal("check", "graph.json", "--max-memory", "4M", prefix=CAPPED)


def test_a_file_past_the_limit_is_not_read(scene):
    huge = scene.write("../huge.json", "")
    os.truncate(huge, (1 << 30) + 1)
    assert "larger than the limit of 1 GiB" in scene.refusal("check", huge, prefix=CAPPED)
