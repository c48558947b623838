"""Precompiles the libraries' headers for clang, which otherwise spends 4 to 8 s on them in each unit.

GCC gains nothing from this, and gets none. So a missing include still fails the usual build.
"""

# The modules that name these two need rules_cc, which Bazel would download.
_TOOLCHAIN = "@bazel_tools//tools/cpp:toolchain_type"
_COMPILE = "c++-compile"

def precompiled_flags(file):
    # Bazel already rebuilds it when an input changes. clang's own check would also refuse a unit
    # that has another optimization level.
    return ["-include-pch", file.path, "-Xclang", "-fno-validate-pch"]

def _precompile(ctx):
    toolchain = ctx.toolchains[_TOOLCHAIN].cc
    if toolchain.compiler != "clang":
        return []
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    libraries = ctx.attr.libraries[CcInfo].compilation_context
    variables = cc_common.create_compile_variables(
        cc_toolchain = toolchain,
        feature_configuration = features,
        quote_include_directories = depset(["."]),
        system_include_directories = libraries.system_includes,
        use_pic = True,
        user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts,
    )
    action = {"action_name": _COMPILE, "feature_configuration": features}
    out = ctx.actions.declare_file(ctx.label.name + ".pch")
    ctx.actions.run(
        arguments = cc_common.get_memory_inefficient_command_line(variables = variables, **action) +
                    ["-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp"] +
                    ["-xc++-header", ctx.files.srcs[0].path, "-o", out.path],
        # The result holds absolute paths, which must be right in every checkout.
        env = {"PWD": "/proc/self/cwd"},
        executable = cc_common.get_tool_for_action(**action),
        inputs = depset(ctx.files.srcs, transitive = [libraries.headers, toolchain.all_files]),
        mnemonic = "Precompile",
        outputs = [out],
    )
    return [DefaultInfo(files = depset([out]))]

precompiled_header = rule(
    implementation = _precompile,
    attrs = {
        "libraries": attr.label(providers = [CcInfo]),
        "srcs": attr.label_list(allow_files = True, doc = "The header, then those of ours that it includes."),
    },
    fragments = ["cpp"],
    toolchains = [_TOOLCHAIN],
)

def _choose(ctx):
    headers = depset(transitive = [dep[CcInfo].compilation_context.headers for dep in ctx.attr.libraries])

    # gRPC's headers define objects that need its library.
    has_grpc = ctx.files._grpc and "grpcpp.h" in [header.basename for header in headers.to_list()]
    files = ctx.files._grpc if has_grpc else ctx.files._std
    return [
        CcInfo(compilation_context = cc_common.create_compilation_context(headers = depset(files))),
        platform_common.TemplateVariableInfo({"PRECOMPILED": " ".join(precompiled_flags(files[0])) if files else ""}),
    ]

_choice = rule(
    implementation = _choose,
    attrs = {
        "libraries": attr.label_list(providers = [CcInfo]),
        "_grpc": attr.label(default = ":grpc"),
        "_std": attr.label(default = ":std"),
    },
)

def with_precompiled_header(rule, name, deps = [], copts = [], **kwargs):
    """Declares a C++ target that uses the largest precompiled header that its deps allow.

    Args:
      rule: such as native.cc_library.
      name: the target.
      deps: passed to the rule.
      copts: likewise.
      **kwargs: likewise.
    """
    choice = name + "_precompiled"
    _choice(name = choice, libraries = deps, tags = ["manual"], testonly = kwargs.get("testonly"))
    rule(name = name, copts = copts + ["$(PRECOMPILED)"], toolchains = [choice], deps = deps + [choice], **kwargs)
