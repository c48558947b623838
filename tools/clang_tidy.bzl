"""Runs clang-tidy as build actions, so that Bazel's cache skips what has not changed."""

load("@conda//:prefix.bzl", "PREFIX", "TRIPLE")

_STANDARDS = {"c": "-std=c99", "cc": "-std=c++23"}

def _impl(target, ctx):
    if CcInfo not in target or not hasattr(ctx.rule.attr, "srcs"):
        return []
    compilation = target[CcInfo].compilation_context
    flags = ctx.actions.args()
    flags.add_all(["-DNDEBUG", "--target=" + TRIPLE, "--gcc-toolchain=" + PREFIX])
    flags.add("--sysroot={}/{}/sysroot".format(PREFIX, TRIPLE))
    flags.add_all(compilation.defines, format_each = "-D%s")
    flags.add_all(compilation.includes, format_each = "-I%s")
    flags.add_all(compilation.quote_includes, before_each = "-iquote")
    flags.add_all(compilation.system_includes, before_each = "-isystem")

    stamps = []
    for source in ctx.rule.files.srcs:
        if not source.is_source or source.extension not in _STANDARDS:
            continue
        stamp = ctx.actions.declare_file("{}.tidy/{}.ok".format(target.label.name, source.basename))
        ctx.actions.run_shell(
            command = 'stamp=$1; shift; "$@" >"$stamp" 2>&1 || { cat "$stamp"; exit 1; }',
            arguments = [stamp.path, ctx.var["CLANG_TIDY"], "--quiet", source.path, "--", _STANDARDS[source.extension], flags],
            inputs = depset(ctx.rule.files.srcs + [ctx.file._config], transitive = [compilation.headers]),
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
