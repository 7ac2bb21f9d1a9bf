"""A run as tables and a chart."""

from statistics import median


def medians(samples):
    found = {work: {n: median(some) for n, some in by.items()} for work, by in samples.items()}
    if real := samples.get("turn on real text, ms"):
        found["turn on real text, p99 ms"] = {
            name: sorted(some)[len(some) * 99 // 100] for name, some in real.items()
        }
    return found


def figures(found, names):
    """The best of each row, other than the floor, is bold."""
    lines = [f"| Work | {' | '.join(names)} |", "|---" + "|--:" * len(names) + "|"]
    for work, by in sorted(found.items(), key=lambda item: item[0].partition(",")[0]):
        rivals = [value for name, value in by.items() if name != "sqlite3"]
        best = (max if "/s" in work else min)(rivals) if len(rivals) > 1 else None
        cells = [_number(by[name], by[name] == best) if name in by else "" for name in names]
        lines.append(f"| {work} | {' | '.join(cells)} |")
    return "\n".join(lines)


def _number(value, bold):
    text = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"**{text}**" if bold else text


def targets(found):
    lines = ["| Work | Against | Target | Measured | Met |", "|---|---|--:|--:|---|"]
    for work, against, ratio, target, at_most in _ratios(found):
        met = "yes" if (ratio <= target if at_most else ratio >= target) else "**no**"
        wanted = f"{'at most ' * at_most}{target}x"
        lines.append(f"| {work} | {against} | {wanted} | {ratio:.2f}x | {met} |")
    return "\n".join(lines)


_QUICKER = (
    ("turn, ms", ["openai-agents"], 2),
    ("64 at once", ["openai-agents"], 5),
    ("warm context", ["openai-agents"], 5),
    ("cold open, ms", ["openai-agents"], 1.5),
    ("turn on real text, ms", ["llamaindex"], 3),
    ("latest 20 sessions", ["adk"], 100),
    ("bulk load", ["llamaindex", "adk", "openhands"], 2),
    ("full replay", ["llamaindex", "adk", "openhands"], 2),
)
_COSTLIER = (("bytes a message, 10,000 turns", 2.5), ("turn on real text, ms", 3))
_FLAT = 1.25
_OWN = (
    ("cold open, ms, 1,000,000", "cold open, ms, 1,000", 1.5),
    ("latest 20 sessions, ms, 100,000", "latest 20 sessions, ms, 10,000", _FLAT),
    ("any past request, from cold, ms", "cold open after 10,000 turns, ms", 3),
    ("bytes a message, 10,000 turns", "bytes a message, 1,000 turns", _FLAT),
    ("bytes a message, real text, 10,000 turns", "bytes a message, real text, 1,000 turns", _FLAT),
)


def _ratios(found):
    for start, peers, target in _QUICKER:
        for work, by in found.items():
            for peer in peers if work.startswith(start) else ():
                if peer in by:
                    ratio = by["turnlog"] / by[peer]
                    yield work, peer, ratio if "/s" in work else 1 / ratio, target, False
    imports = found.get("import, ms", {})
    if peers := [name for name in imports if name not in ("turnlog", "sqlite3")]:
        fastest = min(peers, key=imports.get)
        yield "import and open, ms", fastest, imports[fastest] / imports["turnlog"], 3, False
    for work, most in _COSTLIER:
        if "openai-agents" in (by := found.get(work, ())):
            yield work, "openai-agents", by["turnlog"] / by["openai-agents"], most, True
    for work, own, most in _OWN:
        if work in found and own in found:
            yield work, f"its own {own}", found[work]["turnlog"] / found[own]["turnlog"], most, True


def chart(found, lengths, names, file):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.6), layout="constrained")
    works = {"turn": "A turn", "warm context": "Warm context", "cold open": "Cold open"}
    for axes, (work, title) in zip(figure.subplots(1, 3), works.items(), strict=True):
        for name in names:
            points = [(n, found[f"{work}, ms, {n:,}"].get(name)) for n in lengths]
            if points := [point for point in points if point[1]]:
                style = {"turnlog": "k-o", "sqlite3": ":"}.get(name, "-")
                axes.loglog(*zip(*points, strict=True), style, label=name, markersize=4)
        axes.set(title=title, xlabel="messages in the conversation", ylabel="ms, lower is better")
        axes.grid(alpha=0.25)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(file, dpi=110)
