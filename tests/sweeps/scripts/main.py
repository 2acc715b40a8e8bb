"""A user's script, which imports nothing of ours. It notes its arguments, and misbehaves on request."""

import argparse
import json
import math
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser()
for name, default in {"lr": 0.01, "seed": 0, "eval": "", "fraction": 1.0, "order": "", "mode": ""}.items():
    parser.add_argument(f"--{name}", type=type(default), default=default)
given = parser.parse_args()
with Path("calls.jsonl").open("a") as calls:
    print(json.dumps(vars(given) | {"pid": os.getpid()}), file=calls)
starts = Path("calls.jsonl").read_text().count(f'"{given.mode}"')

noise = random.Random(f"{given.seed} {given.order} {given.eval * (given.mode != 'one split')}")
level = 0.8 - 0.1 * abs(math.log10(given.lr) + 2) + 0.1 * given.fraction + 0.01 * noise.random()
matrix = [[level - 0.05 * (after - on) for on in range(after + 1)] for after in range(3)]
print("training")
match given.mode:
    case "raise":
        raise MemoryError("the script was told to fail")
    case "hang":
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        Path("child.pid").write_text(str(child.pid))
        time.sleep(600)
    case "ask":
        input("Overwrite? ")
    case "SIGKILL" | "SIGTERM" if starts < 4:
        signal.raise_signal(signal.Signals[given.mode])
    case "143" if starts < 4:
        time.sleep(1.4)
        sys.exit(143)
    case "too large":
        signal.raise_signal(signal.SIGKILL)
    case "silent":
        sys.exit()
    case "early":
        matrix.pop()
    case "edit":
        Path(__file__).write_text(Path(__file__).read_text() + "\n")
Path(os.environ["INSTAPARAM_RESULT"]).write_text(json.dumps(matrix))
