"""DLPack's structs in ctypes: a producer that can be told to lie, and a reader for capsules."""

import ctypes
from ctypes import (
    CFUNCTYPE,
    POINTER,
    c_char_p,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)

READ_ONLY, IS_COPIED, PADDED = 1, 2, 4
DELETER = CFUNCTYPE(None, c_void_p)


class Description(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Legacy(ctypes.Structure):
    _fields_ = (("tensor", Description), ("context", c_void_p), ("deleter", DELETER))


class Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", DELETER),
        ("flags", c_uint64),
        ("tensor", Description),
    )


def python_function(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


new_capsule = python_function("PyCapsule_New", ctypes.py_object, c_void_p, c_char_p, c_void_p)
name_of = python_function("PyCapsule_GetName", c_char_p, ctypes.py_object)
pointer_in = python_function("PyCapsule_GetPointer", c_void_p, ctypes.py_object, c_char_p)
rename = python_function("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, c_char_p)


def struct_in(capsule):
    """The struct in an unconsumed capsule, which it keeps alive."""
    name = name_of(capsule)
    struct = {b"dltensor": Legacy, b"dltensor_versioned": Versioned}[name].from_address(
        pointer_in(capsule, name)
    )
    struct.capsule = capsule
    return struct


def take_over(capsule):
    """Consumes the capsule. Returns a function that calls its deleter, without the GIL."""
    struct = struct_in(capsule)
    rename(capsule, b"used_dltensor" if isinstance(struct, Legacy) else b"used_dltensor_versioned")
    return lambda: struct.deleter(ctypes.addressof(struct))


def int64_array(values):
    return None if values is None else (c_int64 * len(values))(*values)


class Producer:
    """Exports float32 0 to 5 as shape (2, 3), unless told otherwise, and counts deleter calls.

    It must outlive what is made from it.
    """

    def __init__(self, *, versioned=True, major=1, flags=0, name=None, shape=(2, 3), strides=None, **fields):
        self.memory = (ctypes.c_float * 64)(*range(64))
        self.address = ctypes.addressof(self.memory)
        self.deleted = 0
        self.name = name or (b"dltensor_versioned" if versioned else b"dltensor")
        sound = {"data": self.address, "device_type": 1, "code": 2, "bits": 32, "lanes": 1}
        description = Description(
            **{**sound, "ndim": len(shape or ()), **fields},
            shape=int64_array(shape),
            strides=int64_array(strides),
        )
        deleter = DELETER(self.count_deletion)
        if versioned:
            self.struct = Versioned(major=major, minor=1, deleter=deleter, flags=flags, tensor=description)
        else:
            self.struct = Legacy(tensor=description, deleter=deleter)

    def count_deletion(self, _struct):
        self.deleted += 1

    def __dlpack__(self, **_options):
        return new_capsule(ctypes.addressof(self.struct), self.name, None)

    def __dlpack_device__(self):
        return self.struct.tensor.device_type, self.struct.tensor.device_id
