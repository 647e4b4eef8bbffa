"""How the folders of the library, its plugins and the programs that use it are built."""

load("//third_party:precompiled.bzl", "precompiled_copts")

# The layers of libplait.so, lowest first. Each may use only those before it.
LAYERS = ["core", "graph", "ops", "sparse", "formats", "codegen", "devices", "lang", "passes", "runtime", "c"]

def _packages(layers):
    return ["//plait/" + layer for layer in layers]

def plait_layer(name, deps = []):
    """Makes this folder a layer: `:headers` to compile against, and `:NAME` for libplait.so.

    Args:
      name: the folder's name, one of LAYERS.
      deps: outside libraries, which the layer's public headers must not show.
    """
    position = LAYERS.index(name)
    native.cc_library(
        name = "headers",
        hdrs = native.glob(["**/*.h"], allow_empty = True),
        visibility = ["//plait:__pkg__"] +
                     [package + ":__subpackages__" for package in _packages(LAYERS[position:])],
        deps = [package + ":headers" for package in _packages(LAYERS[:position])],
    )
    native.cc_library(
        name = name,
        srcs = native.glob(["**/*.cc"], allow_empty = True),
        visibility = ["//plait:__pkg__"] + (["//tests:__pkg__"] if position == 0 else []),
        copts = precompiled_copts("standard"),
        deps = [":headers", "//third_party:standard"] + deps,
        # Ops and the runtime register themselves from static initialisers.
        alwayslink = True,
    )

def plait_device(name, deps = []):
    """Makes this folder the code of a device, which `plait_plugin` links.

    Args:
      name: the device's name.
      deps: outside libraries.
    """
    native.cc_library(
        name = name,
        srcs = native.glob(["**/*.cc", "**/*.h"], allow_empty = True),
        visibility = ["//plait:__pkg__"],
        copts = precompiled_copts("standard"),
        deps = ["//plait/devices:headers", "//third_party:standard"] + deps,
        alwayslink = True,
    )

def shared_object(name, exports, linkopts = [], deps = [], **attributes):
    """A shared object that exports only what a version script lists.

    Args:
      name: the file's name.
      exports: the version script.
      linkopts: further flags for the linker.
      deps: the libraries to link.
      **attributes: passed on to `cc_binary`.
    """
    native.cc_binary(
        name = name,
        additional_linker_inputs = [exports],
        linkopts = [
            "-Wl,--version-script=$(location %s)" % exports,
            "-Wl,--undefined-version",
            "-Wl,-Bsymbolic-functions",
            "-Wl,-soname," + name.split("/")[-1],
        ] + linkopts,
        linkshared = True,
        deps = deps,
        **attributes
    )

def plait_plugin(name):
    """Links a device into `libplait_device_NAME.so`.

    Args:
      name: the device's folder under plait/devices.
    """
    shared_object(
        name = "libplait_device_%s.so" % name,
        exports = "plugin.lds",
        linkopts = ["-Wl,--no-undefined"],
        deps = [":shared", "//plait/devices/" + name],
    )

def plait_programs(name, deps = []):
    """One program for each `.cc` file of this folder, and a target for all of them.

    Args:
      name: the name of the target that builds all the programs.
      deps: libraries beside Plait.
    """
    programs = [source.removesuffix(".cc") for source in native.glob(["*.cc"], allow_empty = True)]
    for program in programs:
        native.cc_binary(
            name = program,
            srcs = [program + ".cc"] + native.glob(["*.h"], allow_empty = True),
            deps = ["//plait"] + deps,
        )
    native.filegroup(name = name, srcs = programs)
