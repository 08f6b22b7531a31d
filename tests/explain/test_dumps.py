"""Flight Recorder dumps: real ones from Gloo, and ones composed as NCCL writes them."""

import json
import os
import pickle
import shutil
import subprocess
import sys

import pytest

from explain.command import LOGS, explain, explained

DONE = {"state": "completed", "retired": True}
TRANSFER = {"is_p2p": True}


@pytest.mark.parametrize(
    ("folder", "failure", "suspects", "words"),
    [
        ("one_ahead", "hang", [0], "rank 0: in all_reduce #2 of 3 float elements, from /project/record_"),
        ("one_behind", "hang", [1], "rank 1 never issued all_reduce #2"),
        ("one_behind_json", "hang", [1], "rank 1 never issued all_reduce #2"),
        ("other_operation", "collective_mismatch", [2], "rank 2: in barrier #2"),
    ],
)
def test_recorded_dumps(folder, failure, suspects, words):
    report = explained(f"dumps/{folder}")
    assert (report["failure"], report["suspect_ranks"], report["skipped_files"]) == (failure, suspects, [])
    assert words in explain(f"dumps/{folder}")[1]


def test_dumps_of_a_healthy_job_show_nothing():
    status, _, errors = explain("dumps/healthy")
    assert status == 2
    assert "record of ranks 0-2" in errors


