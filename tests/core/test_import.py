from support.process import output_of

import bridge


def test_importing_and_converting_loads_nothing_but_numpy():
    code = """
        import sys, numpy
        before = set(sys.modules)
        import bridge
        bridge.to({"a": bridge.view(bytearray(2)), "b": object()}, "numpy")
        packages = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(*[name for name in packages - sys.stdlib_module_names if "cython" not in name])
    """
    assert output_of(code) == "bridge"


def test_a_missing_framework_is_named():
    code = """
        import sys, bridge
        sys.modules["pyarrow"] = None
        try:
            bridge.to(b"a", "arrow")
        except ModuleNotFoundError as error:
            print(error)
    """
    assert output_of(code) == "Target 'arrow' needs the package 'pyarrow', which is not installed."


def test_every_public_name_exists():
    assert all(getattr(bridge, name).__doc__ for name in bridge.__all__)
    assert set(bridge.__all__) <= set(dir(bridge))
