"""With bridge and setuptools installed: pip install --no-build-isolation examples/c_extension"""

from setuptools import Extension, setup

import bridge

setup(
    name="cumulative",
    version="1.0",
    py_modules=[],
    ext_modules=[Extension("cumulative", ["cumulative.c"], include_dirs=[bridge.get_include()])],
)
