"""Markdown tables, printed a row at a time."""


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def table(corner, labels, columns, style=".3f"):
    header(corner, *columns)
    for label, *values in zip(labels, *columns.values(), strict=True):
        row(label, *(format(value, style) for value in values))
