"""For each number that it reads, has a DBOS workflow queue so many children, and prints a sum."""

import sys

from dbos import DBOS

import benchmarks.sides.embedded  # noqa: F401  It gives SQLite the settings that Rota has.


@DBOS.workflow()
def child(given: dict[str, int]) -> int:
    return given["number"]


@DBOS.workflow()
def parent(count: int) -> int:
    handles = [
        DBOS.enqueue_workflow("children", child, {"number": number}) for number in range(count)
    ]
    return sum(each.get_result() for each in handles)


if __name__ == "__main__":
    url = f"sqlite:///{sys.argv[1]}"
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "WARNING"})
    DBOS.launch()
    DBOS.register_queue("children")
    print("ready", flush=True)
    for line in sys.stdin:
        print(parent(int(line)), flush=True)
