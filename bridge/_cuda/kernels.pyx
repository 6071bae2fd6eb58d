"""Plans and launches the kernels of csrc/cuda. Copies with one layout share a launch."""
cimport cython
from libc.stdint cimport uint64_t, uintptr_t
from libc.stdlib cimport llabs
from libc.string cimport memset

from bridge._cuda.abi cimport cu_kernel, cu_module, cu_result
from bridge._cuda.driver cimport Gpu, check, cu, gpu_at, primary_context, within
from bridge._cuda.streams cimport raw
from bridge.core.abi cimport MAX_RANK
from bridge.core.casts cimport is_cast
from bridge.core.copies cimport same_storage
from bridge.core.tensor cimport address_of, is_c_order, nbytes_of

from importlib.resources import files

cdef extern from "copy/axes.h":
    ctypedef struct copy_axis:
        int64_t extent, source_stride, result_stride

    int copy_merge_axes(int rank, copy_axis *axes)

cdef extern from "cuda/job.h":
    enum:
        KERNEL_THREADS, KERNEL_TILE, KERNEL_VECTOR_BYTES, KERNEL_MOST_ELEMENTS, KERNEL_MOST_PIECES
        KERNEL_SIZE_MASK, KERNEL_UNSIGNED, KERNEL_SIGNED, KERNEL_BOOL, KERNEL_FLOAT, KERNEL_BFLOAT

    ctypedef struct kernel_axis:
        long long source_stride, result_stride

    ctypedef struct kernel_layout:
        unsigned long long misfit
        int source_type "from"
        int result_type "to"
        int keep_finite, rank, column_rank
        unsigned columns, per_thread
        kernel_axis *axes

    ctypedef struct kernel_piece:
        unsigned long long source, result
        unsigned count

    ctypedef struct kernel_job:
        kernel_layout layout
        kernel_piece *pieces

    void kernel_set_extent(kernel_axis *axis, unsigned extent)

cdef enum:
    # From this size on, adjacent bytes are left to the driver's own copy.
    DRIVER_COPY_BYTES = 256 << 10
    # The least that a GPU reads. A gather wastes none of it while neighbours lie closer than this.
    SECTOR_BYTES = 32
    # With fewer, most of a tile would be idle.
    FEWEST_ROWS = 8
    FEWEST_COLUMNS = 16

# A larger copy is cut in two.
MOST_ELEMENTS = KERNEL_MOST_ELEMENTS

# The kernels take a complex number as two real ones.
cdef dict TYPES = {
    **{f"int{8 * size}": KERNEL_SIGNED + size for size in (1, 2, 4, 8)},
    **{f"uint{8 * size}": KERNEL_UNSIGNED + size for size in (1, 2, 4, 8)},
    **{f"float{8 * size}": KERNEL_FLOAT + size for size in (2, 4, 8)},
    "bool": KERNEL_BOOL + 1,
    "bfloat16": KERNEL_BFLOAT + 2,
}
cdef dict COMPLEX_TYPES = {"complex64": KERNEL_FLOAT + 4, "complex128": KERNEL_FLOAT + 8}


cdef struct plan_t:
    cu_address source, result, misfit
    int source_type, result_type  # Both are 0 unless it casts.
    int source_size, result_size
    bint keep_finite
    int rank
    copy_axis axes[MAX_RANK + 1]  # In bytes, the slowest first.


cdef int type_of(DType element) except -1:
    return TYPES.get(element.name) or COMPLEX_TYPES.get(element.name, 0)


cdef bint is_same_bytes(Tensor source, DType wanted) except -1:
    """Whether the source's bytes are those of its values as `wanted` in C order."""
    if is_cast(source.element, wanted) or not is_c_order(source):
        return False
    return source.element.width * wanted.dl.lanes == wanted.width * source.element.dl.lanes


