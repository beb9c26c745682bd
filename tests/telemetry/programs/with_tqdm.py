"""Usage: FOLDER STEPS PAUSE. A loop under tqdm, between a download's bar and an evaluation's."""

import sys
import time
from pathlib import Path

from tqdm import tqdm

folder, steps, pause = Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
checkpoint = folder / "checkpoint"
start = int(checkpoint.read_text()) if checkpoint.exists() else 0

for _ in tqdm(range(900), desc="data.bin", unit="B", unit_scale=True):
    pass
with tqdm(range(start + 1, steps + 1), initial=start, total=steps) as bar:
    for step in bar:
        time.sleep(pause)
        bar.set_postfix(loss=1 / step, refresh=False)
        with (folder / "steps").open("a") as done:
            print(step, time.time(), 1 / step, file=done)
        if step % 20 == 0:
            checkpoint.write_text(str(step))
for _ in tqdm(range(7)):
    pass
