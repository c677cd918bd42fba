import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.support.ui import WebDriverWait

FLAGS = (
    "--headless=new",
    "--no-sandbox",  # Chromium will not start as root without it, and CI runs as root.
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-extensions",
    "--disable-gpu",
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup",  # The address bar needs no renderer.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,900",
)


@pytest.fixture(scope="session")
def chromium():
    binary = shutil.which("chromium")
    driver = shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in FLAGS:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture
def open_report(chromium):
    def open_page(location, is_phone=False, color_scheme="light"):
        """Open a path or a URL, and wait until its figures are drawn."""
        device = {
            "width": 375 if is_phone else 1280,
            "height": 900,
            "deviceScaleFactor": 1,
            "mobile": is_phone,
        }
        chromium.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", device)
        features = [{"name": "prefers-color-scheme", "value": color_scheme}]
        chromium.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        chromium.get("about:blank")
        chromium.get_log("browser")
        chromium.get(location if isinstance(location, str) else location.as_uri())
        WebDriverWait(chromium, 60, poll_frequency=0.02).until(
            lambda page: page.execute_script("return document.body.dataset.drawn")
        )
        # The page's policy forbids every request, so an attempt would show here as an error.
        assert chromium.get_log("browser") == []
        return chromium

    return open_page