def test_the_installed_torchs_own_pickle(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "import torch, torch.distributed as dist\n"
        "dist.init_process_group('gloo', store=dist.HashStore(), rank=0, world_size=1)\n"
        "for name in ('trace_1', 'trace_0'):\n"
        "    dist.all_reduce(torch.ones(2))\n"
        "    open(name, 'wb').write(torch._C._distributed_c10d._dump_fr_trace())\n"
    )
    if not hasattr(pytest.importorskip("torch")._C._distributed_c10d, "_dump_fr_trace"):
        pytest.skip("this torch records only NCCL's collectives")
    variables = os.environ | {"TORCH_FR_BUFFER_SIZE": "10", "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([sys.executable, script], cwd=tmp_path, env=variables, check=True)
    assert f"rank 0: in all_reduce #2 of 2 float elements, from {script}:4" in explained(tmp_path)["notes"]


def entry(number, operation="all_reduce", size=8, group="0", **fields):
    return {
        "collective_seq_id": number,
        "profiling_name": f"nccl:{operation}",
        "process_group": (group, ""),
        "input_sizes": [[size]],
        "output_sizes": [[size]],
        "input_dtypes": ["Float"],
        "state": "scheduled",
        "retired": False,
        "time_created_ns": 2**60,
        "duration_ms": 0.5,
    } | fields


def write(folder, ranks, groups=None, first_record=0, encode=pickle.dumps):
    """`ranks` has each rank's entries, or None where it left no dump."""
    groups = {"0": list(range(len(ranks)))} | (groups or {})
    config = {name: {"name": name, "ranks": str(members)} for name, members in groups.items()}
    for rank, entries in enumerate(ranks):
        if entries is not None:
            records = [each | {"record_id": first_record + index} for index, each in enumerate(entries)]
            dump = {"version": "2.10", "pg_config": config, "entries": records}
            (folder / f"job7_trace_{rank}").write_bytes(encode(dump))
    return folder


FIRST = entry(1, **DONE)
FSDP_FRAMES = [
    {"name": "unshard", "filename": "/venv/site-packages/torch/distributed/fsdp/_flat_param.py", "line": 1},
    {"name": "forward", "filename": "/project/model.py", "line": 30},
    {"name": "main", "filename": "/project/train.py", "line": 7},
]


def at_line(line):
    return [{"name": "main", "filename": "/project/train.py", "line": line}]


PAIRS = {"1": [0, 1], "2": [1, 2]}
CASES = {
    "one of many is behind": ([[FIRST, entry(2)]] * 130 + [[FIRST]], "hang", [130], "ranks 0-129 waited"),
    "of two, the one behind": ([[FIRST, entry(2)], [FIRST]], "hang", [1], "rank 0 got 1 collective ahead"),
    "of two, the one at a line of its own": (
        [
            [entry(1, frames=at_line(5), **DONE), entry(2, frames=at_line(9))],
            [entry(1, frames=at_line(5), **DONE)],
        ],
        "hang",
        [0],
        "rank 1 has no collective from that line",
    ),
    "of two at one line, the one behind": (
        [
            [entry(1, frames=at_line(5), **DONE), entry(2, frames=at_line(5))],
            [entry(1, frames=at_line(5), **DONE)],
        ],
        "hang",
        [1],
        "rank 1 never issued",
    ),
    "a dump without entries": (
        [[entry(1)], [entry(1)], []],
        "hang",
        [2],
        "rank 2 never issued all_reduce #1",
    ),
    "of two, the one without entries": ([[entry(1, frames=at_line(5))], []], "hang", [1], "never issued"),
    "hosts ran past a stuck one": (
        [[entry(1), entry(2)]] * 2 + [[entry(1)]],
        "hang",
        [],
        "#1 did not finish",
    ),
    "a host ran past it into another group": (
        [[entry(1), entry(1, group="1", time_created_ns=2**60 + 1)], [entry(1)], [entry(1)]],
        "hang",
        [],
        "suspect the network",
    ),
    "stuck behind a wait in another group": (
        [[entry(1, group="1", time_created_ns=2**60 - 1), entry(1)], [entry(1)], [entry(1)]],
        "hang",
        [1],
        "rank 1 never issued",
    ),
    "a mismatch that the ranks got past": (
        [[FIRST, entry(2)], [FIRST, entry(2)], [entry(1, size=4, **DONE)]],
        "collective_mismatch",
        [2],
        "rank 2: in all_reduce #1 of 4 float elements",
    ),
    "types differ": ([[entry(1)], [entry(1, input_dtypes=["Half"])]], "collective_mismatch", [], "8 half"),
    "FSDP gathers different layers": (
        [[entry(1, "_all_gather_base", size, frames=FSDP_FRAMES)] for size in (8, 4, 8)],
        "collective_mismatch",
        [1],
        "in FSDP, from /project/model.py:30",
    ),
    "no dump from the stuck rank": ([[entry(1)], None, [entry(1)]], "hang", [1], "left no dump"),
    "all issued it": ([[entry(1)], [entry(1)]], "hang", [], "suspect the network"),
    "late only by waiting elsewhere": (
        [[FIRST, entry(1, group="1")], [FIRST, entry(1, group="2")], [FIRST]],
        "hang",
        [2],
        "rank 2 never issued",
    ),
    "groups in different orders": (
        [[FIRST, entry(1, group="1")], [FIRST, entry(2)], [FIRST, entry(2)]],
        "hang",
        [0],
        "different orders",
    ),
    "a receive": ([[FIRST, entry(1, "recv 0<-1", **TRANSFER)], [FIRST]], "hang", [], "rank 0: in recv 0<-1"),
}


@pytest.mark.parametrize(
    "encode", [pickle.dumps, lambda dump: json.dumps(dump).encode()], ids=["pickle", "json"]
)
@pytest.mark.parametrize("case", CASES)
def test_composed_dumps(tmp_path, case, encode):
    ranks, failure, suspects, words = CASES[case]
    report = explained(write(tmp_path, ranks, PAIRS if len(ranks) == 3 else None, encode=encode))
    assert (report["failure"], report["suspect_ranks"]) == (failure, suspects)
    assert words in "\n".join([report["message"], *report["notes"]])


@pytest.mark.parametrize(
    ("ranks", "first_record"),
    [
        ([[FIRST, entry(2, **DONE)], [FIRST]], 0),
        ([[entry(1, "all_to_all", size, **DONE)] for size in (3, 5)], 0),
        ([[entry(1, input_sizes=[shape], **DONE)] for shape in ([8], [2, 4])], 0),
        ([[FIRST, entry(1, name, **TRANSFER, **DONE)] for name in ("send 0->1", "recv 1<-0")], 0),
        ([[entry(9, group="1", **DONE), entry(50, **DONE)], [entry(49, **DONE), entry(50, **DONE)]], 48),
        ([[entry(1), entry(2, **DONE)]] * 2, 0),
        ([[entry(0, "send 0->1", **TRANSFER), entry(0, "coalesced", **TRANSFER, **DONE)], []], 0),
        (
            [
                [FIRST, entry(1, profiling_name="gloo:barrier", **DONE)],
                [entry(1, profiling_name="gloo:barrier", **DONE), FIRST],
            ],
            0,
        ),
    ],
    ids=[
        "dumped a moment later",
        "uneven by design",
        "reshaped",
        "transfers",
        "overwritten entries",
        "end not seen",
        "batch",
        "two backends",
    ],
)
def test_differences_that_are_no_fault(tmp_path, ranks, first_record):
    status, _, errors = explain(write(tmp_path, ranks, {"1": [0, 1]}, first_record))
    assert status == 2
    assert "record of ranks 0-1" in errors


def test_groups_of_one_name_are_told_apart_by_their_members(tmp_path):
    def write_halves(*sizes):
        write(tmp_path, [[entry(1, size=size, group="1", **DONE)] for size in sizes[:2]], {"1": [0, 1]})
        write(
            tmp_path,
            [None, None, *([entry(1, size=size, group="1", **DONE)] for size in sizes[2:])],
            {"1": [2, 3]},
        )

    write_halves(4, 4, 8, 8)
    assert explain(tmp_path)[0] == 2
    write_halves(4, 4, 8, 6)
    report = explained(tmp_path)
    assert report["failure"] == "collective_mismatch"
    assert not any(note.startswith("ranks 0-1:") for note in report["notes"])


def test_a_log_beside_the_dumps_names_the_death_behind_them(tmp_path):
    write(tmp_path, [[FIRST, entry(2)], [FIRST]])
    (tmp_path / "job.log").write_text("[rank1]: KeyError: 'label'\n")
    report = explained(tmp_path)
    assert (report["failure"], report["suspect_ranks"]) == ("other_error", [1])


def test_dumps_name_the_rank_that_a_log_cannot(tmp_path):
    write(tmp_path, [[FIRST, entry(2)], [FIRST]])
    shutil.copy(LOGS / "nccl/two_groups.log", tmp_path)
    assert explained(tmp_path)["suspect_ranks"] == [1]


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_files_that_are_not_read_are_listed_and_no_pickle_runs(tmp_path):
    write(tmp_path, [[FIRST, entry(2)], [FIRST]])
    whole = (tmp_path / "job7_trace_0").read_bytes()
    files = {
        "trace_2": (pickle.dumps({"pg_config": MakesFolder(tmp_path / "ran")}), "runs no code"),
        "trace_3": (whole[:-20], "pickle is cut short"),
        "trace_4.json": (b'{"pg_config": {', "JSON is cut short"),
        "weights.pkl": (pickle.dumps([1, 2]), "not a Flight Recorder dump"),
        "other_trace_0": (whole, "same rank"),
        "trace": (whole, "gives no rank"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    assert explained(tmp_path)["skipped_files"] == sorted(str(tmp_path / name) for name in files)
    lines = explain(tmp_path)[1].splitlines()
    for name, (_, reason) in files.items():
        assert any(f"{name} (" in line and reason in line for line in lines)
    assert not (tmp_path / "ran").exists()


def test_a_pickle_that_holds_itself_or_doubles_at_each_level(tmp_path):
    frames = []
    frames.append(frames)
    for _ in range(100):
        frames = [frames, frames]
    write(tmp_path, [[entry(1, frames=frames, input_sizes=frames)], [entry(1, "broadcast")]])
    assert explained(tmp_path)["failure"] == "collective_mismatch"


def test_one_dump_on_standard_input(tmp_path):
    dump = (write(tmp_path, [[FIRST, entry(2)]]) / "job7_trace_0").read_bytes()
    assert explained("-", stdin=dump)["message"] == "all_reduce #2 did not finish"
