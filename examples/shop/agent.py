"""Drives headless Chromium through a local shop, and is stopped by a guard before it places the order.

    python examples/shop/agent.py --out shop-record [--approve]

It needs `chromium` on PATH, `pip install playwright` and the serve extra (for thumbnails). The agent
follows a fixed plan: a model would take the place of `plan`.
"""

import argparse
import shutil
import sys
from functools import partial

from playwright.sync_api import sync_playwright
from shop import PRICES, open_shop

from tracewake.flight import Action, Decision, Flight, Guard, GuardError, Observation
from tracewake.records import TracewakeError

GUARD = Guard("spends-money", type="click", target="#place-order")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def plan(item):
    yield Action("click", f"#add-{item}"), f"the task asks for a {item}"
    yield Action("click", "#checkout"), "the cart holds what was asked for"
    yield Action("fill", "#address", "1 Example Street"), "the form needs an address"
    yield Action("click", "#place-order"), "the order is ready"


def perform(page, action):
    if action.type == "fill":
        page.fill(action.target, action.value)
    else:
        with page.expect_navigation():
            page.click(action.target)


def go_shopping(page, flight, item):
    for action, reason in plan(item):
        step = flight.step(
            observation=Observation(page.inner_text("body"), page.url),
            screenshot=page.screenshot(),
            decision=Decision(action.type, action.target, reason),
            action=action,
            perform=partial(perform, page, action),
        )
        print(f"step {step.number}: {action.type} {action.target}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", help="a new folder for the record")
    parser.add_argument("--item", choices=PRICES, default="mug")
    parser.add_argument("--approve", action="store_true", help="approve the order instead of denying it")
    options = parser.parse_args()
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        sys.exit("this example needs chromium on PATH")
    with open_shop() as shop, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.goto(shop.url)
        task = f"Order a {options.item}"
        try:
            with Flight(task, out=options.out, guards=[GUARD], approver=lambda _: options.approve) as flight:
                go_shopping(page, flight, options.item)
        except GuardError as stop:
            print(f"stopped: {stop}")
        except TracewakeError as error:
            sys.exit(str(error))
        print(f"orders in the shop: {len(shop.orders)}")
    print(f"check the record with: tracewake verify {flight.path}")


if __name__ == "__main__":
    main()
