"""Runs clang-tidy as build actions, so that Bazel's cache skips what has not changed."""

load("@conda//:prefix.bzl", "PREFIX", "TRIPLE")
load("//tools/precompiled:defs.bzl", "precompiled_flags")
load(":unity.bzl", "UNIT_SUFFIX")

_STANDARDS = {"c": "-std=c99", "cc": "-std=c++23"}

# clang-tidy ignores #line, so awk turns a place in a joined unit back into one in its source file.
_COMMAND = r"""
stamp=$1 source=$2
shift 2
"$@" >"$stamp" 2>&1 && exit
awk -F: -v OFS=: -v source="$source" '
  NR == FNR && /^#line 1 / { split($0, quoted, "\""); file = quoted[2]; start = NR }
  NR == FNR { place[NR] = file ":" NR - start; next }
  file && index($1, source) { sub(/^[^:]*:[0-9]+/, place[$2]) }
  1' "$source" "$stamp"
exit 1
"""

def _impl(target, ctx):
    if CcInfo not in target or not hasattr(ctx.rule.attr, "srcs") or not hasattr(ctx.rule.attr, "deps"):
        return []
    compilation = target[CcInfo].compilation_context
    flags = ctx.actions.args()
    flags.add_all(["-DNDEBUG", "--target=" + TRIPLE, "--gcc-toolchain=" + PREFIX])
    flags.add("--sysroot={}/{}/sysroot".format(PREFIX, TRIPLE))
    flags.add_all(compilation.defines, format_each = "-D%s")
    flags.add_all(compilation.includes, format_each = "-I%s")
    flags.add_all(compilation.quote_includes, before_each = "-iquote")
    flags.add_all(compilation.system_includes, before_each = "-isystem")
    for dep in ctx.rule.attr.deps:
        if dep.label.name == target.label.name + "_precompiled":
            flags.add_all(precompiled_flags(dep[CcInfo].compilation_context.headers.to_list()[0]))

    stamps = []
    for source in ctx.rule.files.srcs:
        ours = source.is_source or source.basename.endswith(UNIT_SUFFIX)
        if not ours or source.extension not in _STANDARDS:
            continue
        stamp = ctx.actions.declare_file("{}.tidy/{}.ok".format(target.label.name, source.basename))
        ctx.actions.run_shell(
            command = _COMMAND,
            arguments = [stamp.path, source.path, ctx.var["CLANG_TIDY"], "--quiet", source.path, "--", _STANDARDS[source.extension], flags],
            inputs = depset(ctx.rule.files.srcs + [ctx.file._config], transitive = [compilation.headers]),
            env = {"PWD": "/proc/self/cwd"},
            # The precompiled header refers to files that are not this target's inputs.
            execution_requirements = {"no-sandbox": ""},
            outputs = [stamp],
            mnemonic = "ClangTidy",
            progress_message = "clang-tidy " + source.short_path,
        )
        stamps.append(stamp)
    return [OutputGroupInfo(clang_tidy = depset(stamps))]

clang_tidy = aspect(
    implementation = _impl,
    attrs = {"_config": attr.label(default = "//:.clang-tidy", allow_single_file = True)},
)