cdef bint has_kernel(Tensor source, DType wanted) except -1:
    """Whether a `Launcher` can make the copy. Only the host addresses single bits, or casts other types."""
    cdef DType element = source.element
    if not is_cast(element, wanted):
        return is_same_bytes(source, wanted) or (same_storage(element, wanted) and element.width % 8 == 0)
    if not (type_of(element) and type_of(wanted)):
        return False
    if (element.name in COMPLEX_TYPES) != (wanted.name in COMPLEX_TYPES):
        return False
    return address_of(source) % (type_of(element) & KERNEL_SIZE_MASK) == 0


cdef bint may_misfit(DType source, DType wanted, bint keep_finite) except -1:
    """Whether a kernel must check each value. The copy has a kernel."""
    if not is_cast(source, wanted):
        return False
    cdef int kind = type_of(source) & ~KERNEL_SIZE_MASK, wanted_kind = type_of(wanted) & ~KERNEL_SIZE_MASK
    if kind == KERNEL_BOOL:
        return False
    cdef bint widens = wanted.width > source.width
    if wanted_kind >= KERNEL_FLOAT:
        return keep_finite and not widens
    return not widens or (kind == KERNEL_SIGNED and wanted_kind != KERNEL_SIGNED)


cdef int queue_bytes(cu_address result, cu_address source, int64_t nbytes, Stream stream) except -1:
    cdef cu_result status = 0
    with within(stream.context()), nogil:
        status = cu.MemcpyAsync(result, source, nbytes, raw(stream))
    return check(status, "copy memory")


cdef cu_kernel kernel_named(str name, int index) except NULL:
    cdef Gpu gpu = gpu_at(index)
    cdef cu_module module = gpu.module
    cdef cu_kernel kernel = NULL
    cdef cu_result status = 0
    cdef const char *text
    if module == NULL:
        encoded = files("bridge._cuda").joinpath("kernels.ptx").read_bytes()
        text = encoded
        with within(primary_context(index)), nogil:
            status = cu.ModuleLoadData(&module, text)
        check(status, "load the kernels that copy")
        gpu.module = module
    if name not in gpu.kernels:
        encoded = name.encode()
        text = encoded
        with within(primary_context(index)), nogil:
            status = cu.ModuleGetFunction(&kernel, module, text)
        check(status, "load a kernel that copies")
        gpu.kernels[name] = <uintptr_t>kernel
    return <cu_kernel><uintptr_t>gpu.kernels[name]


