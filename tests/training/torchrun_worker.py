"""The script that each rank runs in test_distributed.py.

Its argument is a JSON object of command lines by name. It runs them all in one launch, because
starting the processes takes longer than training, and writes what it observed to rank-N.json.
"""

import json
import os
import sys
from pathlib import Path
from unittest.mock import patch

import torch

from asrlm.acoustic.compact.trainer import CtcLearner
from asrlm.cli.main import main
from asrlm.training import loop, optimisation


def run_command(arguments, interrupt_step=None):
    """Return the exit status, a summary of the final weights, and the ids of the clips used."""
    observations = {"clip_ids": []}
    train_step = optimisation.BaseLearner.train_step

    def record_step(learner, batch, rate_factor):
        if learner.step_count == interrupt_step:
            sys.exit("interrupted")
        loss = train_step(learner, batch, rate_factor)
        parameters = learner.network.parameters()
        observations["weight_sums"] = [parameter.sum().item() for parameter in parameters]
        if isinstance(learner, CtcLearner):
            observations["clip_ids"] += [clip.id for clip in batch.clips]
        return loss

    with patch.object(optimisation.BaseLearner, "train_step", record_step):
        try:
            main(arguments)
        except SystemExit as system_exit:
            observations["status"] = system_exit.code
    return observations


if __name__ == "__main__":
    optimisation.select_compute_dtype = lambda device: torch.float32
    loop._CHECKPOINT_SECONDS = 0
    commands = json.loads(sys.argv[1])
    results = {name: run_command(commands[name]) for name in ("lm", "am")}
    for name in ("lm resumed", "am resumed"):
        run_command(commands[name], interrupt_step=5)
        results[name] = run_command(commands[name])
    Path(f"rank-{os.environ['RANK']}.json").write_text(json.dumps(results))
