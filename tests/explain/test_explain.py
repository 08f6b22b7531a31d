"""`ddplint explain` on the logs in fixtures/logs."""

import gzip
import re
import subprocess

import pytest

from explain.command import DDPLINT, LOGS, explain, explained


@pytest.mark.parametrize(
    ("log", "failure", "suspects", "words"),
    [
        ("gloo/unfinished", "unfinished_reduction", [], "the lists agree"),
        (
            "gloo/unfinished_with_names",
            "unfinished_reduction",
            [],
            "2-5 (pooler.bias, pooler.weight, teacher.",
        ),
        ("gloo/unfinished_per_rank", "unfinished_reduction", [], "the lists differ"),
        ("gloo/unfinished_with_find", "unfinished_reduction", [], "find_unused_parameters is already on"),
        ("gloo/unfinished_with_static", "unfinished_reduction", [], "static_graph is on"),
        ("gloo/marked_twice", "marked_twice", [], "index 2 (block.weight)"),
        ("gloo/graph_changed", "graph_changed", [], "replace static_graph"),
        ("gloo/internal_assert", "internal_assert", [], "no_sync"),
        ("gloo/undefined_gradient", "undefined_gradient", [], "sparse"),
        ("gloo/different_counts", "different_models", [], "has inconsistent"),
        ("gloo/different_shapes", "different_models", [], "with sizes [3, 8]"),
        ("gloo/uninitialized", "refused", [], "lazy modules"),
        (
            "gloo/timeout",
            "collective_mismatch",
            [],
            "rank 0: in barrier, from jobs/barrier_on_one_rank.py:12",
        ),
        ("gloo/timeout_slow_rank", "hang", [1], "rank 0: in DDP's reduction in backward"),
        ("gloo/timeout_with_detail", "hang", [1], "did not reach"),
        ("gloo/size_mismatch", "collective_mismatch", [], "20 vs 4"),
        ("gloo/mismatch_with_detail", "collective_mismatch", [], "rank 0: in barrier"),
        ("gloo/out_of_memory", "out_of_memory", [1], "rank 1 ran out of memory"),
        ("gloo/killed", "killed", [1], "rank 1 was ended by a signal"),
        ("nccl/rank_never_arrives", "hang", [2], "never issued collective #812"),
        ("nccl/rank_behind", "hang", [1], "at collective #4410 while others reached #4413"),
        ("nccl/different_operation", "collective_mismatch", [0], "rank 0: in broadcast #57"),
        ("nccl/different_size", "collective_mismatch", [3], "of 3072 elements"),
        ("nccl/no_sequence_numbers", "hang", [0], "ranks 1-3: in allreduce"),
        ("nccl/two_groups", "hang", [], "does not show which rank"),
        ("nccl/desync_report", "hang", [2, 3], "did not reach"),
        ("nccl/out_of_memory_first", "out_of_memory", [1], "rank 1 ran out of memory"),
    ],
)
def test_log_alone(log, failure, suspects, words):
    report = explained(f"{log}.log")
    assert (report["failure"], report["suspect_ranks"]) == (failure, suspects)
    assert words in explain(f"{log}.log")[1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_windows_text_on_standard_input(encoding):
    text = (LOGS / "gloo/unfinished_per_rank.log").read_text().replace("\n", "\r\n")
    ranks = explained("-", stdin=text.encode(encoding))["missing_gradients"]
    assert [(entry["rank"], entry["indices"]) for entry in ranks] == [(0, [2, 3]), (1, [0, 1])]


@pytest.mark.parametrize("layout", ["attempt_0/{}/stderr.log", "job_1234567_rank{}.err", "workerlog.{}"])
def test_folder_takes_ranks_from_file_names(tmp_path, layout):
    text = (LOGS / "gloo/out_of_memory.log").read_text()
    for rank in (0, 1):
        path = tmp_path / layout.format(rank)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(re.findall(rf"^\[rank{rank}\]: (.*\n)", text, re.MULTILINE)))
    (tmp_path / "old.log.gz").write_bytes(gzip.compress(b"text"))
    assert explained(tmp_path)["suspect_ranks"] == [1]
    assert "old.log.gz" in explain(tmp_path)[1]


