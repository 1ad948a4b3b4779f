"""buildlib/test runs these tests inside buildlib/run, which names the driver."""

from helpers import DRIVER

# It needs Intel's driver and compiler, which only that run fetches.
collect_ignore = [] if DRIVER == "intel" else ["test_intel.py"]


def pytest_unconfigure(config):
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, failed, errors, skipped = (
        len(stats.get(kind, [])) for kind in ("passed", "failed", "error", "skipped")
    )
    print(f"{passed} passed, {failed + errors} failed, {skipped} skipped")
