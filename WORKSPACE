workspace(name = "plait")

load("//third_party/toolchain:prefix.bzl", "conda_prefix")
load("//third_party/toolchain:python311.bzl", "python311")

conda_prefix(name = "prefix")

python311(name = "python311")

register_toolchains("//third_party/toolchain")

# Bazel's built-in files load these three, and would download them.
local_repository(
    name = "bazel_skylib",
    path = "third_party/builtin_rules/bazel_skylib",
)

local_repository(
    name = "rules_cc",
    path = "third_party/builtin_rules/rules_cc",
)

local_repository(
    name = "rules_python",
    path = "third_party/builtin_rules/rules_python",
)
