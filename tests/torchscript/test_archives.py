"""Options, libraries, and what an archive cannot show."""

from typing import Optional

import pytest
import torch
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.main = nn.Linear(2, 2, bias=False)
        self.extra = nn.Linear(2, 2, bias=False)

    def forward(self, x):
        return self.main(x), {"extra": self.extra(x)}


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.token = nn.Parameter(torch.zeros(2))
        self.out = nn.Linear(2, 2, bias=False)

    def forward(self, x, mask: Optional[torch.Tensor] = None):  # noqa: UP045
        if mask is not None:
            x = torch.where(mask, self.token, x)
        return self.out(x)


class TrainsOnly(TwoHeads):
    def forward(self, x):
        return self.main(self.extra(x) if self.training else x)


class Penalty(TwoHeads):
    def forward(self, x):
        (slope,) = torch.autograd.grad([self.main(x).sum()], [x], create_graph=True)
        return self.extra(x), slope


class Raises(TwoHeads):
    def forward(self, x):
        if self.training:
            raise RuntimeError("inference only")
        return self.main(x)


def lacking(report):
    return {each["name"]: each["gradient"] for each in report["parameters"] if each["gradient"] != "always"}


def verdict(report):
    return report["verdicts"]["default"]["result"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], {}),
        (["--loss", "0"], {"extra.weight": "never"}),
        (["--loss", "extra"], {"main.weight": "never"}),
        (["--loss", "[1]['extra']"], {"main.weight": "never"}),
        (["--loss", "0", "--loss", "1"], {}),
    ],
)
def test_loss_picks_outputs(check, save, options, expected):
    (report,), _ = check(save(TwoHeads()), *options)
    assert lacking(report) == expected


def test_an_unknown_loss_lists_the_outputs(check, save):
    (report,), done = check(save(TwoHeads()), "--loss", "logits")
    assert "it returns [0], [1]['extra']" in report["error"]
    assert done.returncode == 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "may_fail"),
        (["--input", "mask"], "ok"),
        (["--input", "mask=4,2:bool"], "ok"),
        (["--input", "mask=None"], "fails"),
        (["--input", "x=4,2"], "fails"),
    ],
)
def test_input_narrows_optional_arguments(check, save, options, expected):
    (report,), _ = check(save(Masked()), *options)
    assert verdict(report) == expected
    assert report["verdicts"]["static_graph"]["result"] == "ok"


@pytest.mark.parametrize(
    ("given", "message"),
    [("masks", "it takes x, mask"), ("x=None", "not Optional"), ("x=big", "expected NAME")],
)
def test_a_wrong_input_is_refused(check, save, given, message):
    (report,), _ = check(save(Masked()), "--input", given)
    assert message in report["error"]


def test_an_archive_saved_for_evaluation_is_judged_in_training(check, save):
    (report,), _ = check(save(TrainsOnly().eval()))
    assert verdict(report) == "ok"


@pytest.mark.parametrize(
    ("model", "reason"), [(Penalty, "runs autograd itself"), (Raises, "raises on every")]
)
def test_giving_up_is_not_clean(check, save, model, reason):
    (report,), done = check(save(model()))
    assert verdict(report) == "unknown"
    assert set(lacking(report).values()) == {"unknown"}
    assert reason in done.stdout
    assert done.returncode == 2


def test_a_traced_archive_says_what_it_lacks(check, save):
    (report,), done = check(save(torch.jit.trace(Masked(), torch.zeros(4, 2))))
    assert lacking(report) == {"token": "never"}
    assert "keeps one path" in done.stdout


def test_a_detection_model_loads_with_its_custom_operators(check, save):
    from torchvision.models.detection import FasterRCNN
    from torchvision.models.detection.anchor_utils import AnchorGenerator

    backbone = nn.Sequential(nn.Conv2d(3, 4, 1))
    backbone.out_channels = 4
    model = FasterRCNN(backbone, 2, rpn_anchor_generator=AnchorGenerator(((32,),), ((1.0,),)))
    archive = save(model)
    (report,), _ = check(archive)
    assert (verdict(report), lacking(report)) == ("ok", {})
    (report,), _ = check(archive, "--loss", "loss_objectness", "--loss", "loss_rpn_box_reg")
    assert set(lacking(report)) == {
        name for name, _ in model.named_parameters() if name.startswith("roi_heads")
    }
