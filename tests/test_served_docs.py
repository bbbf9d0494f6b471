"""The API's documentation page, with no network, and under a proxy's prefix."""

import httpx
from browsers import fits_the_screen
from playwright.sync_api import expect

pytest_plugins = ["browsers", "served"]


def test_a_photo_can_be_tried_from_the_docs(page, proxy, served_address, served_model, toy_records):
    page.goto(proxy.address)
    page.get_by_role("link", name="API").click()
    paths = ["/health", "/labels", "/model", "/predict", "/predict/batch"]
    expect(page.locator(".opblock-summary-path")).to_have_text(paths, timeout=30_000)
    assert fits_the_screen(page)
    page.click(".opblock-summary-path[data-path='/predict']")
    page.get_by_role("button", name="Try it out").click()
    page.set_input_files("input[type=file]", toy_records[100].path)
    page.get_by_role("button", name="Execute").click()
    best = served_model.predict(toy_records[100].path)[0].best
    reply = page.locator(".live-responses-table")
    expect(reply).to_contain_text(f'"attribute": "{best.attribute}"', timeout=30_000)
    assert httpx.head(f"{served_address}/docs", trust_env=False).status_code == 200
