import pytest

from mindgames.reports.viewer import write_page
from tests.evaluation.played import save
from tests.reports import browsers


# By module, since Playwright holds the thread's event loop while it runs.
@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.matrix)])
def browser(request, tmp_path_factory):
    with getattr(browsers, request.param)(tmp_path_factory.mktemp("profile")) as page:
        yield page


@pytest.fixture
def show(browser, tmp_path):
    """Opens the page of some episodes, or of folders. It may raise no error and ask for nothing but itself."""
    file = tmp_path / "view.html"

    def show(*sources, at="", size=(1280, 720)):
        write_page([save(tmp_path / "run", each) if isinstance(each, list) else each for each in sources], file)
        browser.resize(*size)
        browser.open(file.as_uri() + at)
        return browser

    browser.errors.clear()
    browser.requests.clear()
    yield show
    browser.evaluate("0")  # what the page has reported comes with the next answer
    assert browser.errors == []
    assert [url for url in browser.requests if not url.startswith((file.as_uri(), "about:", "data:"))] == []
