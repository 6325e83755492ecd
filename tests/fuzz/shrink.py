"""Making a failing case small. Every tensor's value is known, so any can be a port."""

from dataclasses import replace


def shrink(case, fails):
    """A case that still `fails`, and from which no one node or output can be taken."""
    while smaller := next(filter(fails, _smaller_cases(case)), None):
        case = smaller
    return case


def _smaller_cases(case):
    if len(case.outputs) > 1:
        yield from (_pruned(case, case.steps, [y]) for y in case.outputs)
    for step in case.steps[:-1]:
        yield _pruned(case, case.steps, step.results[:1])
    for step in reversed(case.steps):  # its results become inputs
        if outputs := [y for y in case.outputs if y not in step.results]:
            yield _pruned(case, [other for other in case.steps if other is not step], outputs)
    if case.options["threads"] > 1:
        yield replace(case, options=case.options | {"threads": 1})


def _pruned(case, steps, outputs):
    needed, kept = set(outputs), []
    for step in reversed(steps):
        if not needed.isdisjoint(step.results):
            needed.update(step.operands)
            kept.append(step)
    return replace(case, steps=kept[::-1], outputs=outputs)