@pytest.mark.parametrize(
    ("log", "stdin", "words"),
    [
        ("gloo/clean.log", b"", "no DDP error"),
        ("-", b"", "no DDP error"),
        ("-", bytes(range(256)) * 100, "no DDP error"),
        ("-", b"torch.OutOfMemoryError: CUDA out of memory.\n", "a rank ran out of memory"),
        ("-", gzip.compress(b"text", mtime=0), "is compressed"),
        ("absent.log", b"", "cannot read absent.log"),
    ],
    ids=["clean", "empty", "binary", "other failure", "compressed", "absent"],
)
def test_nothing_to_explain(log, stdin, words):
    status, output, errors = explain(log, stdin=stdin)
    assert (status, output) == (2, "")
    assert words in errors


def findings_of(report):
    return report["fit"]["check"]["targets"][0]["findings"]


def test_target_gives_each_index_its_name_and_cause():
    report = explained("gloo/unfinished.log", "jobs/two_causes.py")
    assert [
        tuple(each[key] for key in ("index", "name", "rule")) for each in report["fit"]["parameters"]
    ] == [
        (2, "pooler.weight", "unused-parameter"),
        (3, "pooler.bias", "unused-parameter"),
        (4, "teacher.weight", "detached-parameter"),
        (5, "teacher.bias", "detached-parameter"),
    ]
    assert len(findings_of(report)) == 2
    assert all(finding["help"] for finding in findings_of(report))


FITTING = [
    ("gloo/unfinished_with_names", "two_causes", "default", "unused-parameter"),
    ("gloo/unfinished_per_rank", "expert_per_rank", "default", "conditional-parameter"),
    ("gloo/unfinished_with_find", "ignored_output", "find_unused_parameters", "unused-output"),
    ("gloo/unfinished_with_static", "early_layer", "static_graph", "conditional-parameter"),
    ("gloo/marked_twice", "checkpointed_twice", "default", "checkpoint-reuse"),
    ("gloo/graph_changed", "late_layer", "static_graph", "conditional-parameter"),
    ("gloo/internal_assert", "accumulation", "static_graph", "static-graph-hazard"),
    ("gloo/undefined_gradient", "idle_sparse_table", "find_unused_parameters", "unused-parameter"),
    ("gloo/different_counts", "depth_per_rank", "default", "rejected-parameter"),
    ("gloo/uninitialized", "lazy_layer", "default", "rejected-parameter"),
    ("gloo/timeout", "barrier_on_one_rank", "default", "divergent-collective"),
    ("gloo/size_mismatch", "reduce_on_one_rank", "default", "divergent-collective"),
    ("nccl/rank_never_arrives", "barrier_on_one_rank", "default", "divergent-collective"),
]


@pytest.fixture(scope="module")
def graph_of(tmp_path_factory):
    """A job's graph file, captured once."""
    folder = tmp_path_factory.mktemp("graphs")

    def capture(job):
        graph = folder / f"{job}.json"
        if not graph.exists():
            command = [DDPLINT, "check", f"jobs/{job}.py", "--no-cache", "--save-graph", graph]
            done = subprocess.run(command, cwd=LOGS, capture_output=True, text=True)
            assert graph.exists(), done.stdout + done.stderr
        return graph

    return capture


@pytest.mark.parametrize(("log", "job", "setting", "rule"), FITTING)
def test_target_explains_the_log(graph_of, log, job, setting, rule):
    report = explained(f"{log}.log", graph_of(job))
    assert report["fit"]["check"]["targets"][0]["setting"] == setting
    assert findings_of(report)[0]["rule"] == rule


