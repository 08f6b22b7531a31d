"""Runs that are far too long or too wide to be run step by step."""

import pytest

from check.running import FIXTURES, results, shown_lines
from script.running import run

LAUNCHES = FIXTURES / "launches"


def test_a_schedule_is_found_however_it_is_spelled(tmp_path):
    _, report = run(LAUNCHES / "schedules.py", cwd=tmp_path)
    assert results(report)[1] == "ok"
    assert report["coverage"]["ended"]
    always = [each["name"] for each in report["parameters"] if each["gradient"] != "sometimes"]
    assert always == ["layers.never_left_out.weight"]


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        ("list", "uneven"),
        ("generator", "uneven"),
        pytest.param("workers", "uneven", marks=pytest.mark.slow),
        pytest.param("persistent", "late", marks=pytest.mark.slow),
        ("range", "late"),
    ],
)
def test_the_end_of_an_epoch_is_crossed_whatever_the_loop_iterates(kind, fault, tmp_path):
    code, report = run(LAUNCHES / "loaders.py", kind, fault, cwd=tmp_path)
    assert (code, results(report)[0]) == (1, "fails")
    assert shown_lines(report["findings"][0])[0].endswith(f"# {fault}")


@pytest.mark.parametrize(
    ("loop", "step", "result"),
    [
        ("derived", 15_111, "fails"),
        pytest.param("derived_sliced", 15_111, "fails", marks=pytest.mark.slow),
        pytest.param("derived_sliced", 23_000, "ok", marks=pytest.mark.slow),
        ("derived_part", 15_111, "fails"),
        pytest.param("derived_part", 19_000, "ok", marks=pytest.mark.slow),
        pytest.param("while_epochs", 15_111, "fails", marks=pytest.mark.slow),
        ("while_epochs", 23_000, "ok"),
        pytest.param("while_patient", 15_111, "fails", marks=pytest.mark.slow),
        pytest.param("derived", 23_000, "ok", marks=pytest.mark.slow),
        pytest.param("while_steps", 15_111, "fails", marks=pytest.mark.slow),
        pytest.param("while_steps", 23_000, "ok", marks=pytest.mark.slow),
    ],
)
def test_a_late_step_is_visited_if_the_launch_gets_so_far(loop, step, result, tmp_path):
    _, report = run(LAUNCHES / "late_steps.py", loop, step, cwd=tmp_path)
    assert results(report)[0] == result
    if result == "ok":
        assert report["coverage"]["epochs"] == 90
    else:
        assert report["verdicts"]["default"]["step"] == step + 2
        assert shown_lines(report["findings"][0])[0].endswith("# late")


@pytest.mark.parametrize(
    "fault",
    [
        "batches",
        "stream",
        "samples",
        pytest.param("streamed_samples", marks=pytest.mark.slow),
        "middle",
        "own_count",
        "own_limit",
        pytest.param("beyond", marks=pytest.mark.slow),
        "window",
        "uneven_count",
    ],
)
def test_a_validation_that_is_cut_short_still_differs_by_rank(fault, tmp_path):
    _, report = run(LAUNCHES / "evaluations.py", fault, cwd=tmp_path)
    assert results(report)[0] == "fails"


@pytest.mark.parametrize("use", ["none", "looks_back"])
def test_cutting_a_validation_short_causes_no_failure(use, tmp_path):
    code, report = run(LAUNCHES / "evaluations.py", use, cwd=tmp_path)
    assert (code, results(report)[0]) == (0, "ok")


def test_an_error_that_a_whole_validation_has_too_is_reported_with_its_real_sizes(tmp_path):
    code, report = run(LAUNCHES / "evaluations.py", "wrong_labels", cwd=tmp_path)
    assert code != 0
    assert "(1202) must match the size of tensor b (1201)" in str(report)


@pytest.mark.parametrize(
    ("data", "test", "expected"),
    [
        ("rows", "uneven_count", (2, "unknown")),
        ("stream", "index", (1, "fails")),
        pytest.param("stream", "count", (1, "fails"), marks=pytest.mark.slow),
        ("stream", "late_index", (2, "unknown")),
        pytest.param("rows", "listed_index", (1, "fails"), marks=pytest.mark.slow),
        pytest.param("rows", "meter_total", (1, "fails"), marks=pytest.mark.slow),
        ("rows", "meter_full", (1, "fails")),
        ("stream", "none", (0, "ok")),
    ],
)
def test_a_costly_validation_is_clean_only_if_its_counts_were_followed(data, test, expected, tmp_path):
    code, report = run(LAUNCHES / "costly_evaluation.py", data, test, cwd=tmp_path)
    assert (code, results(report)[0]) == expected


