/* Many copies as one piece of work. Each small copy is a task, and so is each box of a file. A large
 * copy in memory has the threads to itself. */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "reads.h"
#include "threads.h"

enum { STEP_BYTES_PER_THREAD = 32 << 20, LARGE_BYTES = 4 * COPY_BYTES_PER_THREAD };
enum { COST_OF_READ = 8192 }; /* The bytes that could be copied in the time of the call alone. */

typedef struct {
    copy_source source;
    char *result;
    int64_t result_size;
    int64_t first_task, task_count, task_bytes;
    int64_t number;
    copy_reads *reads; /* Null for a source in memory. */
    int rank;
    copy_axis axes[];
} item;

typedef struct {
    item **items;
    int64_t count, room, done;
} item_list;

struct copy_batch {
    item_list shared, large;
    int64_t task_count, next_task, bytes;
    char *buffers[COPY_MAX_THREADS];
    atomic_bool failed;
    copy_failure failure;
};

copy_batch *copy_batch_new(void) { return calloc(1, sizeof(copy_batch)); }

static void free_items(item_list *list) {
    for (int64_t index = 0; index < list->count; index++) free(list->items[index]);
    free(list->items);
}

void copy_batch_free(copy_batch *b) {
    if (b == NULL) return;
    free_items(&b->shared);
    free_items(&b->large);
    for (int thread = 0; thread < COPY_MAX_THREADS; thread++) free(b->buffers[thread]);
    free(b);
}

static item *append(item_list *list, size_t size) {
    if (list->count == list->room) {
        item **items = realloc(list->items, (size_t)(2 * list->room + 8) * sizeof *items);
        if (items == NULL) return NULL;
        list->items = items;
        list->room = 2 * list->room + 8;
    }
    item *added = malloc(size);
    if (added != NULL) list->items[list->count++] = added;
    return added;
}

copy_status copy_batch_add(copy_batch *b, int64_t number, int rank, const int64_t *shape,
                           const copy_source *source, const copy_file *file, char *result,
                           int64_t result_size) {
    copy_job job;
    int64_t count = copy_describe(&job, rank, shape, source, result, result_size);
    if (count == 0) return COPY_DONE;
    copy_simplify(&job);
    int64_t bytes = count * (source->size + result_size);
    bool is_large = file == NULL && bytes >= LARGE_BYTES;
    size_t axes_size = (size_t)job.rank * sizeof(copy_axis);
    size_t reads_size = file == NULL ? 0 : sizeof(copy_reads);
    item *it = append(is_large ? &b->large : &b->shared, sizeof *it + axes_size + reads_size);
    if (it == NULL) return COPY_NO_MEMORY;
    *it = (item){*source, result, result_size, b->task_count, !is_large, bytes, number, NULL, job.rank};
    memcpy(it->axes, job.axes, axes_size);
    if (file != NULL) {
        it->reads = (copy_reads *)(it->axes + job.rank);
        it->reads->file = file->descriptor;
        it->reads->offset = file->offset;
        copy_plan_reads(it->reads, &job);
        it->task_count = it->reads->box_count;
        it->task_bytes = larger(it->reads->box_bytes, bytes / it->task_count) + COST_OF_READ;
    }
    b->task_count += it->task_count;
    b->bytes += it->task_bytes * larger(it->task_count, 1);
    return COPY_DONE;
}

int64_t copy_batch_bytes(const copy_batch *b) { return b->bytes; }

static copy_status run_item(copy_batch *b, const item *it, int64_t task, int thread, int threads) {
    copy_job job;
    job.source = it->source;
    job.result = it->result;
    job.result_size = it->result_size;
    job.rank = it->rank;
    memcpy(job.axes, it->axes, (size_t)it->rank * sizeof(copy_axis));
    if (it->reads == NULL) return copy_run(&job, threads) ? COPY_DONE : COPY_MISFIT;
    if (!it->reads->direct && b->buffers[thread] == NULL) {
        b->buffers[thread] = malloc(READ_BUFFER_BYTES);
        if (b->buffers[thread] == NULL) return COPY_NO_MEMORY;
    }
    return copy_read_box(it->reads, &job, task, b->buffers[thread]);
}

static bool note(copy_batch *b, const item *it, copy_status status) {
    if (status != COPY_DONE && !atomic_exchange(&b->failed, true))
        b->failure = (copy_failure){status, it->number, errno};
    return status == COPY_DONE;
}

static bool run_task(void *context, int64_t task, int thread) {
    copy_batch *b = context;
    if (b->failed) return false;
    task += b->next_task;
    int64_t low = b->shared.done, high = b->shared.count;
    while (high - low > 1) {
        int64_t middle = low + (high - low) / 2;
        *(b->shared.items[middle]->first_task <= task ? &low : &high) = middle;
    }
    const item *it = b->shared.items[low];
    return note(b, it, run_item(b, it, task - it->first_task, thread, 1));
}

/* Returns the bytes that the tasks touched, which are about `most` unless the tasks ran out. */
static int64_t run_tasks(copy_batch *b, int64_t most, int threads) {
    int64_t end = b->next_task, bytes = 0, done = b->shared.done;
    while (done < b->shared.count && bytes < most) {
        const item *it = b->shared.items[done];
        int64_t left = it->first_task + it->task_count - end;
        int64_t taken = smaller(left, pieces(most - bytes, it->task_bytes));
        end += taken;
        bytes += taken * it->task_bytes;
        done += taken == left;
    }
    threads_run(threads_worth(bytes, threads), end - b->next_task, run_task, b);
    b->next_task = end;
    b->shared.done = done;
    return bytes;
}

bool copy_batch_step(copy_batch *b, int threads, copy_failure *failure) {
    int64_t left = (int64_t)STEP_BYTES_PER_THREAD * threads;
    left -= run_tasks(b, left, threads);
    while (left > 0 && !b->failed && b->large.done < b->large.count) {
        const item *it = b->large.items[b->large.done++];
        note(b, it, run_item(b, it, 0, 0, threads));
        left -= it->task_bytes;
    }
    *failure = b->failure;
    return !b->failed && (b->shared.done < b->shared.count || b->large.done < b->large.count);
}
