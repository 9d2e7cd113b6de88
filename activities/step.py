"""Turns one attempt at a step into an activity that keeps trying until it has news."""

import asyncio
import logging
import time
import traceback
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Generic, TypeVar, get_type_hints

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from activities.protocol import Ask, Envelope, Progress, Setup
from activities.wait import Wait
from offramp.kube.events import announce
from offramp.kube.records import REMOVALS
from offramp.model.config import Phase
from offramp.model.errors import OfframpError, Refused, Superseded, Trouble
from offramp.model.status import Blocker, State, fingerprint
from offramp.site import Site

A = TypeVar("A", bound=Ask)
P = TypeVar("P", bound=Progress)

SLOW_COMMAND = timedelta(seconds=5)


@dataclass
class Station:
    """Where an activity runs. The worker sets it, since one process serves many clusters."""

    site: Site
    temporal_address: str
    searchable: Callable[[], bool]
    background: set[asyncio.Task[None]] = field(default_factory=set)


STATION: ContextVar[Station] = ContextVar("station")


@dataclass(frozen=True)
class Step(Generic[A, P]):
    name: str
    result: type[P]
    long: bool
    """It runs on the second task queue, apart from the steps that guard etcd."""
    function: Callable[[A], Awaitable[P]]


STEPS: list[Step[Any, Any]] = []
Attempt = Callable[[Site, A, Wait], Awaitable[P]]


def step(
    name: str, long: bool = False, reports: bool = True
) -> Callable[[Attempt[A, P]], Step[A, P]]:
    """One that does not report returns only when it is done, whatever blocks it."""

    def define(attempt: Attempt[A, P]) -> Step[A, P]:
        hints = get_type_hints(attempt)

        async def function(ask: A) -> P:
            return await _until_news(attempt, hints["return"], ask, reports)

        function.__annotations__ = {"ask": hints["ask"], "return": hints["return"]}
        defined = Step(name, hints["return"], long, activity.defn(name=name)(function))
        STEPS.append(defined)
        return defined

    return define


async def _until_news(attempt: Attempt[A, P], result: type[P], ask: A, reports: bool) -> P:
    station, envelope = STATION.get(), ask.envelope
    if envelope.news and activity.info().attempt == 1:
        task = asyncio.create_task(_publish(station.site, envelope))
        station.background.add(task)
        task.add_done_callback(station.background.discard)
    report_at = None
    async with Wait(station.site) as wait:
        while True:
            progress = await _try(attempt, result, station.site, ask, wait)
            if progress.urgent:
                break
            if reports and (wait.notes or fingerprint(progress.blockers) != envelope.known):
                report_at = report_at or time.monotonic() + envelope.patience
            else:
                report_at = None
            if not await wait.next_attempt(unless=report_at or wait.report_by):
                break
    progress.notes += wait.mentions + wait.notes
    if envelope.first:
        config = station.site.config
        after = config.blocked_after if config.hooks_in(Phase.BLOCKED) else None
        progress.setup = Setup(
            searchable=station.searchable(), blocked_after=after, slow_after=SLOW_COMMAND
        )
    return progress


async def _try(attempt: Attempt[A, P], result: type[P], site: Site, ask: A, wait: Wait) -> P:
    try:
        wait.begin_attempt()
        await _save_drain_state(site, ask.envelope)
        return await attempt(site, ask, wait)
    except (Refused, Superseded) as ending:
        raise ApplicationError(
            str(ending),
            type=State.REFUSED if isinstance(ending, Refused) else State.FAILED,
            non_retryable=True,
            category=ApplicationErrorCategory.BENIGN,
        ) from None
    except OfframpError as error:
        trouble = error if isinstance(error, Trouble) else Trouble(error.cause, error.remedy)
        wait.back_off(most=2)
    except Exception as error:
        # Its text could quote anything, so only its type and place leave this process.
        place = "".join(traceback.format_tb(error.__traceback__))
        logging.getLogger(__name__).error("unexpected %s\n%s", type(error).__name__, place)
        trouble = Trouble(
            f"Offramp met an unexpected {type(error).__name__}, and keeps trying",
            "The worker's log shows where.",
        )
        wait.back_off(least=2, most=10)
    return result(blockers=[Blocker.of(trouble)])


async def _save_drain_state(site: Site, envelope: Envelope) -> None:
    while (state := envelope.drain) and state.at:
        stored = await REMOVALS.read(site.kube, envelope.target)
        if stored is None or stored.value.run != envelope.run:
            break
        if (old := stored.value.drain) and old.at and old.at > state.at:
            break
        if await REMOVALS.write(site.kube, envelope.target, stored.value.but(drain=state), stored):
            break
    envelope.drain = None


async def _publish(site: Site, envelope: Envelope) -> None:
    for news in envelope.news if envelope.subject else ():
        assert envelope.subject is not None
        await announce(site.kube, envelope.subject, news.reason, news.message, news.warning)
