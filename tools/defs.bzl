"""Code generation and link options that several packages share."""

load("//tools/precompiled:defs.bzl", "with_precompiled_header")

# For code that runs inside other people's processes or must need nothing but glibc.
GLIBC_ONLY_LINKOPTS = [
    "-static-libstdc++",
    "-static-libgcc",
    "-Wl,--exclude-libs,ALL",
]

# Joins generated sources into one translation unit, for the reason in unity.bzl. Each file has
# private names that are the same in all, so those get a number.
_JOIN_GENERATED = """awk 'FNR == 1 { n++ } { gsub(/_static_init2_|file_message_globals/, "&" n) }
    { sub(/schemas(\\[\\] | = |,$$)/, "file" n "_&") } 1' $(SRCS) >$@"""

def _generated_unit(name, srcs):
    native.genrule(name = name + "_unit", srcs = srcs, outs = [name + ".all.cc"], cmd = _JOIN_GENERATED)
    return [name + ".all.cc"]

def cc_proto(name, srcs, deps = [], grpc = False, **kwargs):
    """Builds Protobuf messages, with this package as the import root.

    Args:
      name: the library of messages. `name`_descriptors is their descriptor set.
      srcs: .proto files.
      deps: libraries that the messages need.
      grpc: whether to build the stubs too, as `name`_grpc.
      **kwargs: passed to each cc_library.
    """
    stems = [src.removesuffix(".proto") for src in srcs]
    services = [stem for stem in stems if grpc and stem.endswith("_service")]
    outs = [stem + suffix for stem in stems for suffix in [".pb.h", ".pb.cc"]]
    outs += [stem + suffix for stem in services for suffix in [".grpc.pb.h", ".grpc.pb.cc"]]
    root = "/".join([".", native.package_relative_label(name).workspace_root, native.package_name()])
    protoc = "$(execpath @conda//:bin/protoc) -I{} -Iexternal/conda/include ".format(root.replace("//", "/"))
    files = " ".join(srcs)
    cmd = protoc + "--cpp_out=$(RULEDIR) " + files
    cmd += " && " + protoc + "--include_imports --include_source_info -o$(RULEDIR)/{}.binpb {}".format(name, files)
    if services:
        cmd += " && " + protoc + "--plugin=protoc-gen-grpc=$(execpath @conda//:bin/grpc_cpp_plugin) "
        cmd += "--grpc_out=$(RULEDIR) " + " ".join([stem + ".proto" for stem in services])
    native.genrule(
        name = name + "_gen",
        srcs = srcs + ["@conda//:well_known_protos"],
        outs = outs + [name + ".binpb"],
        tools = ["@conda//:bin/protoc", "@conda//:bin/grpc_cpp_plugin"],
        cmd = cmd,
    )
    native.filegroup(name = name + "_descriptors", srcs = [name + ".binpb"])
    with_precompiled_header(
        native.cc_library,
        name = name,
        srcs = _generated_unit(name, [stem + ".pb.cc" for stem in stems]),
        hdrs = [stem + ".pb.h" for stem in stems],
        includes = ["."],
        deps = deps + ["@conda//:protobuf"],
        **kwargs
    )
    if services:
        with_precompiled_header(
            native.cc_library,
            name = name + "_grpc",
            srcs = _generated_unit(name + "_grpc", [stem + ".grpc.pb.cc" for stem in services]),
            hdrs = [stem + ".grpc.pb.h" for stem in services],
            deps = [name, "@conda//:grpc++"],
            **kwargs
        )

def cc_flatbuffer(name, src, **kwargs):
    """Builds a FlatBuffers schema, object API included, as STEM_generated.h.

    Args:
      name: the library.
      src: the .fbs file.
      **kwargs: passed to cc_library.
    """
    header = src.removesuffix(".fbs") + "_generated.h"
    native.genrule(
        name = name + "_gen",
        srcs = [src],
        outs = [header],
        tools = ["@conda//:bin/flatc"],
        cmd = "$(execpath @conda//:bin/flatc) --cpp --cpp-std c++17 --gen-object-api --reflect-types -o $(RULEDIR) $<",
    )
    native.cc_library(name = name, hdrs = [header], deps = ["@conda//:flatbuffers"], **kwargs)
