"""`ddplint verify` as a user runs it. Targets share commands, since each imports torch twice."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import jsonschema
import pytest

from verify.libraries import ROOT

DDPLINT = Path(sys.executable).with_name("ddplint")
SCHEMA = json.loads((ROOT / "schema/report.schema.json").read_text())
SECOND = ["second.weight", "second.bias"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verify")
    shutil.copy(Path(__file__).with_name("jobs.py"), folder)
    (folder / "scratch").mkdir()
    return folder


def start(folder, *arguments, launcher=(), backend="gloo", steps=3):
    """With a cache, so that a job is analysed once."""
    variables = {name: value for name, value in os.environ.items() if name != "DDPLINT_NO_CACHE"}
    return subprocess.Popen(
        [
            *launcher,
            DDPLINT,
            "verify",
            f"--backend={backend}",
            f"--steps={steps}",
            "--cache-dir=cache",
            *arguments,
        ],
        cwd=folder,
        env=variables | {"TMPDIR": str(folder / "scratch")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def verify(folder, *arguments, **options):
    command = start(folder, "--output-format=json", *arguments, **options)
    output, errors = command.communicate(timeout=600)
    assert output, errors
    report = json.loads(output)
    jsonschema.validate(report, SCHEMA)
    return command.returncode, {each["target"].removeprefix("jobs.py:"): each for each in report["targets"]}


def jobs(*names):
    return [f"jobs.py:{name}" for name in names]


def summary(target):
    return [(seen["outcome"], seen["status"]) for seen in target["observed"].values()]


def source_line(note):
    return Path(note["file"]).read_text().splitlines()[note["line"] - 1].strip()


@pytest.fixture(scope="module")
def predicted(folder):
    names = ("unused_layer", "rare_torch_drop", "rare_python_drop", "late_drop", "logging_on_one_rank")
    more = ("own_wrapper_optimizer_and_cuda", "hidden_layer_on_example_inputs")
    code, targets = verify(folder, "--all-settings", *jobs(*names, *more))
    assert code == 1
    return targets


def test_every_prediction_is_confirmed(predicted):
    outcomes = {name: [outcome for outcome, _ in summary(target)] for name, target in predicted.items()}
    assert outcomes.pop("unused_layer") == ["unfinished_reduction", "ok", "ok"]
    assert set(outcomes.pop("logging_on_one_rank")) == {"collective_mismatch"}
    for name in ("own_wrapper_optimizer_and_cuda", "hidden_layer_on_example_inputs"):
        assert set(outcomes.pop(name)) == {"silent_divergence"}
    for default, find_unused, static in outcomes.values():
        assert (default, find_unused) == ("unfinished_reduction", "ok")
        assert static in ("unfinished_reduction", "graph_changed")
    assert {status for target in predicted.values() for _, status in summary(target)} == {"confirmed"}


@pytest.mark.parametrize("name", ["rare_torch_drop", "rare_python_drop"])
def test_a_rate_of_one_in_a_thousand_shows_in_the_second_step(predicted, name):
    seen = predicted[name]["observed"]["default"]
    assert (seen["step"], seen["steps_run"], seen["replayed"]) == (2, 2, True)
    assert sorted(seen["unused_on_some_ranks"] + seen["unused_on_all_ranks"]) == sorted(SECOND)
    assert not predicted[name]["observed"]["find_unused_parameters"]["replayed"]


def test_a_counter_jumps_to_the_step_that_fails(predicted):
    seen = predicted["late_drop"]["observed"]["default"]
    assert seen["step"] == 5001
    assert seen["steps_run"] < 100


def test_a_mismatch_names_each_ranks_collective_and_line(predicted):
    first, second = predicted["logging_on_one_rank"]["observed"]["default"]["notes"]
    assert first["message"] == "rank 0 waits in step 1 in all_reduce (1 x float32)"
    assert source_line(first).startswith("dist.all_reduce(")
    assert "rank 1 waits in step 1 in DDP's all_reduce for its gradients" in second["message"]


@pytest.fixture(scope="module")
def surprises(folder):
    names = (
        "unforeseen_barrier",
        "unforeseen_cure",
        "killed_rank",
        "out_of_memory",
        "past_the_memory_limit",
        "sleeping_rank",
        "own_error",
    )
    more = ("backward_on_one_rank", "message_taken_in_the_next_step", "missing")
    more += ("falsified_kind", "falsified_line", "falsified_parameters")
    command = start(folder, "--stall-timeout=2", *jobs(*names, *more))
    text = command.communicate(timeout=600)[0]
    assert command.returncode == 2
    return text


def section(surprises, name):
    """From the target's heading to its last line."""
    return surprises.split(f"jobs.py:{name}\n")[1].split("which says nothing about NCCL")[0]


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("unforeseen_barrier", ["CONTRADICTED", 'predicted "runs"; collective_mismatch', "a bug in ddplint"]),
        ("unforeseen_cure", ["CONTRADICTED", 'predicted "fails"; ran 3 steps cleanly', "a bug in ddplint"]),
        ("falsified_kind", ["CONTRADICTED", "silent_divergence", "the prediction was collective_mismatch"]),
        ("falsified_line", ["CONTRADICTED", "collective_mismatch", "for another line", "# predicted"]),
        (
            "falsified_parameters",
            ["CONTRADICTED", "unfinished_reduction", "predicted for `second.weight` too"],
        ),
        ("killed_rank", ["not reached", "rank 1 was killed by signal 9", "could not be run"]),
        ("out_of_memory", ["not reached", "can't allocate memory", "could not be run"]),
        ("past_the_memory_limit", ["not reached", "rank 1 took too much memory; --max-memory"]),
        ("sleeping_rank", ["not reached", "hang in step 1", "rank 1 is idle in step 1", "time.sleep(1000)"]),
        ("own_error", ["not reached", "error: KeyError: 'missing'", "not one of DDP's"]),
        (
            "backward_on_one_rank",
            ["confirmed", "hang in step 1", "rank 0 waits in step 1", "| loss.backward()"],
        ),
        ("message_taken_in_the_next_step", ["confirmed", "cleanly", "2 ranks on the CPU with Gloo"]),
    ],
)
def test_the_text_says_what_happened(surprises, name, phrases):
    text = section(surprises, name)
    assert [phrase for phrase in phrases if phrase not in text] == [], text