LATE_EVALUATION = """
import sys, torch, torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
rows = range(3_000_000)
for step in range(1, 100_000):
    model(torch.randn(4, 4)).sum().backward()
    optimizer.step()
    if step % int(sys.argv[1]) == 0:
        with torch.no_grad():
            scores = [model.module(torch.ones(4) * x) for x in torch.utils.data.DataLoader(rows)]
    if step == 90_000:
        assert len(scores) == len(rows)
        if dist.get_rank() == 0:
            dist.barrier()
"""


@pytest.mark.parametrize("period", [90_000, 30_000])
def test_what_follows_an_evaluation_that_can_be_neither_cut_nor_run_whole_is_not_clean(period, tmp_path):
    (tmp_path / "train.py").write_text(LATE_EVALUATION)
    code, report = run("train.py", period, cwd=tmp_path)
    assert (code, results(report)[0]) == (2, "unknown")
    assert "too costly to run whole" in str(report)


CHECK_THAT_JUMPS_BREAK = """
import torch, torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
log = ""
for step in range(100_000):
    model(torch.randn(4, 4)).sum().backward()
    optimizer.step()
    if step in (1, 50_000):
        with torch.no_grad():
            for x in torch.utils.data.DataLoader(range(3_000_000)):
                model.module(torch.ones(4) * x)
        if len(log) != step:
            raise ValueError("steps were lost")
    log += "."
"""


def test_a_cut_is_not_blamed_for_a_check_that_has_passed_after_one(tmp_path):
    (tmp_path / "train.py").write_text(CHECK_THAT_JUMPS_BREAK)
    code, report = run("train.py", cwd=tmp_path)
    assert (code, results(report)[0]) == (0, "ok")
    assert "steps were lost" in str(report)


CHECKED_END = """
import torch, torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
log = ""
for step in range(1_000_000):
    model(torch.randn(4, 4)).sum().backward()
    optimizer.step()
    log += "."
assert len(log) == 1_000_000
if dist.get_rank() == 0:
    dist.barrier()
"""


def test_an_end_that_no_pass_gets_to_is_not_clean(tmp_path):
    (tmp_path / "train.py").write_text(CHECKED_END)
    code, report = run("train.py", cwd=tmp_path)
    assert (code, results(report)[0]) == (2, "unknown")
    assert "check with a shorter run" in str(report)


RARE_BATCH = """
import sys, torch, torch.distributed as dist

dist.init_process_group("gloo")
rank, length = dist.get_rank(), int(sys.argv[1])


class Pairs(torch.utils.data.Dataset):
    def __len__(self):
        return length

    def __getitem__(self, index):
        text = {"text": torch.randn(4).tanh().abs()}
        return text if (rank, index) == (1, length - 50) else text | {"image": torch.randn(4)}


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.text, self.image = torch.nn.Linear(4, 2), torch.nn.Linear(4, 2)

    def forward(self, text, image=None):
        return self.text(text) if image is None else self.text(text) + self.image(image)


model = torch.nn.parallel.DistributedDataParallel(Net())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    for batch in torch.utils.data.DataLoader(Pairs()):
        model(**batch).sum().backward()
        optimizer.step()
"""


def test_an_odd_batch_is_found_far_into_the_epoch(tmp_path):
    (tmp_path / "train.py").write_text(RARE_BATCH)
    code, report = run("train.py", 2000, cwd=tmp_path)
    assert (code, report["findings"][0]["parameters"]) == (1, ["image.weight", "image.bias"])


def test_a_sample_that_cannot_be_loaded_far_into_the_epoch_is_not_clean(tmp_path):
    (tmp_path / "train.py").write_text(RARE_BATCH.replace("return text if", "return text['label'] if"))
    code, report = run("train.py", 2000, cwd=tmp_path)
    assert code != 0
    assert "KeyError" in str(report)


def test_the_report_says_when_not_every_batch_was_looked_at(tmp_path):
    (tmp_path / "train.py").write_text(RARE_BATCH)
    _, report = run("train.py", 100_000, cwd=tmp_path)
    assert any("batches were looked through" in each["message"] for each in report["caveats"])


HELPER = """
import os, subprocess, sys, torch, torch.distributed as dist

dist.init_process_group("gloo")
asked = subprocess.run([sys.executable, "-c", "print(4)"], env=dict(os.environ), capture_output=True)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(int(asked.stdout), 2))
for _ in range(3):
    model(torch.ones(4)).sum().backward()
"""


def test_a_large_launch_runs_its_last_rank_and_the_first_of_its_second_node(tmp_path):
    (tmp_path / "train.py").write_text(HELPER)
    _, report = run("--nnodes=3", "--nproc-per-node=8", "train.py", cwd=tmp_path)
    assert report["coverage"]["ranks_run"] == [0, 1, 8, 23]


def test_a_helper_that_any_rank_starts_really_runs(tmp_path):
    (tmp_path / "train.py").write_text(HELPER)
    code, report = run("train.py", cwd=tmp_path)
    assert (code, results(report)[0]) == (0, "ok")


