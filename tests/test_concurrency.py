"""Calls that are served together."""

import asyncio

import pytest

from offramp.local.concurrency import Combined


async def test_nobody_gets_an_answer_that_was_begun_before_they_asked():
    combined, calls, go = Combined(), [], asyncio.Event()

    async def serve(questions):
        calls.append(questions)
        await go.wait()
        return [each * 2 for each in questions]

    asking = [asyncio.create_task(combined.ask(each, serve)) for each in "abcd"]
    await asyncio.sleep(0)
    asking.pop(2).cancel()
    go.set()
    assert await asyncio.gather(*asking) == ["aa", "bb", "dd"]
    assert calls == [["a"], ["b", "d"]]


async def test_the_others_are_served_when_the_one_who_serves_them_fails():
    combined = Combined()

    async def serve(questions):
        await asyncio.sleep(0)
        if questions[0] == "b":
            raise ValueError
        return questions

    first, second, third = (asyncio.create_task(combined.ask(each, serve)) for each in "abc")
    with pytest.raises(ValueError):
        await second
    assert (await first, await third) == ("a", "c")
