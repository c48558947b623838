"""C++ rules that compile a target's sources as one translation unit.

Most of a compile goes to templates that every file instantiates again, so a library compiles five
to ten times as fast this way. Its files share one anonymous namespace, so their private names must
differ.
"""

load("//tools/precompiled:defs.bzl", "with_precompiled_header")

UNIT_SUFFIX = ".unit.cc"

# The sources are copied in, not included, since some of clang-tidy's checks look only at the main
# file. An #undef makes its check for duplicate includes start afresh.
_JOIN = """awk 'FNR == 1 { print "#undef GPUKEEPER_NEXT_FILE\\n#line 1 \\"" FILENAME "\\"" } 1' $(SRCS) >$@"""

def _unity(rule, name, srcs, copts = [], **kwargs):
    unit = name + UNIT_SUFFIX
    sources = [src for src in srcs if src.endswith(".cc")]
    native.genrule(name = name + "_unit", srcs = sources, outs = [unit], cmd = _JOIN)
    with_precompiled_header(
        rule,
        name = name,
        srcs = [unit] + [src for src in srcs if src not in sources],
        # This warning is meant for headers, which GCC takes the joined files to be.
        copts = copts + ["-Wno-subobject-linkage"],
        **kwargs
    )

def unity_library(name, **kwargs):
    _unity(native.cc_library, name, **kwargs)

def unity_binary(name, **kwargs):
    _unity(native.cc_binary, name, **kwargs)

def unity_test(name, **kwargs):
    # A test takes far longer to optimize than to run.
    _unity(native.cc_test, name, copts = ["-O0"], testonly = True, **kwargs)
