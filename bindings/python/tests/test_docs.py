"""The manual's Python blocks and the examples run, its guides do what they say, and its links resolve."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def blocks():
    for page in PAGES:
        text = page.read_text()
        for block in BLOCK.finditer(text):
            line = text.count("\n", 0, block.start()) + 1
            if not block[2].startswith("# views.py"):  # It needs its settings, which test_django gives it.
                yield pytest.param(textwrap.dedent(block[2]), id=f"{page.name}:{line}")


def blocks_of(page):
    return [block[2] for block in BLOCK.finditer((ROOT / "docs" / page).read_text())]


def run(folder, *arguments):
    env = {**os.environ, "RLIMIT_STORE": f"shared:{folder}"}
    child = subprocess.run([sys.executable, *arguments], cwd=folder, env=env, capture_output=True, text=True)
    assert child.returncode == 0, child.stdout + child.stderr
    return child.stdout


@pytest.mark.parametrize("code", list(blocks()))
def test_block(code, tmp_path):
    # A name in /dev/shm is the machine's own, and may be in use.
    maps = run(tmp_path, "-c", code + "\nprint(open('/proc/self/maps').read())")
    assert "/dev/shm/" not in maps.replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("block", "client"), [(0, "TestClient(app)"), (1, "app.test_client()")], ids=["fastapi", "flask"]
)
def test_a_route_has_its_own_limit_within_the_apps(block, client, tmp_path):
    requests = f"""
from fastapi.testclient import TestClient
client = {client}
print(*(client.get(path).status_code for path in ["/search?text=a"] * 11 + ["/other"] * 90))"""
    statuses = run(tmp_path, "-c", blocks_of("http-servers.md")[block] + requests).split()
    assert statuses == ["200"] * 10 + ["429"] + ["404"] * 89 + ["429"]


def test_django(tmp_path):
    settings, views = blocks_of("http-servers.md")[2:]
    (tmp_path / "settings.py").write_text(f"""{settings}
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes"]
ALLOWED_HOSTS, ROOT_URLCONF, SECRET_KEY = ["testserver"], "views", "test"
""")
    (tmp_path / "views.py").write_text(f"""{views}
from django.urls import path
urlpatterns = [path("search", search), path("orders", Orders.as_view())]
""")
    requests = """
import os, django.test
os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
django.setup()
print(*(django.test.Client().get(path).status_code for path in ["/search"] * 11 + ["/orders"] * 21))"""
    assert run(tmp_path, "-c", requests).split() == ["200"] * 10 + ["429"] + ["200"] * 20 + ["429"]


def test_each_customer_gets_their_plan(tmp_path):
    requests = """
from fastapi.testclient import TestClient
for key in "k-3f9a", "unknown":
    print(TestClient(app).get("/", headers={"X-Api-Key": key}).headers["X-RateLimit-Limit"])"""
    assert run(tmp_path, "-c", blocks_of("plans.md")[0] + requests).split() == ["5000", "60"]


def test_only_failed_logins_count_under_any_spelling(tmp_path):
    attempts = [("alice", "correct horse")] * 9 + [("alice", "guess")] * 5
    attempts += [(user, "guess") for user in ("alice", "Alice ", "\N{FULLWIDTH LATIN SMALL LETTER A}lice")]
    requests = f"""
for user, password in {attempts!a}:
    print(app.test_client().post("/login", data=dict(user=user, password=password)).status_code)"""
    statuses = run(tmp_path, "-c", blocks_of("logins.md")[0] + requests).split()
    assert statuses == ["200"] * 9 + ["401"] * 5 + ["429"] * 3


def test_the_pytest_example_passes_twice(tmp_path):
    for name, code in zip(["conftest.py", "test_shop.py"], blocks_of("testing.md"), strict=False):
        (tmp_path / name).write_text(code)
    for _ in range(2):
        assert "1 passed" in run(tmp_path, "-m", "pytest", "-q")


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """The ids that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each relative link's file and anchor."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path if path else page).resolve(), anchor


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name}#{anchor}"


def test_the_readme_links_to_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {target for target, _ in links(PAGES[0])}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("batches", r"sliding_window +admitted +admitted +retry in 30 s"),
        ("llm_client", r"40 replies.*\nat most [1-8] at once; 996400 tokens are left"),
        ("login", r"mallory: 5 guesses of 50 were checked"),
        ("pace_bytes", r"copied 262,144 bytes"),
    ],
)
def test_example(name, expected, tmp_path):
    assert re.search(expected, run(tmp_path, ROOT / "examples" / "python" / f"{name}.py"))