def test_a_bad_target_does_not_stop_the_others(surprises):
    assert "error: cannot verify jobs.py:missing: jobs.py has no function `missing`" in surprises


def test_a_fix_is_run_on_copies_and_the_flags_cost_is_measured(folder):
    before = (folder / "jobs.py").read_text()
    code, targets = verify(folder, "--with-fix=freeze", "--measure-find-unused", *jobs("unused_layer"))
    target = targets["unused_layer"]
    assert (code, target["applied_fix"], summary(target)) == (0, "freeze", [("ok", "confirmed")] * 2)
    assert target["observed"]["find_unused_parameters"]["unused_on_all_ranks"] == []
    assert (folder / "jobs.py").read_text() == before
    cost = target["find_unused_cost"]
    low, high = cost["extra_seconds_quartiles"]
    assert cost["steps"] == 12
    assert cost["step_seconds"] > 0
    assert low <= cost["extra_seconds"] <= high


def test_a_fix_that_is_not_offered_is_an_error(folder, predicted):
    code, targets = verify(folder, "--with-fix=nonsense", *jobs("unused_layer"))
    assert code == 2
    assert "no fix named `nonsense` can be applied to it; try find-unused-parameters, freeze" in str(targets)


@pytest.mark.slow
def test_under_torchrun_it_joins_the_job_and_reports_once(folder, predicted):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    code, targets = verify(folder, "--ranks=5", *jobs("rare_torch_drop"), launcher=torchrun)
    assert code == 1
    assert summary(targets["rare_torch_drop"]) == [("unfinished_reduction", "confirmed")]
    assert targets["rare_torch_drop"]["observed"]["default"]["ranks"] == 2


@pytest.mark.slow
def test_a_script_jumps_to_its_late_epoch_and_writes_no_file(folder):
    shutil.copy(ROOT / "fixtures/scripts/plain.py", folder)
    (folder / "old.txt").write_text("kept")
    code, targets = verify(folder, "run", "plain.py", "--fault=late_freeze")
    (target,) = targets.values()
    assert (code, summary(target)) == (1, [("unfinished_reduction", "confirmed")])
    assert target["observed"]["default"]["unused_on_all_ranks"] == ["boxes.weight", "boxes.bias"]
    assert "epochs were cut short" in target["observed"]["default"]["differences"]
    assert (folder / "old.txt").read_text() == "kept"
    assert not (folder / "results").exists()


GROUPS = """
import sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
group = [dist.new_group([0, 1]), dist.new_group([2])][rank // 2]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 2), process_group=group)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(4):
    optimizer.zero_grad()
    model(torch.randn(3, 4)).square().mean().backward()
    optimizer.step()
    if "save" in sys.argv and step == 1:
        print(model.weight)  # raises
"""


