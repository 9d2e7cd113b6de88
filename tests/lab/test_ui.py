"""The real Temporal UI, in Chromium, as an operator who has just been paged would use it."""

import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.harness.operations import blocked, ended

pytestmark = pytest.mark.ui
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
]


async def test_find_a_blocked_removal_read_its_blocker_and_free_it_from_the_page(world):
    chromium = (
        os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    )
    assert chromium, "install Chromium, or name it in CHROMIUM"
    victim, *_ = await world.control_plane()
    await world.wedge(victim)
    plan = await world.offramp.plan_removal([victim.name])
    (removal,) = await world.offramp.remove(plan, "failing disk")
    await blocked(removal, "budget")

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = await browser.new_page(viewport={"width": 1280, "height": 1000})
        await page.route(lambda url: not url.startswith(world.lab.ui), lambda route: route.abort())
        await page.goto(f"{world.lab.ui}/namespaces/default/workflows?query=OfframpBlocked%3Dtrue")
        await page.get_by_role("link", name=removal.workflow_id).first.click()
        await page.get_by_role("tab", name="User Metadata").click()
        details = page.frame_locator("iframe").last
        await expect(
            details.get_by_text("budget default/ledger allows no disruption")
        ).to_be_visible(timeout=30_000)
        if picture := os.environ.get("SCREENSHOT"):
            await page.screenshot(path=picture)
        to_paste = await details.locator("code", has_text="drainTimeout").inner_text()

        await page.get_by_role("button", name="More Actions").click()
        await page.get_by_text("Send a Signal").locator("visible=true").first.click()
        dialog = page.locator("dialog[open]")
        await dialog.locator("button:has(#signal-select)").click()
        await dialog.get_by_text("set_timeouts").locator("visible=true").first.click()
        await dialog.locator(".cm-content").fill(to_paste)
        await dialog.locator(".cm-content").blur()  # It reformats then, and the button moves.
        await expect(dialog.locator(".cm-line")).to_have_count(5)
        async with page.expect_response(lambda response: "/signal/" in response.url):
            await dialog.get_by_role("button", name="Submit").click()
        await ended(removal)
        await page.reload()
        await expect(page.get_by_text("Completed").first).to_be_visible(timeout=30_000)
    await world.assert_gone(victim)
