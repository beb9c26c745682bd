"""The six ratios: as numbers, as a table and as a chart."""

import math

from rich.console import Console
from rich.table import Table

#: Scenario, figure, unit with its scale, goal, and the least that can be told from zero.
RATIOS = {
    "idle_requests": ("following", "requests_a_minute", ("a minute", 1), 200, 1),
    "idle_cpu": ("following", "cpu_a_minute", ("s a minute", 1), 50, 0.001),
    "delay_p95": ("following", "delay_p95", ("ms", 1e3), 25, 0.001),
    "memory": ("following", "memory", ("MiB", 1), 4, 1),
    "log_cpu": ("log_lines", "cpu_a_line", ("µs a line", 1e6), 8, 1e-8),
    "import_cpu": ("imports", "cpu", ("ms", 1e3), 20, 0.001),
}
#: The other goals, by scenario, each as its least and its most.
GOALS = {
    "logs_on": {
        "requests_per_minute": (0, 100),
        "line_delay_p95": (0, 3),
        "cpu_vs_limit": (0, 2),
        "cpu_vs_peer": (20, math.inf),
        "cpu_vs_no_progress": (0, 1.25),
        "lines_wrong": (0, 0),
        "longest_stall": (0, 0.2),
        "memory": (0, 700),
    },
    "runner": {
        "start_ms": (0, 100),
        "memory_mib": (0, 15),
        "quiet_cpu_percent": (0, 1),
        "output_mb_a_second": (100, math.inf),
    },
    "restart": {"seconds": (0, 10), "request_growth": (0, 1.1)},
    "shards": {"cpu_growth": (0, 10), "memory_growth": (0, 1.25)},
    # A minute has few requests, so one more or less is a tenth.
    "large_gangs": {"growth": (0, 1.25)},
}


def ratios(figures):
    """Peer ÷ ours for the scenarios that ran, and the keys where ours was below the measuring floor."""
    found, floored = {}, []
    for key, (scenario, figure, _, _, floor) in RATIOS.items():
        if sides := figures.get(scenario):
            found[key] = round(sides["peer"][figure] / max(sides["ours"][figure], floor), 1)
            floored += [key] if sides["ours"][figure] < floor else []
    return {"ratios": found, "divided_by_the_floor": floored}


def show(figures):
    """Prints the table, and tells whether every goal was met."""
    table = Table("", "peer", "ours", "unit", "peer ÷ ours", "goal")
    for key, ratio in figures["ratios"].items():
        scenario, figure, (unit, scale), goal, _ = RATIOS[key]
        sides = (f"{figures[scenario][side][figure] * scale:.4g}" for side in ("peer", "ours"))
        note = " (by the floor)" if key in figures["divided_by_the_floor"] else ""
        table.add_row(key, *sides, unit, f"{ratio:g}{note}", f"{goal} {'met' if ratio >= goal else 'MISSED'}")
    tables, all_met = [table], True
    for scenario in (name for name in GOALS if name in figures):
        tables.append(Table(scenario, "measured", "goal"))
        for key, (least, most) in GOALS[scenario].items():
            value = figures[scenario][key]
            all_met &= (met := value is not None and least <= value <= most)
            goal = f"at least {least}" if least else f"at most {most}"
            shown = "no line came" if value is None else f"{value:.4g}"
            tables[-1].add_row(key, shown, f"{goal} {'met' if met else 'MISSED'}")
    Console().print(*(each for each in tables if each.rows))
    return all_met and all(ratio >= RATIOS[key][3] for key, ratio in figures["ratios"].items())


def chart(found):
    """Bars on a logarithmic axis, with a tick at each goal."""

    def x(ratio):
        return round(130 + 120 * math.log10(max(ratio, 1)))

    bottom = 40 + 30 * len(found)
    parts = ['<text x="10" y="22" font-weight="bold">Times less than the peer; ticks are goals</text>']
    for power in range(5):
        parts += [f'<path d="M{x(10**power)} 34V{bottom}" stroke="#ddd"/>']
        parts += [f'<text x="{x(10**power)}" y="{bottom + 16}" text-anchor="middle">{10**power:,}</text>']
    for row, (key, ratio) in enumerate(found.items()):
        y = 40 + 30 * row
        parts += [
            f'<text x="120" y="{y + 15}" text-anchor="end">{key}</text>',
            f'<rect x="130" y="{y}" width="{x(ratio) - 130}" height="20" fill="#e8773d"/>',
            f'<path d="M{x(RATIOS[key][3])} {y - 2}v24" stroke="#222" stroke-width="2"/>',
            f'<text x="{x(max(ratio, RATIOS[key][3])) + 8}" y="{y + 15}">{ratio:,.0f}</text>',
        ]
    frame = f'xmlns="http://www.w3.org/2000/svg" width="660" height="{bottom + 26}" font-family="sans-serif"'
    return "\n".join(
        [
            f'<svg {frame} font-size="13">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )
