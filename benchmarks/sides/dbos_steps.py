"""For each number that it reads, runs a DBOS workflow of so many steps, and prints its time."""

import sys
import time

from dbos import DBOS

import benchmarks.sides.embedded  # noqa: F401  It gives SQLite the settings that Rota has.


@DBOS.step()
def echo(number: int) -> int:
    return number


@DBOS.workflow()
def steps(count: int) -> float:
    began = time.perf_counter()
    for number in range(count):
        echo(number)
    return time.perf_counter() - began


if __name__ == "__main__":
    url = f"sqlite:///{sys.argv[1]}"
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "WARNING"})
    DBOS.launch()
    print("ready", flush=True)
    for line in sys.stdin:
        print(steps(int(line)), flush=True)
