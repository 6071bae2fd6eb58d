from bridge._cuda.streams cimport Stream


cdef int upload(list copies, Stream stream, int index, bint may_be_in_use) except -1
cdef int download(list copies, int index) except -1
