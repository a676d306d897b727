"""`ctx.call` and `ctx.map`. Each is one step, which waits for a batch of child runs."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

from pydantic_core import to_jsonable_python

from rota.core.entities.run import Children, Run, Wait, WaitingFor
from rota.core.entities.step import Batch, Fanout, Step
from rota.core.errors import Invalid, refused_at
from rota.core.ids import depth_of
from rota.core.limits import (
    MAX_BYTES_OF_MAP,
    MAX_CHILD_DEPTH,
    MAX_CHILDREN,
    MAX_CHILDREN_AT_ONCE,
    MAX_INPUT_BYTES,
)
from rota.core.payloads import JsonObject, check_json, size_of, to_json
from rota.core.secrets import hide
from rota.core.submission import without_secrets
from rota.core.values import replace
from rota.durable.endings import ChildFailed
from rota.durable.identity import Arguments
from rota.durable.steps import Steps
from rota.sdk import registry


@dataclass
class ChildCall:
    steps: Steps
    handler: str | Callable[..., Any]
    config: JsonObject | None
    pool: str | None

    def one(self, child_input: object) -> Any:
        step, batch = self._finished({"input": {} if child_input is None else child_input}, 1)
        if not step.error:
            return json.loads(step.result)
        raise self._failure(step.name, *self._outcomes(step.name, batch))

    def many(self, items: Iterable[object], concurrency: int, allow_failures: int) -> list[Any]:
        self._check("concurrency", concurrency, 1, MAX_CHILDREN_AT_ONCE)
        self._check("allow_failures", allow_failures, 0, None)
        if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
            self.steps.fail("a map's items should be a list, with one input for each child")
        # One past the limit is enough to refuse, and a generator may have no end.
        listed = list(islice(items, MAX_CHILDREN + 1))
        if len(listed) > MAX_CHILDREN:
            self.steps.fail(f"a map takes up to {MAX_CHILDREN:,} items")
        if not listed:
            return []
        if isinstance(items, set | frozenset):
            # Each process would give a set in another order.
            listed.sort(key=lambda each: (0, each) if type(each) is int else (1, repr(each)))
        step, batch = self._finished({"items": listed}, concurrency)
        results = [
            row.result if row.status == "succeeded" else self._failure(step.name, row)
            for row in self._outcomes(step.name, batch)
        ]
        failures = [each for each in results if isinstance(each, ChildFailed)]
        if len(failures) <= allow_failures:
            return results
        count = f"{len(failures):,} of {batch.size:,} children failed"
        error = ChildFailed(f"{count}, which `rota children` lists. The first: {failures[0]}")
        vars(error).update(vars(failures[0]), results=results)
        raise error

    def _finished(self, given: JsonObject, concurrency: int) -> tuple[Step, Batch]:
        """The call's step. Until all of its children have ended, the handler waits here."""
        steps, job, children = self.steps, self.steps.job, self.steps.host.children
        with steps.relying_on_store("children cannot be started"):
            fanout = self._fanout(concurrency)
            call = steps.call("children", fanout.handler, Arguments((), given), may_differ=False)
            step = steps.saved.get(call.path)
            batch = step.batch if step else None
            if step and batch and step.finished_at:
                return step, batch
            if not (step and batch and batch.run_id == job.run_id):
                step = steps.begin(call)
                batch = children.queue(fanout, self._inputs(given), batch)
                # Unless calls may come in any order, a replay with other items must stop here.
                step = steps.save(call, replace(step, batch=batch, settled=not step.crowded))
                batch = step.batch or batch
            if not children.advance(fanout, batch):
                shown = WaitingFor(kind="children", name=step.name, until=job.ends_by)
                steps.wait(Wait(shown=shown, step=call.path, order=step.order, batch=batch.name))
            tally, result = Children(batch.size), None
            for row in children.outcomes(batch):
                tally, result = tally + Children.of(row), row.result
            step = replace(
                step,
                finished_at=steps.host.clock.now(),
                # A call's own result spares each replay a read.
                result=to_json(result if "input" in given else asdict(tally)),
                error=f"{tally.failed:,} of {tally.total:,} failed" if tally.failed else None,
            )
            step = steps.save(call, step)
            children.close(batch)
        return step, batch

    def _fanout(self, concurrency: int) -> Fanout:
        job, config = self.steps.job, self.config
        if depth_of(job.run_id) >= MAX_CHILD_DEPTH:
            raise Invalid.at("", f"they would pass the depth limit of {MAX_CHILD_DEPTH}")
        if not isinstance(config, dict | None):
            raise Invalid.at("config", "should be a dict")
        if not isinstance(self.pool, str | None):
            raise Invalid.at("pool", "should be a pool's id")
        if config is not None:
            config = without_secrets({"config": config}, self.steps.host.revealed)["config"]
        name = self.handler if isinstance(self.handler, str) else registry.name_of(self.handler)
        return Fanout(name, job.config if config is None else config, concurrency, self.pool)

    def _inputs(self, given: JsonObject) -> list[Any]:
        """Models, dataclasses and times become JSON."""
        inputs, room, secrets = [], MAX_BYTES_OF_MAP, list(self.steps.host.revealed.values())
        for index, value in enumerate(given.get("items") or [given["input"]]):
            with refused_at(f"items[{index}]" if "items" in given else "input"):
                check_json(child_input := hide(to_jsonable_python(value), secrets), MAX_INPUT_BYTES)
            if (room := room - size_of(child_input)) < 0:
                raise Invalid.at("items", f"are over {MAX_BYTES_OF_MAP:,} bytes as JSON")
            inputs.append(child_input)
        return inputs

    def _outcomes(self, name: str, batch: Batch) -> Iterator[Run]:
        count, room = 0, MAX_BYTES_OF_MAP
        with self.steps.relying_on_store(f"the results of {name!r} cannot be read"):
            for row in self.steps.host.children.outcomes(batch):
                if (room := room - size_of(row.result)) < 0:
                    raise Invalid.at("", f"they are over {MAX_BYTES_OF_MAP:,} bytes as JSON")
                count += 1
                yield row
            if count != batch.size:
                raise Invalid.at("", f"only {count:,} of {batch.size:,} are stored")

    def _failure(self, name: str, row: Run) -> ChildFailed:
        cause = row.error or row.detail or row.status
        error = ChildFailed(f"child {name!r} failed: {cause}")
        vars(error).update(run_id=row.id, input=row.input, status=row.status, error=cause)
        return error

    def _check(self, name: str, value: object, least: int, most: int | None) -> None:
        if type(value) is not int or not least <= value <= (most or value):
            span = f"from {least} to {most:,}" if most else f"of {least} or more"
            self.steps.fail(f"a map's {name} should be a whole number {span}, not {value!r}")
