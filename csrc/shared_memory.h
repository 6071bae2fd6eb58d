/* Shared memory that has no name in any file system, so that the kernel frees it with its last user.
 * Stateless. A handle is a file descriptor, or a HANDLE on Windows. Each `int` is 0 or an errno. */
#ifndef BRIDGE_SHARED_MEMORY_H
#define BRIDGE_SHARED_MEMORY_H

#include <errno.h>
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

/* Windows commits the whole size to the page file here, or fails. */
static inline int shared_create(const char *label, size_t size, intptr_t *handle) {
    (void)label;
    DWORD high = (DWORD)((uint64_t)size >> 32), low = (DWORD)size;
    *handle = (intptr_t)CreateFileMappingW(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE, high, low, NULL);
    return *handle ? 0 : ENOMEM;
}

static inline int shared_map(intptr_t handle, size_t size, int fresh, void **address) {
    (void)fresh;
    *address = MapViewOfFile((HANDLE)handle, FILE_MAP_WRITE, 0, 0, size);
    return *address ? 0 : ENOMEM;
}

static inline void shared_unmap(void *address, size_t size) {
    (void)size;
    UnmapViewOfFile(address);
}

static inline void shared_close(intptr_t handle) { CloseHandle((HANDLE)handle); }

#else

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __linux__

#include <linux/memfd.h>
#include <sys/syscall.h>

enum { SHARED_PREFAULT = MAP_POPULATE };

/* Through syscall, because the C libraries that portable wheels build against have no wrapper. */
static inline int shared_open(const char *label) { return (int)syscall(SYS_memfd_create, label, MFD_CLOEXEC); }

/* ftruncate would only promise the pages, and a promise broken later is a bus error. */
static inline int shared_reserve(int file, size_t size) { return posix_fallocate(file, 0, (off_t)size); }

#else

enum { SHARED_PREFAULT = 0 };

static inline int shared_open(const char *label) {
    int file = shm_open(label, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (file >= 0) shm_unlink(label);
    return file;
}

static inline int shared_reserve(int file, size_t size) { return ftruncate(file, (off_t)size) ? errno : 0; }

#endif

/* `label` is unique, starts with a slash and has at most 31 characters. */
static inline int shared_create(const char *label, size_t size, intptr_t *handle) {
    int file = shared_open(label);
    if (file < 0) return errno;
    int error = shared_reserve(file, size);
    if (error) close(file);
    *handle = file;
    return error;
}

/* `fresh` memory is about to be filled, and its pages are cheaper to map at once than one by one. */
static inline int shared_map(intptr_t handle, size_t size, int fresh, void **address) {
    int flags = MAP_SHARED | (fresh ? SHARED_PREFAULT : 0);
    *address = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, (int)handle, 0);
    return *address == MAP_FAILED ? errno : 0;
}

static inline void shared_unmap(void *address, size_t size) { munmap(address, size); }

static inline void shared_close(intptr_t handle) { close((int)handle); }

#endif
#endif