@pytest.mark.slow
def test_even_streams_are_clean_to_the_last_epoch(tmp_path):
    code, report = run(LAUNCHES / "loaders.py", "workers", cwd=tmp_path)
    assert (code, results(report)[0]) == (0, "ok")
    assert (report["coverage"]["epochs"], report["coverage"]["ended"]) == (90, True)


@pytest.mark.parametrize(
    ("fault", "launch", "cause"),
    [
        ("one_rank", "--nnodes=128 --nproc-per-node=8", "the rank"),
        pytest.param("one_node", "--nnodes=2 --nproc-per-node=8", "the rank", marks=pytest.mark.slow),
        ("own_clock", "", "own clock"),
        pytest.param("early_stop", "", "", marks=pytest.mark.slow),
        ("idle_expert", "", "the data"),
        pytest.param("prefix", "", "raised", marks=pytest.mark.slow),
    ],
)
def test_a_fault_is_found_with_its_line_and_its_cause(fault, launch, cause, tmp_path):
    code, report = run(*launch.split(), LAUNCHES / "faults.py", fault, cwd=tmp_path)
    finding = report["findings"][0]
    assert code == 1
    assert results(report)[0] in ("fails", "may_fail")
    assert shown_lines(finding)[0].endswith(f"# {fault}")
    assert cause in finding["location"]["message"]


@pytest.mark.slow
def test_the_sound_form_is_clean_on_many_ranks(tmp_path):
    code, report = run("--nnodes=128", "--nproc-per-node=8", LAUNCHES / "faults.py", "none", cwd=tmp_path)
    assert (code, results(report)[0]) == (0, "ok")
    assert (report["coverage"]["ranks"], report["coverage"]["ended"]) == (1024, True)


TWO_PHASES = """
import sys, torch, torch.distributed as dist

def train(rank, phase):
    dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=rank, world_size=2)
    net = torch.nn.Linear(2, 2)
    if phase == "second":
        net.load_state_dict(torch.load("first.pt"))
        net.spare = torch.nn.Linear(2, 2)  # second
    model = torch.nn.parallel.DistributedDataParallel(net)
    for _ in range(3):
        model(torch.ones(2)).sum().backward()
    if rank == 0:
        torch.save(net.state_dict(), f"{phase}.pt")

if sys.argv[1:]:
    import os
    train(int(os.environ["RANK"]), sys.argv[1])
else:
    for phase in ("first", "second"):
        torch.multiprocessing.spawn(train, (phase,), nprocs=2)
"""


@pytest.mark.parametrize(
    "command", ["python train.py", "torchrun train.py first && torchrun train.py second"]
)
def test_a_second_launch_is_checked_with_the_files_of_the_first(command, tmp_path):
    (tmp_path / "train.py").write_text(TWO_PHASES)
    code, report = run("--", "sh", "-c", command, cwd=tmp_path)
    assert (code, report["coverage"]["launch"]) == (1, 2)
    assert shown_lines(report["findings"][0])[0].endswith("# second")


def test_a_command_that_breaks_off_between_two_launches_is_not_clean(tmp_path):
    (tmp_path / "train.py").write_text(TWO_PHASES)
    command = "torchrun train.py first && false && torchrun train.py second"
    code, report = run("--", "sh", "-c", command, cwd=tmp_path)
    assert (code, results(report)[0]) == (2, "unknown")


ONE_RANK = """
import torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
"""


@pytest.mark.parametrize(
    "command",
    [
        "torchrun train.py first && python -I other.py",
        pytest.param("python - < other.py && torchrun train.py first", marks=pytest.mark.slow),
        pytest.param('env -i "$(command -v python)" other.py', marks=pytest.mark.slow),
    ],
)
def test_a_launch_that_cannot_be_followed_is_not_clean(command, tmp_path):
    (tmp_path / "train.py").write_text(TWO_PHASES)
    (tmp_path / "other.py").write_text(ONE_RANK)
    code, report = run("--", "sh", "-c", command, cwd=tmp_path)
    assert code == 2
    assert "could not follow" in str(report)


@pytest.mark.slow
def test_ranks_are_followed_though_their_torchrun_is_not(tmp_path):
    (tmp_path / "train.py").write_text(TWO_PHASES)
    command = "python", "-I", "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    code, report = run("--", *command, "train.py", "first", cwd=tmp_path)
    assert (code, results(report)[0]) == (0, "ok")


QUEUE = """
import torch, torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
queue, position = torch.zeros(4096, 2), 0
for step in range(100_000):
    model(torch.randn(4, 2)).sum().backward()
    optimizer.step()
    queue[position : position + 4] = torch.ones(4, 2)
    position = (position + 4) % 4096
"""


def test_a_position_in_a_queue_wraps_in_a_jump(tmp_path):
    (tmp_path / "train.py").write_text(QUEUE)
    code, report = run("train.py", cwd=tmp_path)
    assert (code, results(report)[0], report["coverage"]["ended"]) == (0, "ok", True)
