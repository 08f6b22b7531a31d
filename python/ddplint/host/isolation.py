"""The variables that keep a job from reporting to anyone, and from joining a real run."""

from __future__ import annotations

import os

from ddplint.host import sandbox, slurm

_SCHEDULER_PREFIXES = ("SLURM_", "OMPI_", "PMI_", "PMIX_", "MV2_", "LSB_", "JSM_", "TORCHELASTIC_", "PET_")
_LAUNCHER_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "NODE_RANK", "GROUP_RANK")
_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "COMET_MODE": "DISABLED",
    "COMET_START_ONLINE": "0",
    "CLEARML_OFFLINE_MODE": "1",
    "NEPTUNE_MODE": "debug",
    "SWANLAB_MODE": "disabled",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_XET": "1",
    "MLFLOW_TRACKING_URI": "file:///tmp/ddplint-mlruns",  # In the view, as any other path.
}


def switch_trackers_off() -> None:
    """Before any library is imported. They would only wait for a network that is not there."""
    os.environ.update(_TRACKERS_OFF)


def command_environment() -> dict[str, str]:
    """For a script's command: with Slurm's stand-ins, and without what a scheduler or a launcher left."""
    slurm.provide(commands := sandbox.view() / "commands")
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_SCHEDULER_PREFIXES) and name not in _LAUNCHER_VARIABLES
    }
    return variables | {"PATH": f"{commands}{os.pathsep}{variables.get('PATH', os.defpath)}"}


def caveats() -> list[str]:
    """What the sandbox cannot do on this machine."""
    file = sandbox.view().with_name("no-landlock")
    if not file.exists():
        return []
    return [f"Landlock is not available ({file.read_text()}), so raw system calls could change your files"]