def test_traceback_confirms_the_suspected_collective(graph_of):
    output = explain("gloo/timeout.log", graph_of("barrier_on_one_rank"))[1]
    assert "ends at a line that the analysis suspects" in output
    assert "if dist.get_rank() == 0:" in output


def missing(indices, names=""):
    heading = "which did not receive grad for rank 0:"
    first = f"Parameters {heading} {names}\n" if names else ""
    return f"{first}Parameter indices {heading} {indices}\n In addition".encode()


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (missing("2 3 4 5 217"), "index 217, but DDP registers 8 parameters"),
        (missing("0 2 3 4 5"), "get a gradient in every step of the target: 0"),
        (missing("2 3"), "the log does not list them: teacher.weight, teacher.bias"),
        (missing("2", "encoder.mask_token"), "does not register for this target: encoder.mask_token"),
        (missing("2", "head.bias"), "different indices for head.bias"),
        (b"Your training graph has changed in this iteration", "does not predict this error"),
    ],
)
def test_log_of_another_model(graph_of, log, words):
    status, output, _ = explain("-", graph_of("two_causes"), stdin=log)
    assert status == 1
    assert "this log does not fit" in output
    assert words in output


@pytest.mark.parametrize(
    "log",
    [
        missing("2 3 ..."),
        missing("2 ...", "module.pooler.weight"),
        missing("2 ...", "_orig_mod.pooler._orig_mod.weight"),
        b"Expected to have finished reduction",
    ],
    ids=["cut short", "wrapped by a trainer", "compiled", "no list"],
)
def test_partial_log_still_fits(graph_of, log):
    rules = {finding["rule"] for finding in findings_of(explained("-", graph_of("two_causes"), stdin=log))}
    assert "unused-parameter" in rules


def test_stall_that_the_target_cannot_cause(graph_of):
    assert (
        explained("nccl/rank_behind.log", graph_of("two_causes"), status=1)["fit"]["outcome"] == "unexplained"
    )


def test_an_error_that_the_analysis_does_not_look_for_contradicts_no_target(graph_of):
    log = b"AssertionError: The parameter 3 has already been reduced"
    assert explained("-", graph_of("accumulation"), stdin=log, status=1)["fit"]["outcome"] == "unexplained"


def test_target_takes_its_options_from_the_configuration(graph_of, tmp_path):
    config = tmp_path / "pyproject.toml"
    config.write_text('[tool.ddplint]\nstatic-graph = true\nignore = ["missed-by-unused-search"]\n')
    arguments = ("gloo/marked_twice.log", graph_of("checkpointed_twice"), "--config", config)
    assert explained(*arguments, status=1)["fit"]["check"]["targets"][0]["setting"] == "static_graph"
    finding = findings_of(explained(*arguments, "--find-unused-parameters"))[0]
    assert finding["rule"] == "missed-by-unused-search"

    config.write_text("[tool.ddplint]\nstatic = true\n")
    status, output, errors = explain(*arguments)
    assert (status, "index 2" in output, "static" in errors) == (2, True, True)


def test_target_may_be_a_script_with_arguments(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "import sys, torch\n"
        "torch.distributed.init_process_group('gloo')\n"
        "model = torch.nn.Linear(2, 2)\n"
        "model.register_parameter(sys.argv[2], torch.nn.Parameter(torch.ones(2)))\n"
        "model = torch.nn.parallel.DistributedDataParallel(model)\n"
        "for _ in range(3):\n"
        "    model(torch.ones(2)).sum().backward()\n"
    )
    report = explained("-", "run", script, "--name", "token", stdin=missing("2"))
    assert report["fit"]["parameters"] == [{"index": 2, "name": "token", "rule": "unused-parameter"}]


def test_broken_target_keeps_the_diagnosis():
    status, output, errors = explain("gloo/unfinished.log", "absent.py")
    assert status == 2
    assert "indices 2-5" in output
    assert "cannot check absent.py" in errors
