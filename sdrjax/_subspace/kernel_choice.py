"""Which kernel a user asks for, and whether the data allow it."""

import dataclasses
from collections.abc import Collection

import jax
from jax import Array

from sdrjax._core.data import Data
from sdrjax._core.options import check_choice, check_count, check_width
from sdrjax._core.pairs import check_pairs
from sdrjax._core.user_functions import make_static_function
from sdrjax._subspace.kernels import KERNELS, MDDM, SIR, Kernel, KernelFunction, Spline, UserKernel
from sdrjax._subspace.size import Size, read_size
from sdrjax._subspace.slices import slice_response

# Several responses are sliced one by one, and along this many random sums of them.
N_PROJECTIONS = 32
MAX_SLICES = 1000
# Thin slices weaken the tests, so by default there are more than 5 only with this many rows each.
ROWS_PER_SLICE = 10


@dataclasses.dataclass(frozen=True)
class KernelChoice:
    """A static option: a kind of kernel, and how it cuts up y."""

    kind: type[Kernel]
    n_slices: int
    n_projections: int
    function: KernelFunction | None = None

    def learn(self, data: Data, weights: Array) -> Kernel:
        """The kernel of y on the weighted rows."""
        if self.function is not None:
            return UserKernel(_get_kernel_response(data), self.function)
        return self.kind.learn(data, weights, self.n_slices, self.n_projections)

    def functions(self, data: Data, weights: Array) -> Array:
        """SIR's functions of y, (m, n)."""
        return slice_response(data, weights, self.n_slices, self.n_projections).functions()

    def size(self, data: Data, n_directions: int | None, max_directions: int | None) -> Size:
        """`read_size`, within the rank that this kernel can have."""
        q, n_functions = data.widths[1], None
        if self.kind is Spline:
            n_functions = q * (self.n_slices + 1)
        elif issubclass(self.kind, SIR):
            n_functions = (q + self.n_projections * (q > 1)) * (self.n_slices - 1)
        order = self.kind.is_second_order
        return read_size(data, n_directions, max_directions, n_functions, is_second_order=order)


def read_kernel(
    data: Data,
    kernel: str | KernelFunction,
    n_slices: int | None,
    *,
    allowed: Collection[str] = KERNELS,
    takes_function: bool = False,
    default_slices: int | None = None,
    n_projections: int = N_PROJECTIONS,
) -> KernelChoice:
    """Check the options, and fill in the number of slices."""
    function = None
    if takes_function and callable(kernel):
        examples = jax.eval_shape(lambda data: (data.X.values, _get_kernel_response(data)), data)
        function = make_static_function(kernel, *examples)
    else:
        check_choice("kernel", kernel, allowed, ", or a function of (Z, y)" * takes_function)
    kind = UserKernel if callable(kernel) else KERNELS[kernel]
    n, q = data.y.values.shape
    if data.n_classes is not None:
        # Classes have no order, and their indicators span every function of them.
        return KernelChoice(kind if kind.is_second_order else SIR, data.n_classes, 0, function)
    if kind is MDDM:
        check_pairs("mddm", (n, q), "Use kernel='cume', or a sample of the rows.")
    if n_slices is None:
        affordable = max(n // ROWS_PER_SLICE, min(n // 4, 5), 2)
        n_slices = min(default_slices or kind.default_slices, affordable)
    check_count("n_slices", n_slices, 2, MAX_SLICES)
    n_functions = q * (n_slices + (kind is Spline))
    if n_functions > MAX_SLICES or (kind is Spline and n_functions >= n):
        raise ValueError(
            f"y gives {n_functions:,} slices or splines, but the limit is {MAX_SLICES:,}, and for "
            "splines fewer than the rows. Lower n_slices, or use spline_sdr for many responses."
        )
    return KernelChoice(kind, n_slices, n_projections, function)


def _get_kernel_response(data: Data) -> Array:
    return data.raw_y[:, 0] if data.widths[1] == 1 else data.raw_y


def check_classical(function: str, data: Data, max_variables: int) -> None:
    """Refuse data that a method on the whole covariance matrix cannot fit."""
    n, p = data.X.values.shape
    if n <= p:
        raise ValueError(
            f"{function} needs more rows than variables, but X is {n} x {p}. Use sparse_sdr."
        )
    check_width(function, p, max_variables, "Use sparse_sdr, or screen the variables first.")
