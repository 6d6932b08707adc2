"""`make bench`, or some of it: `make bench ARGS='idle burst --seed 7'`."""

import argparse
import resource

import uvloop

from tests.bench import (
    console_changes,
    features,
    governance,
    idle,
    load,
    peak,
    policy,
    reports,
    shell_commands,
    streaming,
    workspaces,
)

GROUPS = {
    "idle": idle.compare_with_baseline,
    "burst": load.measure_burst,
    "peak": peak.measure_peak,
    "long_peak": peak.measure_long_peak,
    "flood": peak.measure_floods,
    "load": load.measure_concurrent_load,
    "streaming": streaming.measure_streaming,
    "workspaces": workspaces.measure_workspaces,
    "stored": idle.compare_with_empty_database,
    "features": features.measure_features,
    "governance": governance.measure_governance,
    "shell": shell_commands.measure_shell_commands,
    "policy": policy.measure_decisions,
    "reports": reports.measure_exports,
    "console": console_changes.measure_console_changes,
}

parser = argparse.ArgumentParser(
    prog="python -m tests.bench", description="Compares the bot with a baseline."
)
parser.add_argument("groups", nargs="*", help=f"any of: {', '.join(GROUPS)}")
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()
if unknown := set(options.groups) - set(GROUPS):
    parser.error(f"no such group: {', '.join(unknown)}")

# The fake servers hold one or two sockets for each turn in flight.
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
print(f"{'':<52}{'This bot':>10}{'Compared':>11}{'Ratio':>10}  Target")
for name in options.groups or GROUPS:
    for row in uvloop.run(GROUPS[name](options.seed)):
        verdict = {True: "met", False: "MISSED", None: ""}[row.is_met]
        line = f"{row.label:<52} {row.bot:>9}{row.other:>11}{row.ratio:>10}  {row.target:<22}{verdict}"
        print(line.rstrip(), flush=True)
