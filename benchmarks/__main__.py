"""Run every benchmark in turn, or those named. Leave the computer otherwise idle.

python -m benchmarks [NAME...]
"""

import subprocess
import sys
from pathlib import Path

scripts = [path.stem for path in Path(__file__).parent.glob("[a-z]*.py") if path.stem != "peers"]
for name in sys.argv[1:] or sorted(scripts):
    print(f"\n== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
