"""Uses the dashboard as a person would: browser.py CHROMIUM URL SLY_NAME APPORTION

tests/integration/dashboard.rs starts the coordinator and its two applications.
"""

import os
import re
import subprocess
import sys

from playwright.sync_api import expect, sync_playwright

chromium, url, sly_name, apportion = sys.argv[1:]
expect.set_options(timeout=60_000)


def command(*arguments):
    return subprocess.run([apportion, *arguments], capture_output=True, text=True, check=False)


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def contrast(page):
    def brightness(colour):
        parts = [int(part) / 255 for part in re.findall(r"\d+", colour)]
        return sum(weight * part**2.2 for weight, part in zip([0.2126, 0.7152, 0.0722], parts, strict=True))

    card = page.evaluate("getComputedStyle(document.querySelector('section')).backgroundColor")
    texts = page.evaluate("[...document.querySelectorAll('main *')].map(e => getComputedStyle(e).color)")
    pairs = (sorted([brightness(card), brightness(text)]) for text in set(texts))
    return brightness(card), min((light + 0.05) / (dark + 0.05) for dark, light in pairs)


def check_it_is_readable(page):
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        background, least = contrast(page)
        assert (background > 0.5) == (scheme == "light") and least >= 4.5, (scheme, background, least)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.set_viewport_size({"width": 1200, "height": 800})


with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=chromium).new_page()
    trouble = []
    page.on("dialog", lambda dialog: trouble.append(dialog.message))
    page.on("pageerror", lambda error: trouble.append(error.message))
    page.on("request", lambda request: request.url.startswith(url) or trouble.append(request.url))

    page.goto(url)
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("the token is not valid")
    token = command("token", "create", "--role", "viewer", "--user", "u1").stdout.strip()
    sign_in(page, token)

    expect(page.locator("#tenants")).to_contain_text("1 of 1 executors, 1 borrowed")
    expect(page.locator("#waiting")).to_contain_text("the cluster's max of 4 executors is reached")
    expect(page.locator("figcaption")).to_have_text(re.compile("cap.*etl.*lab"))
    page.wait_for_function("() => document.querySelector('path.colour-1').getBBox().height == 100")
    check_it_is_readable(page)

    [cookie] = page.context.cookies()
    assert cookie["httpOnly"] and token not in cookie["value"]
    misuse = subprocess.run(
        [apportion, "status"],
        env={**os.environ, "APPORTION_TOKEN": cookie["value"]},
        capture_output=True,
        check=False,
    )
    assert misuse.returncode == 1

    page.locator("#waiting a").click()
    expect(page.locator("h1")).to_contain_text(sly_name)
    expect(page.locator("#executors")).to_contain_text("Executor 1 on host-1 is running 1 task.")
    expect(page.get_by_label("Executor 1 over time").locator(".busy")).to_have_count(1)
    expect(page.get_by_label("Executor 2 over time").locator(".idle")).to_have_count(1)
    expect(page.locator("#summary")).to_contain_text("app-nightly of tenant etl (2 executors)")
    assert page.locator("main script, main img").count() == 0
    check_it_is_readable(page)

    # With no reload, the page follows what happens.
    command("end", "app-nightly")
    expect(page.locator("#decisions")).to_contain_text("is granted 3 executors in all")
    page.get_by_role("link", name="Apportion").click()
    page.locator("#finished").get_by_role("link", name="nightly").click()
    expect(page.locator("#summary")).to_contain_text("because an administrator ended it")

    [viewer] = (row for row in command("token", "list").stdout.splitlines() if "viewer" in row)
    command("token", "revoke", viewer.split()[0])
    expect(page.locator("h1")).to_have_text("Sign in")
    assert not trouble, trouble