cdef void widen_elements(plan_t *plan) noexcept:
    """Takes adjacent bytes as the widest elements that every address allows."""
    cdef int axis
    cdef copy_axis *last = &plan.axes[plan.rank - 1]
    if last.source_stride != 1 or last.result_stride != 1:
        return
    cdef uint64_t bits = KERNEL_VECTOR_BYTES | last.extent | plan.source | plan.result
    for axis in range(plan.rank - 1):
        bits |= plan.axes[axis].source_stride | plan.axes[axis].result_stride
    cdef int size = bits & (~bits + 1)
    plan.source_size = plan.result_size = size
    last[0] = copy_axis(last.extent // size, size, size)
    merge_axes(plan)


cdef void merge_axes(plan_t *plan) noexcept:
    plan.rank = copy_merge_axes(plan.rank, plan.axes)
    if plan.rank == 0:
        plan.rank, plan.axes[0] = 1, copy_axis(1, plan.source_size, plan.result_size)


cdef inline bint is_plain_bytes(plan_t *plan) noexcept:
    cdef copy_axis *only = &plan.axes[0]
    cdef bint is_dense = plan.rank == 1 and only.source_stride == only.result_stride == plan.source_size
    return is_dense and not plan.source_type


cdef inline void add_axis(kernel_layout *layout, copy_axis axis) noexcept:
    cdef kernel_axis *added = &layout.axes[layout.rank]
    added.source_stride, added.result_stride = axis.source_stride, axis.result_stride
    kernel_set_extent(added, axis.extent)
    layout.rank += 1


cdef bint lay_out_transposition(kernel_layout *layout, plan_t *plan, int64_t count) except -1:
    """False, with the layout untouched, where a gather serves better."""
    cdef int axis, first_column = plan.rank
    cdef int64_t columns = 1
    if plan.source_size > 8 or llabs(plan.axes[plan.rank - 1].source_stride) < SECTOR_BYTES:
        return False
    # A repeated axis comes last, since it brings nothing new into the cache.
    by_stride = [
        key[-1] for key in sorted([
            (plan.axes[axis].source_stride == 0, llabs(plan.axes[axis].source_stride), axis)
            for axis in range(plan.rank)
        ])
    ]
    while columns < KERNEL_TILE and first_column - 1 > by_stride[0]:
        first_column -= 1
        columns *= plan.axes[first_column].extent
    if columns < FEWEST_COLUMNS or count // columns < FEWEST_ROWS:
        return False
    for axis in reversed(range(first_column, plan.rank)):
        add_axis(layout, plan.axes[axis])
    layout.column_rank, layout.columns = layout.rank, columns
    for axis in by_stride:
        if axis < first_column:
            add_axis(layout, plan.axes[axis])
    return True


cdef void lay_out_gather(kernel_layout *layout, plan_t *plan) noexcept:
    cdef int axis
    cdef int64_t dense_stride = plan.result_size
    cdef bint takes_vectors = plan.result % KERNEL_VECTOR_BYTES == 0
    for axis in reversed(range(plan.rank)):
        add_axis(layout, plan.axes[axis])
        takes_vectors &= plan.axes[axis].result_stride == dense_stride
        dense_stride *= plan.axes[axis].extent
    # So that pieces of any length have one layout.
    kernel_set_extent(&layout.axes[layout.rank - 1], KERNEL_MOST_ELEMENTS)
    layout.per_thread = KERNEL_VECTOR_BYTES // plan.result_size if takes_vectors else 1


cdef inline int64_t pieces_in(int64_t whole, int64_t piece) noexcept:
    return (whole + piece - 1) // piece


@cython.final
@cython.internal
cdef class Launch:
    cdef kernel_job job
    cdef str kernel
    cdef unsigned blocks, piece_count
    cdef int plain_size  # That of an element, if the pieces are only runs of bytes. Otherwise 0.

    cdef int send(self, Stream stream, int index) except -1:
        cdef kernel_piece *first = &self.job.pieces[0]
        if self.piece_count == 1 and self.plain_size:
            return queue_bytes(first.result, first.source, <int64_t>first.count * self.plain_size, stream)
        cdef cu_kernel kernel = kernel_named(self.kernel, index)
        cdef void *parameter = &self.job
        cdef cu_result status = 0
        with within(primary_context(index)), nogil:
            status = cu.LaunchKernel(
                kernel, self.blocks, self.piece_count, 1, KERNEL_THREADS, 1, 1, 0, raw(stream), &parameter,
                NULL,
            )
        return check(status, "launch a copy")


cdef int add_piece(Launcher launcher, plan_t *plan, int64_t count) except -1:
    cdef kernel_layout layout
    cdef int64_t blocks
    memset(&layout, 0, sizeof(layout))
    layout.source_type, layout.result_type = plan.source_type, plan.result_type
    layout.misfit, layout.keep_finite = plan.misfit, plan.keep_finite
    if lay_out_transposition(&layout, plan, count):
        family = "transpose"
        blocks = pieces_in(layout.columns, KERNEL_TILE) * pieces_in(count // layout.columns, KERNEL_TILE)
    else:
        family = "gather"
        lay_out_gather(&layout, plan)
        blocks = pieces_in(count, KERNEL_THREADS * layout.per_thread)
    cdef bytes described = (<char *>&layout)[:<char *>&layout.axes[layout.rank] - <char *>&layout]
    # Every piece gets the blocks of the largest, so only those of like size go together.
    cdef tuple key = (described, plan.source_size, (<object>(blocks // 16)).bit_length())
    cdef Launch launch = launcher.unsent.get(key)
    if launch is None:
        launch = launcher.unsent[key] = Launch.__new__(Launch)
        launch.job.layout, launch.plain_size = layout, plan.source_size if is_plain_bytes(plan) else 0
        launch.kernel = f"{family}_{'cast' if plan.source_type else plan.source_size}"
    cdef kernel_piece *piece = &launch.job.pieces[launch.piece_count]
    piece.source, piece.result, piece.count = plan.source, plan.result, count
    launch.blocks = max(launch.blocks, blocks)
    launch.piece_count += 1
    if launch.piece_count == KERNEL_MOST_PIECES:
        del launcher.unsent[key]
        launch.send(launcher.stream, launcher.index)
    return 0


cdef int add_plan(Launcher launcher, plan_t plan) except -1:
    cdef int axis
    cdef int64_t count = 1
    merge_axes(&plan)
    if plan.source_size == 1 and not plan.source_type:
        widen_elements(&plan)
    for axis in range(plan.rank):
        count *= plan.axes[axis].extent
    if is_plain_bytes(&plan) and count * plan.source_size >= DRIVER_COPY_BYTES:
        return queue_bytes(plan.result, plan.source, count * plan.source_size, launcher.stream)
    if count <= MOST_ELEMENTS:
        return add_piece(launcher, &plan, count)
    cdef int64_t extent = plan.axes[0].extent, half = extent // 2
    plan.axes[0].extent = half
    add_plan(launcher, plan)
    plan.source += half * plan.axes[0].source_stride
    plan.result += half * plan.axes[0].result_stride
    plan.axes[0].extent = extent - half
    return add_plan(launcher, plan)


cdef inline void start_plan(plan_t *plan, cu_address result, cu_address source) noexcept:
    plan.source, plan.result, plan.misfit, plan.keep_finite = source, result, 0, False
    plan.source_type = plan.result_type = 0
    plan.source_size = plan.result_size = 1


@cython.final
cdef class Launcher:
    """Queues copies on a stream, in any order. Each end is that device's memory, or pinned.

    The caller keeps both ends alive until they have run. Some are not queued until `flush`.
    """

    cdef int add_bytes(self, cu_address result, cu_address source, int64_t nbytes) except -1:
        cdef plan_t plan
        start_plan(&plan, result, source)
        plan.rank, plan.axes[0] = 1, copy_axis(nbytes, 1, 1)
        return add_plan(self, plan)

    cdef int add(self, Tensor result, Tensor source, cu_address misfit, bint keep_finite) except -1:
        """The source has a kernel and is not empty. The result is in C order, or has the source's shape.

        If `may_misfit`, then `misfit` is the address of a byte to set.
        """
        cdef plan_t plan
        cdef int axis, rank = source.dl.ndim
        cdef int64_t size = source.element.width >> 3, result_size = result.element.width >> 3
        cdef int64_t result_stride = result_size
        cdef bint is_dense = is_c_order(result)
        if is_dense and is_same_bytes(source, result.element):
            return self.add_bytes(address_of(result), address_of(source), nbytes_of(source))
        start_plan(&plan, address_of(result), address_of(source))
        if is_cast(source.element, result.element):
            plan.source_type, plan.result_type = type_of(source.element), type_of(result.element)
            plan.source_size = plan.source_type & KERNEL_SIZE_MASK
            plan.result_size = plan.result_type & KERNEL_SIZE_MASK
            plan.misfit, plan.keep_finite = misfit, keep_finite and misfit != 0
        for axis in reversed(range(rank)):
            if not is_dense:
                result_stride = result.dl.strides[axis] * result_size
            plan.axes[axis] = copy_axis(source.dl.shape[axis], source.dl.strides[axis] * size, result_stride)
            result_stride *= source.dl.shape[axis]
        # One more axis holds an element's bytes, or the parts of a complex number.
        plan.axes[rank] = copy_axis(size // plan.source_size, plan.source_size, plan.result_size)
        plan.rank = rank + 1
        return add_plan(self, plan)

    cdef int flush(self) except -1:
        cdef Launch launch
        launches, self.unsent = self.unsent, {}
        for launch in launches.values():
            launch.send(self.stream, self.index)
        return 0


cdef Launcher launcher_on(Stream stream, int index):
    """The stream is in that device's primary context."""
    cdef Launcher launcher = Launcher.__new__(Launcher)
    launcher.stream, launcher.index, launcher.unsent = stream, index, {}
    return launcher
