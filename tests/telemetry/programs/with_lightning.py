"""Usage: FOLDER STEPS PAUSE [tqdm]. Lightning on a line, in epochs of 20 steps. Its default bar is Rich's."""

import sys
import time
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint, TQDMProgressBar

folder, steps, pause = Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch, _):
        time.sleep(pause)
        loss = (self.layer(batch) - 3 * batch).square().mean()
        self.log("loss", loss, prog_bar=True)
        return loss

    def on_train_batch_end(self, outputs, *_):
        with (folder / "steps").open("a") as done:
            print(self.global_step, time.time(), outputs["loss"].item(), file=done)

    def validation_step(self, batch, _):
        self.log("val_loss", (self.layer(batch) - 3 * batch).square().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


torch.manual_seed(0)
batches = torch.utils.data.DataLoader(torch.randn(80, 1), batch_size=4)
callbacks = [ModelCheckpoint(folder, save_last=True), *([TQDMProgressBar()] if "tqdm" in sys.argv else [])]
trainer = lightning.Trainer(
    max_epochs=steps // 20, callbacks=callbacks, logger=False, enable_model_summary=False
)
last = folder / "last.ckpt"
trainer.fit(Line(), batches, batches, ckpt_path=last if last.exists() else None)
