"""Usage: FOLDER STEPS PAUSE. Transformers' Trainer with its defaults, on a tiny GPT-2."""

import sys
import time
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

folder, steps, pause = Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])


class Witness(TrainerCallback):
    """Writes down the truth, and prints nothing."""

    def on_step_begin(self, args, state, control, **_):
        time.sleep(pause)

    def on_step_end(self, args, state, control, **_):
        losses = [entry["loss"] for entry in state.log_history if "loss" in entry]
        with (folder / "steps").open("a") as done:
            print(state.global_step, time.time(), losses[-1] if losses else "nan", file=done)


torch.manual_seed(0)
config = GPT2Config(
    vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
)
samples = [{"input_ids": ids, "labels": ids} for ids in torch.randint(32, (64, 8))]
options = {"logging_steps": 5, "save_steps": 20, "eval_strategy": "steps", "eval_steps": 25}
arguments = TrainingArguments(str(folder), max_steps=steps, learning_rate=0.01, use_cpu=True, **options)
trainer = Trainer(
    GPT2LMHeadModel(config), arguments, train_dataset=samples, eval_dataset=samples, callbacks=[Witness()]
)
trainer.train(resume_from_checkpoint=any(folder.glob("checkpoint-*")))
trainer.evaluate()