def test_a_script_gets_its_own_ranks_and_each_group_its_own_audit(folder):
    (folder / "groups.py").write_text(GROUPS)
    code, targets = verify(folder, "run", "--nproc-per-node=3", "groups.py")
    (target,) = targets.values()
    assert (code, summary(target), target["observed"]["default"]["ranks"]) == (0, [("ok", "confirmed")], 3)


@pytest.mark.slow
def test_a_validation_that_capture_ran_whole_is_run_whole_again(folder):
    shutil.copy(ROOT / "fixtures/launches/evaluations.py", folder)
    code, targets = verify(folder, "run", "evaluations.py", "all_labels", steps=4)
    assert (code, summary(*targets.values())) == (0, [("ok", "confirmed")])


@pytest.fixture
def raising(folder):
    (folder / "pair.py").write_text(
        GROUPS.replace("[dist.new_group([0, 1]), dist.new_group([2])][rank // 2]", "None")
    )


def test_an_error_that_capture_met_is_confirmed_by_its_line(folder, raising):
    code, targets = verify(folder, "--ranks=2", "run", "--nproc-per-node=3", "pair.py", "save")
    (target,) = targets.values()
    assert (code, summary(target)) == (1, [("rejected_call", "confirmed")])
    assert source_line(target["observed"]["default"]["notes"][0]).endswith("# raises")
    assert "it had 2 ranks, not 3" in target["observed"]["default"]["differences"]


FALSIFIED = """
import sys, torch, torch.distributed as dist
from torch.distributed.fsdp import fully_shard
dist.init_process_group("gloo")
rank, is_real, what = dist.get_rank(), "ddplint.verify.rank" in sys.modules, sys.argv[1]
torch.manual_seed(0)
net = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(3)))
net.register_buffer("scratch", torch.zeros(4))
if what == "unit":
    for unit in net:
        fully_shard(unit, mesh=dist.init_device_mesh("cpu", (2,)))
else:
    model = torch.nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for step in range(4):
    x = torch.randn(2, 4)
    ((net[0](x) if what == "unit" else model(x)) * (net.scratch + 1)).sum().backward()
    optimizer.step()
    net.scratch += rank
    if what == "error":
        {}["absent"] if is_real else model.scratch
    if what == "weight" and is_real and rank:
        net[0].bias.data += 1
    if what == "unit" and rank:
        net[1 + is_real](x)
    dist.barrier()
"""


@pytest.mark.parametrize(
    ("what", "predicted", "status"),
    [
        ("error", "fails", "not_reached"),
        pytest.param("weight", "ok", "contradicted", marks=pytest.mark.slow),
        pytest.param("unit", "fails", "contradicted", marks=pytest.mark.slow),
    ],
)
def test_a_script_that_fails_in_another_way_is_not_confirmed(folder, what, predicted, status):
    (folder / "falsified.py").write_text(FALSIFIED)
    _, targets = verify(folder, "run", "falsified.py", what)
    (target,) = targets.values()
    assert target["verdicts"]["default"]["result"] == predicted
    assert target["observed"]["default"]["status"] == status, target["observed"]


@pytest.mark.slow
def test_a_later_launch_is_not_replayed(folder, raising):
    code, targets = verify(folder, "run", "--", "sh", "-c", "torchrun pair.py && torchrun pair.py save")
    assert code == 2
    assert "the prediction is for launch 2 of the 2" in str(targets)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_a_command_that_is_stopped(folder, number):
    def notes():
        return [Path(place, "pids") for place, _, files in os.walk(folder / "scratch") if "pids" in files]

    command = start(folder, "--stall-timeout=600", *jobs("starts_a_daemon"))
    wait_until(notes)
    processes = [Path("/proc", pid) for pid in notes()[0].read_text().split()]
    assert all(process.exists() for process in processes)
    command.send_signal(number)
    assert command.wait(timeout=60) == (2 if number == signal.SIGINT else -number)
    if number == signal.SIGKILL:  # The keeper then cleans up alone.
        wait_until(lambda: not list((folder / "scratch").glob("ddplint-*")))
    assert not any(path.exists() for path in (*processes, *(folder / "scratch").glob("ddplint-*")))


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="there is a GPU")
def test_asking_for_nccl_without_a_gpu_is_a_clear_error(folder, predicted):
    command = start(folder, *jobs("unused_layer"), backend="nccl")
    output, errors = command.communicate(timeout=600)
    assert (command.returncode, output) == (2, "")
    assert "NCCL cannot be used: this torch" in errors
