"""Lets a C++ workspace build offline. Otherwise Bazel fetches Java rules, used or not."""

def _impl(ctx):
    stub = ctx.path(ctx.attr._root).dirname.get_child("third_party/stubs/no_java")
    for entry in stub.readdir():
        ctx.symlink(entry, entry.basename)

no_java = repository_rule(
    implementation = _impl,
    attrs = {"_root": attr.label(default = "//:BUILD.bazel")},
)
