"""What needs a GPU. These use only unittest and torch, so that `run-on-gpu` needs nothing else.

The tests of the ranks run on Gloo as well, which keeps them in working order.
"""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import torch

from ddplint.verify.auditor import digest, packed
from ddplint.verify.runtime import Runtime
from ddplint.world.placement import FollowModel
from ddplint.world.shared_gpu import gpu_environment
from sandbox.inside import view_alone
from verify import libraries

JOBS = Path(__file__).with_name("jobs.py")
CPU = torch.device("cpu")
needs_gpu = unittest.skipUnless(torch.cuda.is_available(), "no GPU")


def awkward_gradients(device):
    torch.manual_seed(0)
    dtypes = (torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.complex64)
    tensors = [
        torch.randn(size).to(device, dtype) for size in (0, 1, 257, 16385, 300_001) for dtype in dtypes
    ]
    image = torch.randn(2, 3, 4, 5).to(device)
    return [
        *tensors,
        image.to(memory_format=torch.channels_last),
        image[:, 1],
        image.relu().to_sparse(),
        tensors[-4][1:],
    ]


class Packing(unittest.TestCase):
    def test_a_dense_gradient_is_read_where_it_lies(self):
        *_, channels_last, sliced, sparse, _ = awkward_gradients(CPU)
        self.assertEqual(packed(channels_last, CPU).data_ptr(), channels_last.data_ptr())
        audit = Runtime(libraries.CPU).open_cpu(lambda values: None)
        self.assertEqual(
            digest(audit, [sliced, sparse], CPU), digest(audit, [sliced.clone(), sparse.to_dense()], CPU)
        )

    def test_cpu_tensors_follow_a_model_that_was_moved(self):
        """The meta device plays the GPU."""
        model, mode = torch.nn.Linear(4, 4), FollowModel(torch.device("meta"))
        with mode:
            self.assertRaises(RuntimeError, lambda: torch.ones(2) + torch.ones(2, device="meta"))
            mode.place({"module": model})
            loss = torch.nn.functional.mse_loss(model(torch.randn(2, 4)), torch.randn(2, 4))
            loss.backward()
        self.assertTrue(loss.is_meta and model.weight.grad.is_meta)


class OnRanks:
    """The Python side, on plans as the command would write them."""

    backend = ""

    @classmethod
    def setUpClass(cls):
        everywhere = {"site": ["", 0, 0, 0, ""], "low": 0, "high": 0.001, "first_only": False}
        witness = [
            {
                "number": 1,
                "skipped": 0,
                "ranks": [{"seed": 0, "steers": []}, {"seed": 0, "steers": [everywhere]}],
            }
        ]
        runs = {
            "clean": {},
            "unused_layer": {"setting": "find_unused_parameters"},
            "layer_on_one_rank": {"setting": "find_unused_parameters"},
            "hidden_layer_on_example_inputs": {},
            "own_wrapper_optimizer_and_cuda": {},
            "rare_torch_drop": {"witness": witness},
            "backward_on_one_rank": {},
            "logging_on_one_rank": {},
            "killed_rank": {},
        }
        plan = {
            "backend": cls.backend,
            "runs": [
                {"target": f"{JOBS}:{name}", "steps": 3, "timeout": 120, **more}
                for name, more in runs.items()
            ],
        }
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name).resolve()
            (folder / "plan.json").write_text(json.dumps(plan))
            variables = view_alone(folder, libraries.SANDBOX) | {"DDPLINT_LIBRARIES": str(libraries.BUILD)}
            subprocess.run([sys.executable, "-m", "ddplint.verify", folder], env=variables, check=True)
            errors = [path.read_text() for path in folder.glob("*.error")]
            assert not errors, errors
            cls.accounts = {
                name: json.loads((folder / f"{i}.json").read_text()) for i, name in enumerate(runs)
            }

    def account(self, name, end):
        account = self.accounts[name]
        self.assertEqual((account["end"], account["backend"]), (end, self.backend), account)
        return account

    def findings(self, name):
        audits = self.account(name, "finished")["audits"]
        self.assertEqual([audit["step"] for audit in audits], [1, 2, 3])
        kinds = ("differs", "unused_somewhere", "unused_everywhere")
        return {kind: sorted(audits[0][kind]) for kind in kinds if any(audit[kind] for audit in audits)}

    def test_a_clean_job_has_no_findings(self):
        self.assertEqual(self.findings("clean"), {})

    def test_the_audit_names_unused_parameters(self):
        second = ["second.bias", "second.weight"]
        self.assertEqual(self.findings("unused_layer"), {"unused_everywhere": second})
        self.assertEqual(self.findings("layer_on_one_rank"), {"unused_somewhere": second})

    def test_the_audit_names_gradients_that_differ(self):
        hidden = ["layers[0].bias", "layers[0].weight"]
        self.assertEqual(self.findings("hidden_layer_on_example_inputs"), {"differs": hidden})
        outside = ["parameter of shape [] outside the model"]
        self.assertEqual(self.findings("own_wrapper_optimizer_and_cuda"), {"differs": outside})

    def test_a_steered_draw_makes_ddp_raise(self):
        rank = self.account("rare_torch_drop", "stopped")["ranks"][1]
        self.assertIn("Expected to have finished reduction", rank["raised"]["message"])
        self.assertEqual(rank["step"], 2)

    def test_a_hang_has_its_collective_and_line(self):
        account = self.accounts["backward_on_one_rank"]
        self.assertIn(account["end"], ("abandoned", "mismatch"), account)
        collective = account["parting"][0]["collective"]
        self.assertEqual((collective["operation"], collective["purpose"]), ("all_reduce", "gradients"))
        self.assertEqual(collective["places"][0]["text"], "loss.backward()")

    def test_a_mismatch_has_both_collectives(self):
        ranks = self.account("logging_on_one_rank", "mismatch")["ranks"]
        self.assertEqual([rank["collective"]["payload"] for rank in ranks], ["1 x float32", "20 x float32"])

    def test_a_killed_rank_ends_the_run(self):
        self.assertEqual(self.account("killed_rank", "stopped")["ranks"][1]["died"]["signal"], 9)


class OnGloo(OnRanks, unittest.TestCase):
    backend = "gloo"


@needs_gpu
class OnNccl(OnRanks, unittest.TestCase):
    backend = "nccl"


@needs_gpu
class Communicator(unittest.TestCase):
    def test_the_kernel_the_all_reduce_and_the_abort(self):
        gpus, unique = torch.cuda.device_count(), ""
        ranks = []
        for rank in range(2):
            variables = {"LOCAL_RANK": str(rank), "NCCL_SOCKET_IFNAME": "lo"} | gpu_environment(rank, 2, gpus)
            command = [sys.executable, "-m", "verify.gpu_rank", str(rank), unique]
            ranks.append(
                subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True)
            )
            self.addCleanup(ranks[-1].communicate)  # Cleanups run in reverse.
            self.addCleanup(ranks[-1].kill)
            unique = unique or next(line[3:].strip() for line in ranks[0].stdout if line.startswith("id "))
        self.assertEqual(ranks[0].wait(timeout=180), 0)
        self.assertIn("aborted: ncclAllReduce did not finish", ranks[0].stdout.read())
