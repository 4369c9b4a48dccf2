"""The dendrogram of a treelet tree, condensed to its main branches if it is large."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sdrjax._core.names import variable_name
from sdrjax._core.weights import ranking
from sdrjax._plot.canvas import MAX_NAMED, PLAIN, axes, check_fit, note, shortened
from sdrjax._treelets.best_basis import BestBasis
from sdrjax._treelets.fit import Treelets

# The eighth colour of the cycle is the grey of all other branches.
COLOURS = [f"C{k}" for k in range(10) if k != 7]
UNCOLOURED = "0.45"


class Branch(NamedTuple):
    """A cluster: its size, and its variable of largest weight. A leaf has no ``parts``."""

    size: int
    leader: int
    level: int = 0
    parts: tuple[Branch, ...] = ()

    def leaves(self) -> list[Branch]:
        """From top to bottom."""
        return [leaf for part in self.parts for leaf in part.leaves()] or [self]


def dendrogram(
    fit: Treelets | BestBasis, *, level: int | None = None, ax: Axes | None = None
) -> Axes:
    """The tree on its side, with each merge at its level.

    Past 40 variables it shows the 39 merges whose smaller side is largest. A leaf is then a group,
    named by its variable of largest weight. Smaller groups join the branches unseen.

    Parameters
    ----------
    fit : from `treelets` or `best_basis`.
    level : colours the largest clusters there. None is the level of a `BestBasis`, or else none.
    ax : the axes to draw on.

    Examples
    --------
    >>> sample = sdrjax.simulate.treelet_blocks(jax.random.key(0), example=2)
    >>> len(sdrjax.plot.dendrogram(sdrjax.treelets(sample.X), level=7).get_yticklabels())
    10
    """
    check_fit("dendrogram", fit, Treelets, BestBasis)
    tree = fit if isinstance(fit, Treelets) else fit.tree
    level = int(fit.level) if level is None and isinstance(fit, BestBasis) else level
    clusters, top = np.asarray(tree.clusters(level or 0)), len(tree.pairs)
    sizes, root = np.bincount(clusters), condense(tree)
    palette = dict(zip(ranking(sizes * (sizes > 1)), COLOURS, strict=False))
    leaves = root.leaves()
    places = {leaf.leader: place for place, leaf in enumerate(leaves)}
    ax = axes(ax, 1.3 + 0.16 * max(len(leaves), 12))

    def draw(branch: Branch, until: float) -> float:
        """Draw a branch and all below it, and give its height."""
        is_real, own = branch.level <= top, palette.get(clusters[branch.leader], UNCOLOURED)
        joint = own if branch.level <= (level or 0) else UNCOLOURED
        heights = [draw(part, min(branch.level, top + 0.5)) for part in branch.parts]
        height = float(np.mean(heights or places[branch.leader]))
        if is_real:
            ax.plot([branch.level] * len(heights), heights, color=joint, linewidth=1.3)
            ax.plot([branch.level, until], [height] * 2, color=joint, linewidth=1.3)
        return height

    draw(root, root.level)
    labels = [
        shortened(variable_name(fit.names.variables, leaf.leader))
        + f" and {leaf.size - 1} more" * (leaf.size > 1)
        for leaf in leaves
    ]
    ax.set_yticks(range(len(leaves)), labels, fontsize="small", **PLAIN)
    ax.set(xlim=(0, 1.02 * top + 0.7), ylim=(len(leaves) - 0.4, -0.6), xlabel="level")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    remarks = [f"The main branches of {len(clusters)} variables."] * (len(leaves) < len(clusters))
    if level is not None:
        ax.axvline(level + 0.5, color="0.2", linestyle=":", linewidth=1)
        remarks.append(f"{len(sizes)} clusters at level {level}.")
    note(ax, " ".join(remarks))
    return ax


def condense(tree: Treelets) -> Branch:
    """The tree with only its main merges. Levels past the top join what the tree left apart."""
    p, pairs = len(tree._scale), np.asarray(tree.pairs).tolist()
    shares = np.abs(np.asarray(tree._tree.merges.rotations)).tolist()
    pairs += [[0, slot] for slot in sorted(set(range(1, p)) - {b for _, b in pairs})]
    shares += [[1, 1]] * (len(pairs) - len(shares))

    sizes, smaller_sides = [1] * p, []
    for a, b in pairs:
        smaller_sides.append(min(sizes[a], sizes[b]))
        sizes[a] += sizes[b]
    main = set(ranking(smaller_sides)[: MAX_NAMED - 1])

    branches, weights = [Branch(1, slot) for slot in range(p)], [1.0] * p
    for index, ((a, b), (cos, sin)) in enumerate(zip(pairs, shares, strict=True)):
        larger, smaller = sorted((branches[a], branches[b]), key=lambda branch: -branch.size)
        weights[a], slot = max((weights[a] * cos, a), (weights[b] * sin, b))
        size, leader = larger.size + smaller.size, branches[slot].leader
        if index in main:
            branches[a] = Branch(size, leader, index + 1, (larger, smaller))
        else:
            branches[a] = larger._replace(
                size=size, leader=larger.leader if larger.parts else leader
            )
    return branches[0]
